"""Ops that scale each element by a statistic of its row."""

from collections.abc import Sequence

from ....errors import UnsupportedError
from ....graph import Tensor, ops
from ...host.option_layouts import L2NormOptions, LocalResponseOptions, SoftmaxOptions
from ..registry import imports
from ..source import Source


@imports("SOFTMAX", newest_version=4)
def softmax(node: Source) -> Sequence[Tensor]:
    op = ops.Softmax(beta=node.options(SoftmaxOptions).beta, dtype=node.output_type().dtype.name)
    return node.apply(op, node.input(0))


@imports("LOG_SOFTMAX", newest_version=2)
def log_softmax(node: Source) -> Sequence[Tensor]:
    return node.apply(ops.LogSoftmax(), node.input(0))


@imports("L2_NORMALIZATION", newest_version=2)
def l2_normalization(node: Source) -> Sequence[Tensor]:
    if node.options(L2NormOptions).activation:
        raise UnsupportedError("L2_NORMALIZATION takes no fused activation")
    return node.apply(ops.L2Normalization(), node.input(0))


@imports("LOCAL_RESPONSE_NORMALIZATION", newest_version=1)
def local_response_normalization(node: Source) -> Sequence[Tensor]:
    options = node.options(LocalResponseOptions)
    size = 2 * options.radius  # the reference kernel stops one channel short of the radius; the optimised one does not
    op = ops.LocalResponseNormalization(size, options.radius, options.bias, options.alpha, options.beta)
    return node.apply(op, node.input(0))
