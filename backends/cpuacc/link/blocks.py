"""Steps, and the basic blocks in which they run. A block is a sequence of steps that names its successor."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from delegate.lowering import Primitive, Storage
from delegate.lowering.regions import Branch, Loop
from delegate.sizes import example

from ..codegen.vector import Address, Argument, Kernel


@dataclass(frozen=True)
class Step:
    """A kernel with its arguments."""

    kernel: str
    """LLVM text."""
    arguments: list[Argument]
    tasks: int
    cycles: float
    scratch_bytes: int
    needs: frozenset[Storage]
    """What earlier steps must have finished writing."""
    output: Storage
    label: str
    nodes: tuple[str, ...]
    macs: int
    start_cycles: float = 0
    """What each call costs, however few tasks it has."""

    @property
    def sources(self) -> list[str]:
        """The LLVM text of its kernel, and of the kernels that it calls."""
        return [self.kernel, *(argument.source for argument in self.arguments if isinstance(argument, Kernel))]

    @property
    def weight_bytes(self) -> int:
        """The bytes of its constants, if it is a product. Other steps, such as lookups, may read few of theirs."""
        storages = {argument.storage for argument in self.arguments if isinstance(argument, Address)}
        return sum(example(storage.nbytes) for storage in storages if self.macs and storage.data is not None)


@dataclass
class Block:
    """A basic block: steps that run in order, followed by a jump that may be conditional."""

    steps: list[Step]
    following: int
    """The index of the next block. An index past the last block ends the run."""
    flag: Storage | None = None
    otherwise: int = 0
    """The block that follows instead, if there is a flag and it is false."""


def blocks_of(primitives: Iterable[Primitive], steps_of: Callable[[Primitive], Iterable[Step]]) -> list[Block]:
    """Flatten primitives, with their loops and branches, into basic blocks."""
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
