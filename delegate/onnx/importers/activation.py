"""Activation functions."""

import math

from ...errors import UnsupportedError
from ...graph import Tensor, ops
from ..source import Source, imports, imports_as
from ..terms import Term
from .unary import log_one_plus

imports_as({"Relu": ops.Clamp(0), "Sigmoid": ops.Logistic(), "Tanh": ops.Tanh()})
imports_as({"PRelu": ops.Prelu()}, since=7)


@imports("LeakyRelu")
def leaky_relu(node: Source) -> Tensor:
    return node.apply(ops.LeakyRelu(node.attribute("alpha", 0.01)), node.input(0))


@imports("Gelu")
def gelu(node: Source) -> Tensor:
    return node.apply(ops.Gelu(node.choice("approximate", "none", {"none": False, "tanh": True})), node.input(0))


@imports("Clip")
def clip(node: Source) -> Tensor:
    """If the bounds cross, the upper one wins."""
    x, low, high = node.input(0), node.optional(1), node.optional(2)
    if any(bound is not None and bound.data is None for bound in (low, high)):
        x = node.apply(ops.Maximum(), low, x) if low else x  # in this order, a NaN in x propagates
        return node.apply(ops.Minimum(), high, x) if high else x
    least = node.value(1).item() if low else node.attribute("min", -math.inf)
    greatest = node.value(2).item() if high else node.attribute("max", math.inf)
    return node.apply(ops.Clamp(min(least, greatest), greatest), x)


@imports("HardSigmoid", widens=True)
def hard_sigmoid(node: Source) -> Tensor:
    scaled = node.apply(ops.Mul(), node.input(0), node.attribute("alpha", 0.2))
    return node.apply(ops.Clamp(0, 1), node.apply(ops.Add(), scaled, node.attribute("beta", 0.5)))


@imports("HardSwish", widens=True)
def hard_swish(node: Source) -> Tensor:
    """Expanded here, because our op follows TFLite in multiplying before it divides by 6, which can overflow."""
    x = Term(node, node.input(0))
    return (x * (x * (1 / 6) + 0.5).apply(ops.Clamp(0, 1))).tensor


@imports("Elu", widens=True)
def elu(node: Source) -> Tensor:
    return _elu(node, node.input(0), node.attribute("alpha", 1.0))


@imports("Selu", since=6, widens=True)
def selu(node: Source) -> Tensor:
    result = _elu(node, node.input(0), node.attribute("alpha", 1.6732632423543772))
    return node.apply(ops.Mul(), result, node.attribute("gamma", 1.0507009873554805))


@imports("Celu", widens=True)
def celu(node: Source) -> Tensor:
    alpha = node.attribute("alpha", 1.0)
    if alpha <= 0:
        raise UnsupportedError("alpha must be positive")
    return node.apply(ops.Mul(), node.apply(ops.Elu(), node.apply(ops.Div(), node.input(0), alpha)), alpha)


@imports("ThresholdedRelu")
def thresholded_relu(node: Source) -> Tensor:
    x = node.input(0)
    return node.apply(ops.Select(), node.apply(ops.Greater(), x, node.attribute("alpha", 1.0)), x, 0)


@imports("Softplus", widens=True)
def softplus(node: Source) -> Tensor:
    return softplus_of(node, node.input(0))


def softplus_of(node: Source, x: Tensor) -> Tensor:
    """max(x, 0) + log(1 + exp(-|x|)), in which nothing overflows."""
    small = node.apply(ops.Exp(), node.apply(ops.Neg(), node.apply(ops.Abs(), x)))
    return node.apply(ops.Add(), node.apply(ops.Clamp(0), x), log_one_plus(node, small))


@imports("Mish", widens=True)
def mish(node: Source) -> Tensor:
    return node.apply(ops.Mul(), node.input(0), node.apply(ops.Tanh(), softplus(node)))


@imports("Softsign", widens=True)
def softsign(node: Source) -> Tensor:
    x = node.input(0)
    return node.apply(ops.Div(), x, node.apply(ops.Add(), node.apply(ops.Abs(), x), 1))


@imports("Swish", widens=True)
def swish(node: Source) -> Tensor:
    x = node.input(0)
    return node.apply(ops.Mul(), x, node.apply(ops.Logistic(), node.apply(ops.Mul(), x, node.attribute("alpha", 1.0))))


def _elu(node: Source, x: Tensor, alpha: float) -> Tensor:
    """Elu is negative exactly where x is, so LeakyRelu applies `alpha` to just that side."""
    result = node.apply(ops.Elu(), x)
    return result if alpha == 1 else node.apply(ops.LeakyRelu(alpha), result)
