#!/usr/bin/env bash
# Installs the committed code twice, from a wheel and from a git URL, each into a clean
# environment, and runs the main job from another folder.
set -euo pipefail
root=$(git rev-parse --show-toplevel)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

git clone --quiet "$root" source
cp source/.python-version .
uv build --quiet --wheel --out-dir . source
cp source/models/data/birthwt.csv births.csv
for package in ./bayeswork-*.whl "git+file://$work/source"; do
    uv venv --quiet --clear environment
    uv pip install --quiet --python environment "$package"
    rm -f ./*.html
    environment/bin/bayeswork analyze spline --report spline.html >/dev/null
    environment/bin/bayeswork analyze "low ~ age + lwt + smoke" --data births.csv \
        --family bernoulli --report births.html | grep "Maximum likelihood"
    test -s spline.html -a -s births.html
    echo "$package works"
done
