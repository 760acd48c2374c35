"""Elementwise logic."""

from ...graph import ops
from ..elementwise import elementwise, hold_between, simply

elementwise(ops.And, simply("and"))
elementwise(ops.Or, simply("or"))
elementwise(ops.Xor, simply("xor"))
elementwise(ops.Not, simply("not"))
elementwise(ops.RightShift, simply(lambda a, b: a >> hold_between(b, 0, 8 * a.dtype.itemsize - 1)))
