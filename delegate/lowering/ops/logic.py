"""Elementwise logic."""

from ...graph import ops
from ..elementwise import elementwise, hold_between, simply
from ..expr import Expr, call, select


def _shift_left(a: Expr, b: Expr) -> Expr:
    count = hold_between(b, 0, 8 * a.dtype.itemsize - 1)
    return select(call("equal", count, b), a << count, 0)


elementwise(ops.And, simply("and"))
elementwise(ops.Or, simply("or"))
elementwise(ops.Xor, simply("xor"))
elementwise(ops.Not, simply("not"))
elementwise(ops.RightShift, simply(lambda a, b: a >> hold_between(b, 0, 8 * a.dtype.itemsize - 1)))
elementwise(ops.LeftShift, simply(_shift_left))
