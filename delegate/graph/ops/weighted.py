"""The type rule of every op that multiplies by weights and adds a bias."""

from ..op import require, require_dtype, require_quantized
from ..types import Tensor

# For each input type: the types that weights and bias may have.
_SCHEMES = {
    "float32": (("float32",), ("float32",)),
    "uint8": (("uint8",), ("int32",)),
    "int8": (("int8",), ("int32",)),
}


def require_weighted(x: Tensor, weights: Tensor, bias: Tensor | None, channel_axis: int) -> None:
    """`channel_axis` is the weights' axis of output channels."""
    require_dtype(x, *_SCHEMES)
    weight_types, bias_types = _SCHEMES[x.dtype.name]
    require_dtype(weights, *weight_types)
    if bias is not None:
        require_dtype(bias, *bias_types)
        require(bias.size == weights.shape[channel_axis], "the bias must have one value per output channel")
    if x.dtype.kind != "f":
        require_quantized(x)
    if weights.dtype == "uint8":
        require_quantized(weights)
    elif weights.dtype.kind != "f":
        quantization = weights.quantization
        require(quantization and not any(quantization.zero_points), "signed weights must be quantised symmetrically")
        if quantization and quantization.per_channel:
            require(quantization.axis == channel_axis, "per-channel scales must run along the output channels")
