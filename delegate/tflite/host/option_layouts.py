"""Mirrors of the structs in which TFLite holds the options of builtin ops, up to the last field that we read.

TFLite does not report a struct's size, so a subgraph's hash covers the bytes in these layouts; see `EXTENT_TABLE`. A
layout that is longer than TFLite 2.14's struct sets `added_later` to the first new field and the first op version that
guarantees that the field exists.
"""

from __future__ import annotations

from collections.abc import Callable
from ctypes import POINTER, Structure, _Pointer, c_bool, c_float, c_int, c_int64, c_void_p
from typing import TypeVar

from .op_codes import CODES

LayoutT = TypeVar("LayoutT", bound=type[Structure])
PerAxis = c_int64 * 8
"""How the STABLEHLO ops hold one number for each axis."""

LAYOUTS: dict[int, type[Structure]] = {}
"""The layout of each op's options, by op code."""


def _options_of(*names: str) -> Callable[[LayoutT], LayoutT]:
    def register(layout: LayoutT) -> LayoutT:
        LAYOUTS.update({CODES[name]: layout for name in names})
        return layout

    return register


@_options_of("ADD", "SUB")
class AdditiveOptions(Structure):
    _fields_ = (("activation", c_int), ("power_of_two_scales", c_bool))


@_options_of("ARG_MAX", "ARG_MIN")
class ArgOptions(Structure):
    _fields_ = (("output_type", c_int),)


@_options_of("MUL", "DIV")
class ArithmeticOptions(Structure):
    _fields_ = (("activation", c_int),)


@_options_of("BATCH_MATMUL")
class BatchMatMulOptions(Structure):
    _fields_ = (("adj_x", c_bool), ("adj_y", c_bool), ("asymmetric_quantize_inputs", c_bool))


@_options_of("BIDIRECTIONAL_SEQUENCE_LSTM")
class BidirectionalLstmOptions(Structure):
    _fields_ = (
        ("activation", c_int),
        ("cell_clip", c_float),
        ("proj_clip", c_float),
        ("merge_outputs", c_bool),
        ("time_major", c_bool),
        ("asymmetric_quantize_inputs", c_bool),
    )


@_options_of("BIDIRECTIONAL_SEQUENCE_RNN")
class BidirectionalRnnOptions(Structure):
    _fields_ = (
        ("time_major", c_bool),
        ("activation", c_int),
        ("merge_outputs", c_bool),
        ("asymmetric_quantize_inputs", c_bool),
    )


@_options_of("DEPTH_TO_SPACE", "SPACE_TO_DEPTH")
class BlockOptions(Structure):
    _fields_ = (("size", c_int),)


@_options_of("BUCKETIZE")
class BucketizeOptions(Structure):
    _fields_ = (("count", c_int), ("boundaries", POINTER(c_float)))


@_options_of("CALL_ONCE")
class CallOnceOptions(Structure):
    _fields_ = (("subgraphs", c_int * 1),)


@_options_of("STABLEHLO_COMPOSITE")
class CompositeOptions(Structure):
    """`name` points into the model's flatbuffer."""

    _fields_ = (("name", c_void_p), ("subgraph_index", c_int))


@_options_of("CONCATENATION")
class ConcatenationOptions(Structure):
    _fields_ = (("axis", c_int), ("activation", c_int))


@_options_of("IF", "WHILE")
class ControlOptions(Structure):
    """The two branches, or the condition and the body."""

    _fields_ = (("subgraphs", c_int * 2),)


@_options_of("CONV_2D")
class ConvOptions(Structure):
    _fields_ = (
        ("padding", c_int),
        ("stride_width", c_int),
        ("stride_height", c_int),
        ("activation", c_int),
        ("dilation_width", c_int),
        ("dilation_height", c_int),
    )


@_options_of("CUMSUM")
class CumsumOptions(Structure):
    _fields_ = (("exclusive", c_bool), ("reverse", c_bool))


@_options_of("DEPTHWISE_CONV_2D")
class DepthwiseOptions(Structure):
    _fields_ = (
        ("padding", c_int),
        ("stride_width", c_int),
        ("stride_height", c_int),
        ("depth_multiplier", c_int),  # the kernel takes it from the shapes instead
        ("activation", c_int),
        ("dilation_width", c_int),
        ("dilation_height", c_int),
    )


