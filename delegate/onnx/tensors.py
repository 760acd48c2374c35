"""ONNX's element types and constants."""

from __future__ import annotations

import ml_dtypes  # noqa: F401  (teaches NumPy the names below)
import numpy as np
import onnx

from ..errors import InputError, UnsupportedError
from ..graph import Array, DType

_ELEMENT_TYPES = {
    "BOOL": "bool",
    **{f"{kind}{bits}".upper(): f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)},
    "FLOAT": "float32",
    "DOUBLE": "float64",
    "FLOAT16": "float16",
    "BFLOAT16": "bfloat16",
    "FLOAT8E4M3FN": "float8_e4m3fn",
    "FLOAT8E4M3FNUZ": "float8_e4m3fnuz",
    "FLOAT8E5M2": "float8_e5m2",
    "FLOAT8E5M2FNUZ": "float8_e5m2fnuz",
}
WIDENED_TYPES: dict[int, str] = {onnx.TensorProto.INT4: "int8", onnx.TensorProto.UINT4: "uint8"}
"""An initialiser of such a type is read as bytes, for the ops that only dequantise it."""


def element_type(code: int) -> DType:
    """The dtype for an ONNX type code. Raises UnsupportedError if there is none."""
    name = onnx.TensorProto.DataType.Name(code) if code in onnx.TensorProto.DataType.values() else str(code)
    if name not in _ELEMENT_TYPES:
        raise UnsupportedError(f"the type {name} is not supported")
    return np.dtype(_ELEMENT_TYPES[name])


def type_code(dtype: DType) -> int:
    """The ONNX type code for a dtype."""
    (name,) = (name for name, own in _ELEMENT_TYPES.items() if own == dtype.name)
    return int(onnx.TensorProto.DataType.Value(name))


def read_tensor(tensor: onnx.TensorProto, widen: bool = False) -> Array:
    """A tensor's values, as a read-only array. With `widen`, 4-bit integers become bytes."""
    wider = WIDENED_TYPES.get(tensor.data_type) if widen else None
    dtype = wider or element_type(tensor.data_type)
    if onnx.external_data_helper.uses_external_data(tensor):
        raise InputError("its data is in another file; load the model by its path")
    array = onnx.numpy_helper.to_array(tensor)
    array = array.astype(wider) if wider else array.view(dtype)
    array.flags.writeable = False
    return array
