"""Writes docs/reference/primitives.md from the docstrings of `delegate.lowering`. `make tables` runs it."""

import dataclasses
import inspect
import re
from pathlib import Path

from op_reference import field_lines, own_docstring

from delegate import lowering
from delegate.caching import cached_property
from delegate.lowering import expr, primitives, regions

PAGE = Path(__file__).parents[1] / "docs/reference/primitives.md"
INTRODUCTION = """# Primitives and expressions

`delegate.lowering` exports these names, and `make tables` writes this page from their docstrings.
[Covering every op](../backends/lowering.md) explains how a backend uses them."""
HELPERS = "support", "lower", "identity", "expand", "walk", "transform", "loads", "map_views", "evaluate"


def exported(*bases):
    kinds = [kind for _, kind in inspect.getmembers(lowering, inspect.isclass) if issubclass(kind, bases)]
    return sorted(kinds, key=lambda kind: (kind.__module__, inspect.getsourcelines(kind)[1]))


def members(kind):
    """Its fields, with those of any base class that is not exported, and its documented properties."""
    if dataclasses.is_dataclass(kind):
        for owner in reversed(kind.__mro__[:-1]):
            if owner is kind or owner.__name__ not in lowering.__all__:
                yield from field_lines(owner)
    else:
        yield from (f"- `{name}`" for name in getattr(kind, "_fields", kind.__slots__))
    for name, member in vars(kind).items():
        if isinstance(member, property | cached_property) and member.__doc__:
            yield f"- `{name}`: {' '.join(member.__doc__.split())}"


def sections(kinds):
    for kind in kinds:
        bases = [base.__name__ for base in kind.__mro__[1:] if base.__name__ in lowering.__all__]
        yield f"### `{kind.__name__}`" + f", a kind of `{bases[0]}`" if bases else f"### `{kind.__name__}`"
        yield own_docstring(kind)
        yield "\n".join(members(kind))


def helper_line(name):
    function = getattr(lowering, name)
    return f"- `{name}({', '.join(inspect.signature(function).parameters)})`: {' '.join(function.__doc__.split())}"


def current_page():
    kinds = exported(lowering.Primitive)
    required = [kind for kind in kinds if inspect.getmodule(kind) is primitives]
    functions = re.search(r"^Function = .*?^]", inspect.getsource(expr), re.DOTALL | re.MULTILINE)[0]
    parts = [
        INTRODUCTION,
        "## Programs and views",
        *sections([lowering.Program, lowering.Storage, lowering.View]),
        "## Primitives",
        *sections(required),
        "## Optional primitives",
        *sections([*(kind for kind in kinds if kind not in required), regions.Carried]),
        "## Expressions",
        own_docstring(expr),
        *sections(exported(lowering.Expr)),
        "### The functions of a `Call`",
        f"```text\n{functions}\n```",
        "## Helpers",
        "\n".join(map(helper_line, HELPERS)),
    ]
    return "\n\n".join(filter(None, parts)) + "\n"


if __name__ == "__main__":
    PAGE.write_text(current_page(), encoding="utf-8")