@_options_of("FAKE_QUANT")
class FakeQuantOptions(Structure):
    _fields_ = (("low", c_float), ("high", c_float), ("bits", c_int), ("narrow_range", c_bool))


@_options_of("FULLY_CONNECTED")
class FullyConnectedOptions(Structure):
    added_later = "bias_type", 15
    _fields_ = (
        ("activation", c_int),
        ("weights_format", c_int),
        ("keep_num_dims", c_bool),
        ("asymmetric_quantize_inputs", c_bool),
        ("bias_type", c_int),  # unused: the bias tensor has the same type
        ("quant_spec", c_void_p),
        ("quant_spec_size", c_int),
    )


@_options_of("GATHER")
class GatherOptions(Structure):
    _fields_ = (("axis", c_int), ("batch_dims", c_int))


@_options_of("GELU")
class GeluOptions(Structure):
    _fields_ = (("approximate", c_bool),)


@_options_of("STABLEHLO_RNG_BIT_GENERATOR")
class GeneratorOptions(Structure):
    _fields_ = (("algorithm", c_int),)


@_options_of("L2_NORMALIZATION")
class L2NormOptions(Structure):
    _fields_ = (("activation", c_int),)


@_options_of("LEAKY_RELU")
class LeakyReluOptions(Structure):
    _fields_ = (("alpha", c_float),)


@_options_of("LOCAL_RESPONSE_NORMALIZATION")
class LocalResponseOptions(Structure):
    _fields_ = (("radius", c_int), ("bias", c_float), ("alpha", c_float), ("beta", c_float))


@_options_of("LSTM")
class LstmOptions(Structure):
    _fields_ = (
        ("activation", c_int),
        ("cell_clip", c_float),
        ("proj_clip", c_float),
        ("kernel_type", c_int),
        ("asymmetric_quantize_inputs", c_bool),
    )


@_options_of("MIRROR_PAD")
class MirrorPadOptions(Structure):
    _fields_ = (("mode", c_int),)


@_options_of("ONE_HOT")
class OneHotOptions(Structure):
    _fields_ = (("axis", c_int),)


@_options_of("PACK")
class PackOptions(Structure):
    _fields_ = (("count", c_int), ("axis", c_int))


@_options_of("AVERAGE_POOL_2D", "L2_POOL_2D", "MAX_POOL_2D")
class PoolOptions(Structure):
    _fields_ = (
        ("padding", c_int),
        ("stride_width", c_int),
        ("stride_height", c_int),
        ("filter_width", c_int),
        ("filter_height", c_int),
        ("activation", c_int),
    )


@_options_of("REDUCE_WINDOW")
class ReduceWindowOptions(Structure):
    _fields_ = (("function", c_int),)


