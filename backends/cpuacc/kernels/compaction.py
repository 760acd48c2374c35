"""Compaction: lists the positions of the set flags. Most are usually clear, so they are tested in vectors."""

from __future__ import annotations

from collections.abc import Callable

from delegate.lowering import Compaction
from delegate.sizes import example

from ..codegen.vector import BOOL, INT32, INT64, SCALAR, Code, Index, Value
from .loop_nest import Work

BLOCK = 64  # the number of flags that are tested at once, as the bits of one word


def for_each_found(n: Value, test: Callable[[Index, int], Value], visit: Callable[[Value], None]) -> None:
    """Call `visit` on each position below `n` that passes, in order. `test` takes a position and a lane count."""
    code, whole = n.code, n & -BLOCK
    with code.when(whole > 0), code.loop(0, whole, BLOCK) as block:
        bits = test(block.index, BLOCK).bitcast(INT64, SCALAR)
        with code.when(bits.cast(BOOL)), code.repeat([bits]) as rest:
            (left,) = rest.carried
            visit(left.intrinsic("cttz", flags="i1 true") + block.index)
            rest.carried = [left & (left - 1)]
            rest.again = rest.carried[0].cast(BOOL)
    with code.when(whole < n), code.loop(whole, n) as loop, code.when(test(loop.index, 1).anywhere()):
        visit(code.as_index(loop.index))


def write_compaction(code: Code, compaction: Compaction) -> Work:
    """Write the kernel of a Compaction, whose flags must be contiguous."""
    assert compaction.output.is_dense
    n = code.parameter(compaction.input.size)
    flags, count = code.address(compaction.input), code.address(compaction.output)
    places, found = count.moved(1), code.local(INT64)

    def note(place: Value) -> None:
        places.moved(found.load()).store(place.cast(INT32))
        found.store(found.load() + 1)

    code.perform("llvm.memset.p0.i64", places, "i8 0", n * INT32.itemsize, "i1 false")
    found.store(code.as_index(0))
    for_each_found(n, lambda first, lanes: flags.moved(first).load(lanes) > 0, note)
    count.store(found.load().cast(INT32))
    return Work(1, example(compaction.input.size) / 2)
