"""Compaction. Most flags are usually clear, so they are looked at a vector at a time."""

from __future__ import annotations

from delegate.lowering import Compaction
from delegate.sizes import example

from ..codegen.vector import BOOL, INT32, INT64, SCALAR, Code, Value
from .loop_nest import Work

_BLOCK = 64  # flags, as the bits of one word


def write_compaction(code: Code, compaction: Compaction) -> Work:
    """The flags are dense."""
    assert compaction.output.is_dense
    size = compaction.input.size
    n, whole = code.parameter(size), code.parameter(size - size % _BLOCK)
    flags, count = code.address(compaction.input), code.address(compaction.output)
    places, found = count.moved(1), code.local(INT64)

    def note(place: Value, is_set: Value | int = 1) -> None:
        places.moved(found.load()).store((place * is_set).cast(INT32))
        found.store(found.load() + is_set)

    code.perform("llvm.memset.p0.i64", places, "i8 0", n * INT32.itemsize, "i1 false")
    found.store(code.constant(0, INT64, SCALAR))
    with code.when(whole > 0), code.loop(0, whole, _BLOCK) as block:
        bits = (flags.moved(block.index).load(_BLOCK) > 0).bitcast(INT64, SCALAR)
        with code.when(bits.cast(BOOL)), code.repeat([bits]) as rest:
            (left,) = rest.carried
            note(left.intrinsic("cttz", flags="i1 true") + block.index)
            rest.carried = [left & (left - 1)]
            rest.again = rest.carried[0].cast(BOOL)
    with code.when(whole < n), code.loop(whole, n) as loop:
        note(code.as_index(loop.index), flags.moved(loop.index).load().cast(INT64))
    count.store(found.load().cast(INT32))
    return Work(1, example(size) / 2)