@_options_of("MEAN", "SUM", "REDUCE_PROD", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_ANY", "REDUCE_ALL")
class ReducerOptions(Structure):
    _fields_ = (("keep_dims", c_bool),)


@_options_of("RESHAPE")
class ReshapeOptions(Structure):
    _fields_ = (("shape", c_int * 8), ("rank", c_int))


@_options_of("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")
class ResizeOptions(Structure):
    _fields_ = (("align_corners", c_bool), ("half_pixel_centers", c_bool))


@_options_of("REVERSE_SEQUENCE")
class ReverseSequenceOptions(Structure):
    _fields_ = (("axis", c_int), ("batch_axis", c_int))


@_options_of("RNN")
class RnnOptions(Structure):
    _fields_ = (("activation", c_int), ("asymmetric_quantize_inputs", c_bool))


@_options_of("UNIDIRECTIONAL_SEQUENCE_LSTM")
class SequenceLstmOptions(Structure):
    _fields_ = (
        ("activation", c_int),
        ("cell_clip", c_float),
        ("proj_clip", c_float),
        ("time_major", c_bool),
        ("asymmetric_quantize_inputs", c_bool),
    )


@_options_of("UNIDIRECTIONAL_SEQUENCE_RNN")
class SequenceRnnOptions(Structure):
    _fields_ = (("time_major", c_bool), ("activation", c_int), ("asymmetric_quantize_inputs", c_bool))


@_options_of("SHAPE")
class ShapeOptions(Structure):
    _fields_ = (("output_type", c_int),)


@_options_of("SOFTMAX")
class SoftmaxOptions(Structure):
    _fields_ = (("beta", c_float),)


@_options_of("EMBEDDING_LOOKUP_SPARSE")
class SparseLookupOptions(Structure):
    _fields_ = (("combiner", c_int),)


@_options_of("SQUEEZE")
class SqueezeOptions(Structure):
    _fields_ = (("axes", c_int * 8), ("count", c_int))


@_options_of("STABLEHLO_GATHER")
class StablehloGatherOptions(Structure):
    _fields_ = (
        ("window_axes", PerAxis),
        ("window_count", c_int),
        ("collapsed_axes", PerAxis),
        ("collapsed_count", c_int),
        ("indexed_axes", PerAxis),
        ("indexed_count", c_int),
        ("vector_axis", c_int64),
        ("sizes", PerAxis),
        ("size_count", c_int),
    )


@_options_of("STABLEHLO_PAD")
class StablehloPadOptions(Structure):
    _fields_ = (("before", PerAxis), ("after", PerAxis), ("between", PerAxis))


@_options_of("STABLEHLO_REDUCE_WINDOW")
class StablehloReduceWindowOptions(Structure):
    _fields_ = (
        ("size", PerAxis),
        ("stride", PerAxis),
        ("input_dilation", PerAxis),
        ("dilation", PerAxis),
        ("padding", c_int64 * 16),
        ("body", c_int),
    )


@_options_of("STABLEHLO_SCATTER")
class StablehloScatterOptions(Structure):
    _fields_ = (
        ("are_sorted", c_bool),
        ("window_axes", PerAxis),
        ("window_count", c_int),
        ("inserted_axes", PerAxis),
        ("inserted_count", c_int),
        ("indexed_axes", PerAxis),
        ("indexed_count", c_int),
        ("vector_axis", c_int64),
        ("are_unique", c_bool),
        ("body", c_int),
    )


@_options_of("STRIDED_SLICE")
class StridedSliceOptions(Structure):
    _fields_ = (
        ("begin_mask", c_int),
        ("end_mask", c_int),
        ("ellipsis_mask", c_int),
        ("new_axis_mask", c_int),
        ("shrink_axis_mask", c_int),
        ("end_is_size", c_bool),
    )


@_options_of("SVDF")
class SvdfOptions(Structure):
    _fields_ = (("rank", c_int), ("activation", c_int), ("asymmetric_quantize_inputs", c_bool))


@_options_of("TRANSPOSE_CONV")
class TransposeOptions(Structure):
    added_later = "bias_type", 5
    _fields_ = (
        ("padding", c_int),
        ("stride_width", c_int),
        ("stride_height", c_int),
        ("activation", c_int),
        ("bias_type", c_int),
    )


@_options_of("UNIQUE")
class UniqueOptions(Structure):
    _fields_ = (("index_type", c_int),)


@_options_of("UNPACK")
class UnpackOptions(Structure):
    _fields_ = (("count", c_int), ("axis", c_int))


@_options_of("CONV_3D", "CONV_3D_TRANSPOSE")
class VolumeOptions(Structure):
    _fields_ = (
        ("padding", c_int),
        ("stride_width", c_int),
        ("stride_height", c_int),
        ("stride_depth", c_int),
        ("dilation_width", c_int),
        ("dilation_height", c_int),
        ("dilation_depth", c_int),
        ("activation", c_int),
    )


def _extent(layout: type[Structure]) -> bytes:
    """How many bytes are always hashed, how many more from some version of the op on, and that version.

    Trailing padding is left out, since it may hold anything. So are the first pointer and all later fields, which
    `native/fingerprint.c` hashes itself.
    """
    first_new, version = getattr(layout, "added_later", ("", 0))
    always = end = 0
    for name, kind, *_ in layout._fields_:
        if issubclass(kind, c_void_p | _Pointer):
            break
        version_is_needed = name == first_new or always < end
        end = getattr(layout, name).offset + getattr(layout, name).size
        always = always if version_is_needed else end
    always = min(always, 255)  # to fit a byte; the rest of a long struct counts as added in version 0
    return bytes((always, end - always, version))


EXTENT_TABLE = b"".join(_extent(LAYOUTS[code]) if code in LAYOUTS else bytes(3) for code in range(max(LAYOUTS) + 1))
"""For the C library, and stored in cached networks: the `_extent` of each op's options, by its code."""
