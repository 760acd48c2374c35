"""Elementwise arithmetic on operands that broadcast."""

import numpy as np

from ...graph import Tensor, ops
from ...graph.ops.elementwise import is_float
from ..source import Source, imports, imports_as

imports_as({"Add": ops.Add(), "Sub": ops.Sub(), "Mul": ops.Mul(), "Div": ops.Div(), "Sum": ops.Add()})


@imports("Mean", widens=True)
def mean(node: Source) -> Tensor:
    inputs = node.inputs()
    return node.apply(ops.Div(), node.apply(ops.Add(), *inputs), len(inputs))


@imports("Max", "Min")
def extremum(node: Source) -> Tensor:
    """ONNX propagates a NaN from any input, but our ops only from the last, so add a Select for each other input."""
    inputs = node.inputs()
    result = node.apply(ops.Maximum() if node.op == "Max" else ops.Minimum(), *inputs)
    for x in inputs[:-1]:
        if is_float(x.dtype) and (x.data is None or np.isnan(x.data).any()):
            result = node.apply(ops.Select(), node.apply(ops.NotEqual(), x, x), x, result)
    return result


@imports("Pow", widens=True)
def power(node: Source) -> Tensor:
    """The exponent's type may differ from the base's. Squares and cubes become products."""
    base, exponent = node.inputs()
    if (
        exponent.data is not None
        and exponent.size == 1
        and exponent.rank <= base.rank
        and exponent.data.item() in (2, 3)
    ):
        square = node.apply(ops.Square(), base)
        return square if exponent.data.item() == 2 else node.apply(ops.Mul(), square, base)
    dtype = "float64" if is_float(exponent.dtype) and not is_float(base.dtype) else base.dtype
    return node.cast(node.apply(ops.Pow(), node.cast(base, dtype), node.cast(exponent, dtype)), base.dtype)


@imports("Mod")
def modulo(node: Source) -> Tensor:
    return node.apply(node.choice("fmod", 0, {0: ops.FloorMod(), 1: ops.Remainder()}), *node.inputs())
