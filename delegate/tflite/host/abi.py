"""A ctypes mirror of the parts of TFLite's `common.h` that a delegate needs. The layouts hold from 2.14 on.

Everything that we call is a function pointer in the context, because TFLite exports no symbols to link to.
"""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from ctypes import CFUNCTYPE, POINTER, Structure, c_bool, c_char_p, c_float, c_int, c_int64, c_size_t, c_void_p
from typing import TYPE_CHECKING

import numpy as np

from ...native import memory_at

if TYPE_CHECKING:
    from ...graph import Array

OK, ERROR = 0, 1
READ_ONLY, DYNAMIC, KNOWN_WHEN_PREPARED = 1, 4, 5  # TfLiteAllocationType
AFFINE_QUANTIZATION, BLOCKWISE_QUANTIZATION, SHAPED_BLOCKS_QUANTIZATION = 1, 2, 4
CUSTOM_OP, IF_OP, WHILE_OP, CALL_ONCE_OP, VAR_HANDLE_OP, COMPOSITE_OP = 32, 118, 119, 129, 142, 206
BUCKETIZE_OP, GENERATOR_OP = 147, 204
SEQUENCE_RNN_OPS = 35, 46
RESOURCE, INT2, UINT4 = 14, 20, 21
ALLOW_DYNAMIC_TENSORS = 1

ELEMENT_TYPES = {
    1: "float32",
    2: "int32",
    3: "uint8",
    4: "int64",
    6: "bool",
    7: "int16",
    8: "complex64",
    9: "int8",
    10: "float16",
    11: "float64",
    12: "complex128",
    13: "uint64",
    16: "uint32",
    17: "uint16",
    18: "int4",
    19: "bfloat16",
    20: "int2",
    22: "float8_e4m3fn",
    23: "float8_e5m2",
}
OTHER_TYPES = {5: "string", 14: "resource", 15: "variant", 21: "uint4"}


class AffineQuantization(Structure):
    """TfLiteAffineQuantization."""

    _fields_ = (("scale", c_void_p), ("zero_point", c_void_p), ("quantized_dimension", c_int))


class BlockwiseQuantization(Structure):
    """TfLiteBlockwiseQuantization. `scale` and `zero_point` are tensor indices."""

    _fields_ = (("scale", c_int), ("zero_point", c_int), ("blocksize", c_int), ("quantized_dimension", c_int))


class ShapedBlocksQuantization(Structure):
    """TFLite's struct for a blockwise quantisation that has a `block_shape`."""

    _fields_ = (("common", BlockwiseQuantization), ("block_shape", c_void_p))


class Quantization(Structure):
    """TfLiteQuantization. `type` says which struct `params` points to."""

    _fields_ = (("type", c_int), ("params", POINTER(AffineQuantization)))

    @property
    def blockwise(self) -> BlockwiseQuantization | None:
        """The parameters, if the quantisation is blockwise."""
        if self.type != BLOCKWISE_QUANTIZATION:
            return None
        return ctypes.cast(self.params, POINTER(BlockwiseQuantization)).contents

    @property
    def shaped_blocks(self) -> ShapedBlocksQuantization | None:
        """The parameters, if the quantisation has a `block_shape`."""
        if self.type != SHAPED_BLOCKS_QUANTIZATION:
            return None
        return ctypes.cast(self.params, POINTER(ShapedBlocksQuantization)).contents


class SparseLevel(Structure):
    """TfLiteDimensionMetadata."""

    _fields_ = (("format", c_int), ("extent", c_int), ("segments", c_void_p), ("indices", c_void_p))


class Sparsity(Structure):
    """TfLiteSparsity."""

    _fields_ = (("order", c_void_p), ("block_axes", c_void_p), ("levels", POINTER(SparseLevel)), ("count", c_int))


class Tensor(Structure):
    """TfLiteTensor."""

    _fields_ = (
        ("type", c_int),
        ("data", c_void_p),
        ("dims", c_void_p),
        ("scale", c_float),
        ("zero_point", c_int),
        ("allocation_type", c_int),
        ("bytes", c_size_t),
        ("allocation", c_void_p),
        ("name", c_char_p),
        ("delegate", c_void_p),
        ("buffer_handle", c_int),
        ("data_is_stale", c_bool),
        ("is_variable", c_bool),
        ("quantization", Quantization),
        ("sparsity", c_void_p),
        ("dims_signature", c_void_p),
    )


class Node(Structure):
    """The leading fields of TfLiteNode."""

    _fields_ = (
        ("inputs", c_void_p),
        ("outputs", c_void_p),
        ("intermediates", c_void_p),
        ("temporaries", c_void_p),
        ("user_data", c_void_p),
        ("builtin_data", c_void_p),
        ("custom_initial_data", c_void_p),
        ("custom_initial_data_size", c_int),
    )


class Registration(Structure):
    """The leading fields of TfLiteRegistration."""

    _fields_ = (("functions", c_void_p * 5), ("builtin_code", c_int), ("custom_name", c_char_p), ("version", c_int))


class Delegate(Structure):
    """TfLiteDelegate."""

    _fields_ = (
        ("data", c_void_p),
        ("prepare", c_void_p),
        ("for_buffer_handles", c_void_p * 3),
        ("flags", c_int64),
        ("spare", c_void_p * 9),
    )


class DelegateParams(Structure):
    """TfLiteDelegateParams."""

    _fields_ = (
        ("delegate", c_void_p),
        ("nodes_to_replace", c_void_p),
        ("input_tensors", c_void_p),
        ("output_tensors", c_void_p),
    )


GetNode = CFUNCTYPE(c_int, c_void_p, c_int, POINTER(POINTER(Node)), POINTER(POINTER(Registration)))
AcquireContext = CFUNCTYPE(c_int, c_void_p, c_int, POINTER(c_void_p))


class Context(Structure):
    """TfLiteContext. The fields that Python does not use are grouped into arrays of pointers."""

    _fields_ = (
        ("tensors_size", c_size_t),
        ("GetExecutionPlan", CFUNCTYPE(c_int, c_void_p, POINTER(c_void_p))),
        ("tensors", POINTER(Tensor)),  # moves whenever a kernel adds tensors
        ("impl", c_void_p),
        ("for_kernels_and_delegates", c_void_p * 5),
        ("recommended_num_threads", c_int),
        ("GetExternalContext", c_void_p),
        ("SetExternalContext", c_void_p),
        ("allow_fp32_relax_to_fp16", c_bool),
        ("further_functions", c_void_p * 11),
        ("ReleaseSubgraphContext", CFUNCTYPE(c_int, c_void_p, c_int)),
    )


def read_ints(address: int | None) -> tuple[int, ...]:
    """Read a TfLiteIntArray, which is a length followed by the elements. A null pointer reads as empty."""
    return tuple((c_int * c_int.from_address(address).value).from_address(address + 4)) if address else ()


def read_floats(address: int | None) -> tuple[float, ...]:
    """Read a TfLiteFloatArray. A null pointer reads as empty."""
    return tuple((c_float * c_int.from_address(address).value).from_address(address + 4)) if address else ()


def int_array(values: Sequence[int]) -> ctypes.Array[c_int]:
    """Build a TfLiteIntArray."""
    return (c_int * (len(values) + 1))(len(values), *values)


def read_bytes(tensor: Tensor) -> Array:
    """The tensor's own memory, not a copy."""
    if not tensor.bytes or not tensor.data:
        return np.empty(0, np.uint8)
    return np.frombuffer(memory_at(tensor.data, tensor.bytes), np.uint8)
