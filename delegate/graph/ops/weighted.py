"""The type rule of every op that multiplies by weights and adds a bias.

Integer weights with a float input make a dynamic-range op, which quantises its input to 8 bits on each run.
"""

from ...bit_packing import NARROW_INTEGERS
from ..op import require, require_dtype, require_quantized
from ..types import Tensor

# For each input type: the types that weights and bias may have.
_SCHEMES = {
    "float32": (("float32", "int8", "int4", "int2"), ("float32",)),
    "uint8": (("uint8",), ("int32",)),
    "int8": (("int8", "int4", "int2"), ("int32",)),
    "int16": (("int8", "int4", "int2", "int16"), ("int32", "int64")),
}


def require_weighted(x: Tensor, weights: Tensor, bias: Tensor | None, channel_axis: int) -> None:
    """Check the types and quantisation of an input, weights and bias. `channel_axis` is the weights' output axis."""
    require_dtype(x, *_SCHEMES)
    weight_types, bias_types = _SCHEMES[x.dtype.name]
    require_dtype(weights, *weight_types)
    is_narrow = weights.dtype.name in NARROW_INTEGERS
    require(not is_narrow or weights.data is not None, f"{weights.dtype} weights must be constant")
    if bias is not None:
        require_dtype(bias, *bias_types)
        require(bias.size == weights.shape[channel_axis], "the bias must have one value per output channel")
    if x.dtype.kind != "f":
        require_quantized(x)
        require(x.dtype != "int16" or not x.zero_point, "an int16 input must have a zero point of 0")
    if weights.dtype == "float32":
        return
    quantization = weights.quantization
    if quantization is not None and quantization.per_channel and weights.dtype != "uint8":
        require(quantization.axis == channel_axis, "per-channel scales must run along the output channels")
        require(not any(quantization.zero_points), "per-channel weights must have zero points of 0")
    else:
        require_quantized(weights)
        require(x.dtype.itemsize == 1 or not weights.zero_point, "the weights must have a zero point of 0")


def is_dynamic_range(x: Tensor, weights: Tensor) -> bool:
    """Whether a float input is multiplied by integer weights, and so is quantised on each run."""
    return x.dtype == "float32" and weights.dtype != "float32"
