import re
from dataclasses import replace
from pathlib import Path

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr

import bayeswork as bw
from bayeswork import archive
from bayeswork.models import exponential

SAVED = Path(__file__).parent / "saved"
LEVELS = [("a", 1), "é $x$", 2.5]


def build(x=0.0):
    rng = np.random.default_rng(0)
    with pm.Model(coords={"level": pd.Index(LEVELS, dtype=object, tupleize_cols=False)}) as model:
        mu = pm.Normal("mu", 0, 10, dims="level")[np.arange(30) % 3]
        mu += pm.Normal("b") * pm.Data("x", x + rng.normal(size=30))
        pm.Normal("y", mu, pm.HalfNormal("sigma"), observed=rng.normal(size=30))
    return model


@pytest.fixture(scope="module")
def analysis():
    return bw.analyze(build(), draws=100, chains=2, bootstrap_draws=100, random_seed=0)


def test_what_is_loaded_shows_as_it_did_and_can_replace_its_own_file(analysis, tmp_path):
    path = analysis.save(tmp_path / "analysis.nc")
    loaded = bw.load(bw.load(path).save(path))
    assert list(tmp_path.iterdir()) == [path]
    pd.testing.assert_frame_equal(loaded.summary(0.8), analysis.summary(0.8))
    assert loaded.findings == analysis.findings
    assert (repr(loaded), repr(loaded.race)) == (repr(analysis), repr(analysis.race))
    assert loaded.tree.identical(analysis.tree)
    pages = [each.report(tmp_path / "report.html").read_text() for each in (analysis, loaded)]
    assert re.sub(r'(id="|#)[a-z][0-9a-f]{10}', "", pages[0]) == re.sub(
        r'(id="|#)[a-z][0-9a-f]{10}', "", pages[1]
    )
    stock = az.from_netcdf(path)
    np.testing.assert_array_equal(stock["posterior"]["mu"], analysis.tree["posterior"]["mu"])


def test_anything_new_needs_the_model_and_the_right_one(analysis, tmp_path):
    path = analysis.save(tmp_path / "analysis.nc")
    with pytest.raises(bw.ModelError, match="model=model"):
        bw.load(path).predict()
    with pytest.raises(bw.ModelError, match="model=model"):
        bw.load(path).fits["mle"].interval(method="profile")
    with pytest.raises(bw.ModelError, match="not the model"):
        bw.load(path, model=build(x=1.0))
    loaded = bw.load(path, model=build())
    tables = [each.predict(random_seed=0).summary() for each in (loaded, analysis)]
    pd.testing.assert_frame_equal(*tables)


def test_a_failed_save_leaves_the_old_file(analysis, tmp_path, monkeypatch):
    path = analysis.save(tmp_path / "analysis.nc")
    before = path.read_bytes()

    def full(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(archive.os, "fsync", full)
    with pytest.raises(bw.FileError, match="No space"):
        replace(analysis, random_seed=5).save(path)
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], before)


def test_a_damaged_newer_or_foreign_file_gets_a_clear_error(analysis, tmp_path, monkeypatch):
    path = tmp_path / "analysis.nc"
    whole = analysis.save(path).read_bytes()
    draw = analysis.tree["posterior"]["mu"].to_numpy().flat[50].tobytes()
    for content in (b"", whole[: len(whole) // 2], whole.replace(draw, bytes(8))):
        path.write_bytes(content)
        with pytest.raises(bw.FileError, match="damaged"):
            bw.load(path)
    xr.Dataset({"x": 1}).to_netcdf(path)
    with pytest.raises(bw.FileError, match="not saved by bayeswork"):
        bw.load(path)
    with monkeypatch.context() as patch:
        patch.setattr(archive, "FORMAT", archive.FORMAT + 1)
        analysis.save(path)
    with pytest.raises(bw.FileError, match="newer"):
        bw.load(path)
    with pytest.raises(bw.FileError, match="No such file"):
        bw.load(tmp_path / "absent.nc")


@pytest.mark.parametrize("version", range(1, archive.FORMAT + 1))
def test_a_file_of_every_format_still_opens(version, tmp_path):
    loaded = bw.load(SAVED / f"format_{version}.nc", model=exponential.build())
    assert list(loaded.fits) == ["mle", "bootstrap", "nuts", "gibbs"]
    assert loaded.summary().loc[("rate", "mle"), "estimate"] == pytest.approx(12 / 1297)
    assert loaded.check.summary()["p_greater"].between(0, 1).all()
    assert loaded.findings[0].code in loaded.report(tmp_path / "report.html").read_text()
