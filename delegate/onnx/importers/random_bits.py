"""Random numbers, from Threefry. A seed gives the same numbers on every backend, but not ONNX Runtime's."""

import math
import struct
import zlib

import numpy as np

from ...graph import Tensor, ops
from ..source import Source, Span, imports
from ..tensors import element_type
from ..terms import Term


@imports("RandomUniform", "RandomUniformLike", "RandomNormal", "RandomNormalLike")
def random(node: Source) -> Tensor:
    like = node.input(0) if node.op.endswith("Like") else None
    shape, code = like.shape if like else node.attribute("shape"), node.attribute("dtype", 0)
    dtype, count = element_type(code) if code else like.dtype if like else np.dtype("float32"), math.prod(shape)
    if "Uniform" in node.op:
        low, high = node.attribute("low", 0.0), node.attribute("high", 1.0)
        values: Term = Term(node, _uniform(node, count)) * (high - low) + low
    else:  # the Box-Muller transform
        first, second = (Term(node, half) for half in node.split(_uniform(node, 2 * count), 0, 2))
        normal = ((1 - first).apply(ops.Log()) * -2).apply(ops.Sqrt()) * (second * math.tau).apply(ops.Cos())
        values = normal * node.attribute("scale", 1.0) + node.attribute("mean", 0.0)
    return values.reshape(*shape).cast(dtype).tensor


@imports("Multinomial")
def multinomial(node: Source) -> Tensor:
    """The input is logits. Each sample looks up a uniform draw in the cumulative probabilities."""
    logits, count = node.cast(node.input(0), "float32"), node.attribute("sample_size", 1)
    batch, classes = logits.shape
    ends = Term(node, logits).apply(ops.Softmax()).apply(ops.CumSum(1)).reshape(batch, 1, classes)
    draws = Term(node, _uniform(node, batch * count)).reshape(batch, count, 1) * node.slice(
        ends.tensor, {2: Span(classes - 1, 1)}
    )
    return (ends <= draws).cast("int32").apply(ops.Sum((2,))).cast(element_type(node.attribute("dtype", 6))).tensor


def _uniform(node: Source, count: int) -> Tensor:
    """Uniform numbers in [0, 1). Each node has its own key, which with a seed is the same in every process."""
    seed = node.attribute("seed", None)
    own = zlib.crc32(node.call.outputs[0].encode()) << 32 | int.from_bytes(struct.pack("<f", seed or 0), "little")
    state = Term(node, node.scope.noise()) * np.array([seed is None, 1]) + np.array([own, 0], np.uint64)
    words = Term(node, node.add(ops.RandomBits("threefry", count), state.tensor)[1])
    return (words.apply(ops.RightShift(), 8).cast("int32").cast("float32") * 2.0**-24).tensor
