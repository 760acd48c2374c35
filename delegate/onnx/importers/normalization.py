"""Ops that scale each element by a statistic."""

import math
from collections.abc import Sequence

from ...graph import Tensor, ops
from ...graph.op import require
from ...sizes import example
from ..source import Source, imports
from ..terms import Term
from .unary import log_one_plus


@imports("Softmax", "LogSoftmax", "Hardmax", widens=True)
def softmax(node: Source) -> Tensor:
    x, is_old = node.input(0), node.opset < 13
    return softmax_of(node, x, node.axis(x.rank, 1 if is_old else -1), is_old)


def softmax_of(node: Source, x: Tensor, axis: int, is_old: bool) -> Tensor:
    """Softmax, LogSoftmax or Hardmax. Before opset 13 (`is_old`), a row spans every axis from `axis` on."""
    if not example(x.size) and not x.size:
        return x
    rows = node.reshape(x, (*x.shape[:axis], math.prod(x.shape[axis:]))) if is_old else x
    if node.op == "Hardmax":
        result = node.apply(
            ops.OneHot(rows.shape[axis], axis), node.apply(ops.ArgMax(axis), rows), node.constant(1, x.dtype), 0
        )
    elif node.op == "LogSoftmax":
        result = _log_softmax(node, rows, axis)
    elif x.dtype == "float64":
        result = node.apply(ops.Exp(), _log_softmax(node, rows, axis))
    else:
        result = node.apply(ops.Softmax(axis), rows)
    return node.reshape(result, x.shape)


def _log_softmax(node: Source, x: Tensor, axis: int) -> Tensor:
    """Unlike TFLite's, this is accurate near 0: it leaves the maximum's exp(0) out of the sum, and uses log1p."""
    total = ops.Sum((axis,), keep_dims=True)
    shifted = node.apply(ops.Sub(), x, node.apply(ops.ReduceMax((axis,), keep_dims=True), x))
    is_peak = node.apply(ops.Equal(), shifted, 0)
    ties = node.apply(ops.Sub(), node.apply(total, node.apply(ops.Select(), is_peak, node.constant(1, x.dtype), 0)), 1)
    others = node.apply(total, node.apply(ops.Select(), is_peak, 0, node.apply(ops.Exp(), shifted)))
    return node.apply(ops.Sub(), shifted, log_one_plus(node, node.apply(ops.Add(), others, ties)))


@imports("BatchNormalization", since=7, widens=True)
def batch_normalization(node: Source) -> Tensor:
    x, *statistics = node.inputs()
    node.expect("training_mode", 0)
    node.expect("spatial", 1)
    node.attribute("momentum", 0.9)  # ignored: it applies only to training
    scale, bias, mean, variance = (_by_channel(node, each, x) for each in statistics)
    factor = node.apply(ops.Mul(), scale, _inverse_deviation(node, variance))
    return node.apply(ops.Add(), node.apply(ops.Mul(), node.apply(ops.Sub(), x, mean), factor), bias)


@imports("LayerNormalization", widens=True)
def layer_normalization(node: Source) -> Sequence[Tensor]:
    x = node.input(0)
    node.expect("stash_type", 1)
    normal, mean, inverse = _standardize(node, x, node.axis(x.rank, -1))
    result = _affine(node, normal, node.input(1), node.optional(2))
    return result, node.cast(mean, "float32"), node.cast(inverse, "float32")


@imports("RMSNormalization", "SimplifiedLayerNormalization")
def rms_normalization(node: Source) -> Tensor:
    """The result has the type of the scale."""
    node.expect("stash_type", 1)
    x, scale = node.cast(node.input(0), "float32"), node.input(1)
    mean = ops.Mean(tuple(range(node.axis(x.rank, -1), x.rank)), keep_dims=True)
    inverse = _inverse_deviation(node, node.apply(mean, node.apply(ops.Square(), x)))
    return _affine(node, node.cast(node.apply(ops.Mul(), x, inverse), scale.dtype), scale, None)


@imports("InstanceNormalization", widens=True)
def instance_normalization(node: Source) -> Tensor:
    x, scale, bias = node.inputs()
    return _affine(node, _standardize(node, x, 2)[0], _by_channel(node, scale, x), _by_channel(node, bias, x))


@imports("GroupNormalization", since=21, widens=True)
def group_normalization(node: Source) -> Tensor:
    x, scale, bias = node.inputs()
    node.expect("stash_type", 1)
    groups = node.attribute("num_groups")
    grouped = node.reshape(x, (x.shape[0], groups, x.shape[1] // groups, *x.shape[2:]))
    normal = node.reshape(_standardize(node, grouped, 2)[0], x.shape)
    return _affine(node, normal, _by_channel(node, scale, x), _by_channel(node, bias, x))


@imports("LpNormalization", widens=True)
def lp_normalization(node: Source) -> Tensor:
    """A row of zeros stays zero, instead of becoming NaN."""
    x = Term(node, node.input(0))
    total = ops.Sum((node.axis(x.tensor.rank, -1),), keep_dims=True)
    norm = (x * x).apply(total).apply(ops.Sqrt()) if node.choice("p", 2, {1: False, 2: True}) else abs(x).apply(total)
    return norm.apply(ops.Equal(), 0).choose(0, x / norm).tensor


@imports("LRN", widens=True)
def local_response_normalization(node: Source) -> Tensor:
    size, bias, alpha = node.attribute("size"), node.attribute("bias", 1.0), node.attribute("alpha", 1e-4)
    op = ops.LocalResponseNormalization(size, (size - 1) // 2, bias, alpha / size, node.attribute("beta", 0.75))
    return node.apply_channels_last(op, node.input(0))


def _standardize(node: Source, x: Tensor, first_axis: int) -> tuple[Tensor, Tensor, Tensor]:
    """Standardise x over the axes from `first_axis` on. Also returns the mean and 1 / the standard deviation."""
    average = ops.Mean(tuple(range(first_axis, x.rank)), keep_dims=True)
    mean = node.apply(average, x)
    centred = node.apply(ops.Sub(), x, mean)
    inverse = _inverse_deviation(node, node.apply(average, node.apply(ops.Square(), centred)))
    return node.apply(ops.Mul(), centred, inverse), mean, inverse


def _inverse_deviation(node: Source, variance: Tensor) -> Tensor:
    return node.apply(ops.Rsqrt(), node.apply(ops.Add(), variance, node.attribute("epsilon", 1e-5)))


def _affine(node: Source, x: Tensor, scale: Tensor, bias: Tensor | None) -> Tensor:
    result = node.apply(ops.Mul(), x, scale)
    result = node.apply(ops.Add(), result, bias) if bias else result
    require(result.shape == x.shape, "the scale and the bias must broadcast to the input")
    return result


def _by_channel(node: Source, vector: Tensor, x: Tensor) -> Tensor:
    require(vector.shape == (x.shape[1:2] or (1,)), f"{vector} must have one value for each channel of {x}")
    return node.along(node.cast(vector, x.dtype), 1, x.rank)
