"""Reductions and running sums."""

import functools
from collections.abc import Sequence

from ....graph import Tensor, ops
from ....graph.ops.reduction import Reduction
from ...host.option_layouts import CumsumOptions, ReducerOptions
from ..registry import imports
from ..source import Source

_REDUCTIONS: dict[str, tuple[type[Reduction], int]] = {  # the op and its newest version
    "MEAN": (ops.Mean, 3),
    "SUM": (ops.Sum, 2),
    "REDUCE_PROD": (ops.ReduceProd, 2),
    "REDUCE_MAX": (ops.ReduceMax, 3),
    "REDUCE_MIN": (ops.ReduceMin, 3),
    "REDUCE_ALL": (ops.ReduceAll, 1),
    "REDUCE_ANY": (ops.ReduceAny, 1),
}


def reduce(op: type[Reduction], node: Source) -> Sequence[Tensor]:
    """Translate a reduction into `op`."""
    x = node.input(0)
    axes = node.integers(1, guess=lambda: range(x.rank)[::-1][: node.input_type(1).size])
    return node.apply(op(axes, node.options(ReducerOptions).keep_dims), x)


for _name, (_op, _version) in _REDUCTIONS.items():
    imports(_name, _version)(functools.partial(reduce, _op))


@imports("CUMSUM", newest_version=1)
def cumsum(node: Source) -> Sequence[Tensor]:
    options = node.options(CumsumOptions)
    return node.apply(ops.CumSum(node.integer(1, guess=0), options.exclusive, options.reverse), node.input(0))
