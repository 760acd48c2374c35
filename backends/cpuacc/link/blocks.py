"""Lays out a program as straight runs of steps, each of which says which one comes next."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from delegate.lowering import Primitive, Storage
from delegate.lowering.regions import Branch, Loop

from .step import Step


@dataclass
class Block:
    steps: list[Step]
    following: int
    """A position among the blocks. The run ends past the last."""
    flag: Storage | None = None
    otherwise: int = 0
    """What follows instead, if there is a flag and it is false."""


def blocks_of(primitives: Iterable[Primitive], steps_of: Callable[[Primitive], Iterable[Step]]) -> list[Block]:
    blocks = [Block([], following=1)]

    def end_block() -> Block:
        blocks.append(Block([], following=len(blocks) + 1))
        return blocks[-2]

    def add(part: Iterable[Primitive]) -> None:
        for primitive in part:
            if isinstance(primitive, Loop):
                end_block()
                start = len(blocks) - 1
                add(primitive.parts[0])
                test = end_block()
                add(primitive.parts[1])
                end_block().following = start
                test.flag, test.otherwise = primitive.output.storage, len(blocks) - 1
            elif isinstance(primitive, Branch):
                test = end_block()
                add(primitive.parts[0])
                taken = end_block()
                test.flag, test.otherwise = primitive.output.storage, len(blocks) - 1
                add(primitive.parts[1])
                end_block()
                taken.following = len(blocks) - 1
            else:
                blocks[-1].steps += steps_of(primitive)

    add(primitives)
    return blocks
