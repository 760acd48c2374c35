"""Pools."""

import functools
from collections.abc import Sequence
from typing import Literal

from ....errors import UnsupportedError
from ....graph import Tensor, ops
from ....graph.op import require_rank, require_same_dtype
from ....graph.ops.pooling import Pooling
from ...host.option_layouts import PoolOptions, ReduceWindowOptions, StablehloReduceWindowOptions
from ..registry import imports
from ..source import Source
from .attributes import activation, padding
from .padding import spaced_out
from .stablehlo import as_declared, body_op, listed, stored

_PADDINGS: dict[str, ops.Padding] = {"SAME": "same", "VALID": "valid"}
_FUNCTIONS = {1: "ADD", 2: "MUL", 3: "MINIMUM", 4: "MAXIMUM", 5: "LOGICAL_AND", 6: "LOGICAL_OR"}  # of REDUCE_WINDOW
_ON_NUMBERS: dict[str, Literal["sum", "product", "minimum", "maximum"]] = {
    **dict.fromkeys(("ADD", "STABLEHLO_ADD"), "sum"),
    **dict.fromkeys(("MUL", "STABLEHLO_MULTIPLY"), "product"),
    **dict.fromkeys(("MINIMUM", "STABLEHLO_MINIMUM"), "minimum"),
    **dict.fromkeys(("MAXIMUM", "STABLEHLO_MAXIMUM"), "maximum"),
}
_ON_TRUTH_VALUES: dict[str, Literal["minimum", "maximum"]] = {
    **dict.fromkeys(("LOGICAL_AND", "STABLEHLO_AND"), "minimum"),
    **dict.fromkeys(("LOGICAL_OR", "STABLEHLO_OR"), "maximum"),
}


def pool_2d(op: type[Pooling], node: Source) -> Sequence[Tensor]:
    """Translate a builtin 2-D pool into `op`."""
    options = node.options(PoolOptions)
    size, stride = (options.filter_height, options.filter_width), (options.stride_height, options.stride_width)
    return node.apply(op(size, stride, (), padding(options.padding), activation(options.activation)), node.input(0))


def pool_3d(op: type[Pooling], node: Source) -> Sequence[Tensor]:
    """Translate a custom 3-D pool into `op`."""
    require_rank(node.input(0), 5)
    size, stride = (node.custom_option(key, lambda values: tuple(map(int, values))) for key in ("ksize", "strides"))
    if node.custom_option("data_format", str) != "NDHWC" or not size[::4] == stride[::4] == (1, 1):
        raise UnsupportedError("a 3-D pool must be NDHWC, and leave the batch and the channels alone")
    rule = node.custom_option("padding", _PADDINGS.__getitem__)
    return node.apply(op(size[1:-1], stride[1:-1], padding=rule), node.input(0))


imports("AVERAGE_POOL_2D", newest_version=3)(functools.partial(pool_2d, ops.AveragePool))
imports("MAX_POOL_2D", newest_version=3)(functools.partial(pool_2d, ops.MaxPool))
imports("L2_POOL_2D", newest_version=1)(functools.partial(pool_2d, ops.L2Pool))
imports("AveragePool3D", newest_version=1, custom=True)(functools.partial(pool_3d, ops.AveragePool))
imports("MaxPool3D", newest_version=1, custom=True)(functools.partial(pool_3d, ops.MaxPool))


@imports("REDUCE_WINDOW", newest_version=1)
def reduce_window(node: Source) -> Sequence[Tensor]:
    x, function = node.input(0), _FUNCTIONS.get(node.options(ReduceWindowOptions).function, "")
    window = [node.integers(position, guess=lambda: [1] * x.rank) for position in (2, 3, 4)]
    return _reduce_windows(node, x, function, window)


@imports("STABLEHLO_REDUCE_WINDOW", newest_version=1)
def stablehlo_reduce_window(node: Source) -> Sequence[Tensor]:
    options, x = node.options(StablehloReduceWindowOptions), node.input(0)
    window = [listed(numbers, x.rank) for numbers in (options.size, options.stride, options.dilation)]
    margins = listed(options.padding, 2 * x.rank)
    x = spaced_out(node, x, node.input(1), listed(options.input_dilation, x.rank), margins[::2], margins[1::2])
    return _reduce_windows(node, x, body_op(node, options.body), window)


def _reduce_windows(node: Source, x: Tensor, function: str, window: Sequence[tuple[int, ...]]) -> Sequence[Tensor]:
    kind = _ON_NUMBERS.get(function) or _ON_TRUTH_VALUES.get(function)
    if kind is None:
        raise UnsupportedError(f"a window cannot be reduced by {function or 'nothing'}")
    operands = [stored(node, x), stored(node, node.input(1))]
    require_same_dtype(*operands)
    if function in _ON_TRUTH_VALUES or x.dtype == "bool":
        kind = "maximum" if kind in ("sum", "maximum") else "minimum"
        operands = [node.step(ops.Cast("uint8"), node.step(ops.Cast("bool"), operand)) for operand in operands]
    return as_declared(node, node.step(ops.ReduceWindow(kind, *window), *operands))
