"""Logic on truth values and on bits."""

from ...graph import Tensor, ops
from ..source import Source, imports, imports_as
from ..terms import Term

_OPS = {"And": ops.And(), "Or": ops.Or(), "Xor": ops.Xor(), "Not": ops.Not()}
imports_as(_OPS | {f"Bitwise{name}": op for name, op in _OPS.items()})


@imports("BitShift")
def shift(node: Source) -> Tensor:
    """A count that is negative, or at least the width, shifts everything out: the result is 0, or the sign bits."""
    x, count = (Term(node, each) for each in node.inputs())
    if node.choice("direction", None, {"LEFT": True, "RIGHT": False}):
        return x.apply(ops.LeftShift(), count).tensor
    width = 8 * x.tensor.dtype.itemsize
    signs = x.apply(ops.RightShift(), width - 1).apply(ops.RightShift(), 1)
    return ((count >= 0) & (count < width)).choose(x.apply(ops.RightShift(), count), signs).tensor
