"""Compaction. Most flags are usually clear, so they are looked at a vector at a time."""

from __future__ import annotations

from delegate.lowering import Compaction
from delegate.sizes import example

from ..codegen.vector import INT32, INT64, SCALAR, Code, Index
from .loop_nest import Work

_BLOCK = 32


def write_compaction(code: Code, compaction: Compaction) -> Work:
    """The flags are dense."""
    assert compaction.output.is_dense
    size = compaction.input.size
    n, whole = code.parameter(size), code.parameter(size - size % _BLOCK)
    flags, count = code.address(compaction.input), code.address(compaction.output)
    places, found = count.moved(1), code.local(INT64)

    def take(start: Index, stop: Index) -> None:
        with code.loop(start, stop, carry=[found.load()]) as loop:
            is_set = flags.moved(loop.index).load().cast(INT64)
            places.moved(loop.carried[0]).store((is_set * loop.index).cast(INT32))
            loop.carried = [loop.carried[0] + is_set]
        found.store(loop.carried[0])

    code.perform("llvm.memset.p0.i64", places, "i8 0", n * INT32.itemsize, "i1 false")
    found.store(code.constant(0, INT64, SCALAR))
    with code.when(whole > 0), code.loop(0, whole, _BLOCK) as block:
        is_any_set = (flags.moved(block.index).load(_BLOCK) > 0).anywhere()
        with code.when(is_any_set):
            take(block.index, block.index + _BLOCK)
    with code.when(whole < n):
        take(whole, n)
    count.store(found.load().cast(INT32))
    return Work(1, example(size) / 2)
