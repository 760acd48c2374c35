"""FirstEquals, by a hash table that holds the first position of each key that was seen."""

from __future__ import annotations

from delegate.lowering.optional import FirstEquals

from ..codegen.vector import INT32, INT64, Code, select
from .loop_nest import Work, axis_at, move, start

_GOLDEN_RATIO = 0x9E3779B97F4A7C15 - 2**64  # Fibonacci hashing: a product's top bits depend on all bits of the key


def write_first_equals(code: Code, search: FirstEquals) -> Work:
    """Write the kernel of a FirstEquals, with linear probing."""
    keys, output = views = search.input, search.output
    room = 2 * keys.size  # keeps the table half empty, so that probe sequences are short
    table, slots = code.scratch(INT32, room), code.parameter(room)
    origin, axis = start(code, views), axis_at(views, 0)
    with code.loop(0, slots) as clearing:
        table.moved(clearing.index).store(code.as_index(-1).cast(INT32))
    with code.loop(0, code.parameter(keys.size)) as loop:
        here, index = move(origin, axis, loop.index), code.as_index(loop.index)
        key = here[keys].load().cast(INT64)
        fraction = (key * _GOLDEN_RATIO).cast("u8") >> 32
        with code.repeat([(fraction * slots.cast("u8") >> 32).cast(INT64)]) as probing:
            (slot,) = probing.carried
            held = table.moved(slot).load().cast(INT64)
            first = select(held < 0, index, held)
            table.moved(slot).store(first.cast(INT32))
            here[output].store(first.cast(INT32))
            probing.again = move(origin, axis, first)[keys].load().cast(INT64).apply("not_equal", key)
            probing.carried = [select(slot + 1 < slots, slot + 1, 0)]
    return Work(1, 0)
