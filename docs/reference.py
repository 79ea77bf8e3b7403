"""Writes the API reference from the package's signatures, docstrings and `#:` comments."""

import inspect
import re
import textwrap
from collections.abc import Iterator
from functools import cached_property
from types import ModuleType
from typing import Any

import bayeswork as bw
from bayeswork.present.display import Displayed

HEAD = """\
# API reference

Every public name, after `import bayeswork as bw`. The options that the calls share are under
[Methods](methods.md#shared-options). This page is written by `docs/refresh.py`: to change it,
change the docstrings.
"""
# A result holds these to compute something later. They are not for its user.
MACHINERY = {"source", "around", "refinements", "diagnose", "explain"}
# A `#:` comment is about the fields that follow it, up to the next comment or empty line.
FIELDS = re.compile(r"((?:^    #: .*\n)*)((?:^    [a-z]\w*: .*\n)+)", re.MULTILINE)
DOCTEST = re.compile(r"^ *>>>.*(?:\n.+)*", re.MULTILINE)


def page() -> str:
    """The whole reference, as Markdown."""
    named = dict(_public(bw, "bw"))
    results = {kind.__name__: kind for kind in _below(Displayed) if kind not in named.values()}
    sections = {
        "Functions": {n: v for n, v in named.items() if inspect.isfunction(v) and ".lab." not in n},
        "Classes": {n: v for n, v in named.items() if inspect.isclass(v) and ".lab." not in n},
        "Other results": dict(sorted(results.items())),
        "The lab": {n: v for n, v in named.items() if ".lab." in n},
    }
    contents, parts = [], []
    for title, entries in sections.items():
        links = (f"[{name}](#{name.replace('.', '').lower()})" for name in entries)
        contents.append(f"- **{title}**: {', '.join(links)}")
        parts.append(f"## {title}")
        for name, value in entries.items():
            parts += [f"### {name}", *_entry(name, value)]
    return HEAD + "\n" + "\n\n".join(filter(None, ["\n".join(contents), *parts])) + "\n"


def _public(module: ModuleType, prefix: str) -> Iterator[tuple[str, Any]]:
    own = [n for n, v in vars(module).items() if getattr(v, "__module__", "") == module.__name__]
    for name in getattr(module, "__all__", own):
        if inspect.ismodule(value := getattr(module, name)):
            yield from _public(value, f"{prefix}.{name}")
        elif not name.startswith("_"):
            yield f"{prefix}.{name}", value


def _below(kind: type) -> Iterator[type]:
    for each in filter(_is_ours, kind.__subclasses__()):
        yield from [each, *_below(each)]


def _is_ours(kind: type) -> bool:
    return kind.__module__.startswith("bayeswork.") and not kind.__name__.startswith("_")


def _entry(name: str, value: Any) -> Iterator[str]:
    if inspect.isfunction(value) or not issubclass(value, Displayed | Exception):
        call = textwrap.fill(_call(name, value), 100, subsequent_indent="    ")
        yield f"```text\n{call}\n```"
    yield _prose(value)
    if inspect.isclass(value):
        bases = [base for base in value.__bases__ if _is_ours(base) and base is not Displayed]
        shown = [base for base in bases if issubclass(base, Displayed | Exception)]
        yield " ".join(f"It is a kind of `{base.__name__}`." for base in shown)
        owners = [value, *(base for base in bases if base not in shown)]
        yield "\n".join(line for owner in owners for line in _members(owner))


def _members(kind: type) -> Iterator[str]:
    fields = inspect.get_annotations(kind).keys() - MACHINERY
    for comment, lines in FIELDS.findall(inspect.getsource(kind)):
        if names := [name for name in re.findall(r"^    (\w+):", lines, re.M) if name in fields]:
            yield _item(names, " ".join(comment.replace("#:", "").split()))
    if intervals := vars(kind).get("INTERVALS"):
        yield f"- Intervals, the default first: {', '.join(f'`{each}`' for each in intervals)}"
    for name, member in vars(kind).items():
        is_property = isinstance(member, property | cached_property)
        if name.startswith("_") or not (is_property or inspect.isfunction(member)):
            continue
        # An override is listed only if it has something to add, and is not a hook of PyMC's.
        bases = [base for base in kind.__mro__[1:] if hasattr(base, name)]
        if not bases or (member.__doc__ and _is_ours(bases[0])):
            yield _item([name if is_property else _call(name, member)], _prose(member))


def _item(names: list[str], text: str) -> str:
    head = ", ".join(f"`{name}`" for name in names)
    return f"- {head}: {textwrap.indent(text, '  ').lstrip()}" if text else f"- {head}"


def _call(name: str, function: Any) -> str:
    """The signature, without the annotations of its arguments."""
    signature = inspect.signature(function.__init__ if inspect.isclass(function) else function)
    arguments = (each for each in signature.parameters.values() if each.name != "self")
    bare = [each.replace(annotation=each.empty) for each in arguments]
    result = signature.return_annotation
    is_named = inspect.isclass(result) and _is_ours(result)
    return f"{name}{inspect.Signature(bare)}" + (f" -> {result.__name__}" if is_named else "")


def _prose(value: Any) -> str:
    text = inspect.cleandoc(value.__doc__ or "")
    return DOCTEST.sub(lambda found: f"```pycon\n{textwrap.dedent(found[0])}\n```", text)
