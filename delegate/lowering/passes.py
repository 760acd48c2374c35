"""The toolkit for passes over a program: an index of its storage, and decorators that make a function a pass.

Passes build primitives with `Builder`. A rule that does not apply raises `graph.rewriting.MismatchError`.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any, Concatenate, ParamSpec, cast

from .primitives import Primitive, PrimitiveT, Program
from .regions import map_blocks
from .view import Storage

Settings = ParamSpec("Settings")
Pass = Callable[Concatenate[Program, Settings], Program]

CHECKS: list[Callable[[Program, str], None]] = []
"""Each is called with the result of every pass, and the name of that pass. Only tests add any."""


def program_pass(change: Pass[Settings]) -> Pass[Settings]:
    """Decorate a pass that takes the whole program, including any loops and branches."""

    @functools.wraps(change)
    def run(program: Program, *args: Settings.args, **kwargs: Settings.kwargs) -> Program:
        result = change(program, *args, **kwargs)
        for check in CHECKS:
            check(result, change.__name__)
        return result

    return cast("Pass[Settings]", run)


def block_pass(change: Pass[Settings]) -> Pass[Settings]:
    """Decorate a pass that takes only straight-line code. It gets each block, also in loops and branches."""

    @functools.wraps(change)
    def run(program: Program, *args: Settings.args, **kwargs: Settings.kwargs) -> Program:
        return map_blocks(program, lambda block: change(block, *args, **kwargs))

    return program_pass(cast("Pass[Settings]", run))


class Accesses:
    """Primitives by position, and the positions of those that read and that write each storage."""

    def __init__(self, primitives: Iterable[Primitive]) -> None:
        self.primitives: dict[int, Primitive] = {}
        self.readers: dict[Storage, set[int]] = defaultdict(set)
        self.writers: dict[Storage, set[int]] = defaultdict(set)
        for position, primitive in enumerate(primitives):
            self.put(position, primitive)

    def put(self, position: int, primitive: Primitive) -> None:
        """Add a primitive, replacing any at that position."""
        if position in self.primitives:
            self.remove(position)
        self.primitives[position] = primitive
        self.writers[primitive.output.storage].add(position)
        for view in primitive.reads:
            self.readers[view.storage].add(position)

    def remove(self, position: int) -> None:
        """Remove the primitive at this position."""
        primitive = self.primitives.pop(position)
        self.writers[primitive.output.storage].discard(position)
        for view in primitive.reads:
            self.readers[view.storage].discard(position)


def recast(primitive: Primitive, new_class: type[PrimitiveT], /, **changes: Any) -> PrimitiveT:
    """The primitive as one of another class, with the fields that both classes have."""
    shared = primitive.__dataclass_fields__.keys() & new_class.__dataclass_fields__.keys()
    return new_class(**{**{name: getattr(primitive, name) for name in shared}, **changes})
