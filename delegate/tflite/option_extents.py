"""How much of each builtin's option struct the importers read, and so a fingerprint must cover.

The host does not tell a struct's size. `Source.options` refuses a layout that is longer than its entry here.
"""

from __future__ import annotations

from typing import NamedTuple


class Extent(NamedTuple):
    code: int
    """The builtin's, in the schema."""
    nbytes: int
    """What TFLite 2.14 has of it, without the padding at its end, which may hold anything."""
    growth: int = 0
    grown_in_version: int = 0
    """Only an op of this version or a later one proves that the host's struct has `growth` bytes more."""


OPTION_EXTENTS = {
    "ADD": Extent(0, 5),
    "ARG_MAX": Extent(56, 4),
    "ARG_MIN": Extent(79, 4),
    "AVERAGE_POOL_2D": Extent(1, 24),
    "BATCH_MATMUL": Extent(126, 3),
    "BIDIRECTIONAL_SEQUENCE_LSTM": Extent(52, 15),
    "BIDIRECTIONAL_SEQUENCE_RNN": Extent(46, 10),
    "BUCKETIZE": Extent(147, 4),  # the count of boundaries; the fingerprint follows the pointer to them
    "CALL_ONCE": Extent(129, 4),
    "CONCATENATION": Extent(2, 8),
    "CONV_2D": Extent(3, 24),
    "CONV_3D": Extent(132, 32),
    "CONV_3D_TRANSPOSE": Extent(141, 32),
    "CUMSUM": Extent(128, 2),
    "DEPTHWISE_CONV_2D": Extent(4, 28),
    "DEPTH_TO_SPACE": Extent(5, 4),
    "DIV": Extent(42, 4),
    "EMBEDDING_LOOKUP_SPARSE": Extent(33, 4),
    "FAKE_QUANT": Extent(80, 13),
    "FULLY_CONNECTED": Extent(9, 10),
    "GATHER": Extent(36, 8),
    "GELU": Extent(150, 1),
    "IF": Extent(118, 8),
    "L2_NORMALIZATION": Extent(11, 4),
    "L2_POOL_2D": Extent(12, 24),
    "LEAKY_RELU": Extent(98, 4),
    "LOCAL_RESPONSE_NORMALIZATION": Extent(13, 16),
    "LSTM": Extent(16, 17),
    "MAX_POOL_2D": Extent(17, 24),
    "MEAN": Extent(40, 1),
    "MIRROR_PAD": Extent(100, 4),
    "MUL": Extent(18, 4),
    "ONE_HOT": Extent(85, 4),
    "PACK": Extent(83, 8),
    "REDUCE_ALL": Extent(140, 1),
    "REDUCE_ANY": Extent(91, 1),
    "REDUCE_MAX": Extent(82, 1),
    "REDUCE_MIN": Extent(89, 1),
    "REDUCE_PROD": Extent(81, 1),
    "REDUCE_WINDOW": Extent(205, 4),
    "RESHAPE": Extent(22, 36),
    "RESIZE_BILINEAR": Extent(23, 2),
    "RESIZE_NEAREST_NEIGHBOR": Extent(97, 2),
    "REVERSE_SEQUENCE": Extent(112, 8),
    "RNN": Extent(24, 5),
    "SHAPE": Extent(77, 4),
    "SOFTMAX": Extent(25, 4),
    "SPACE_TO_DEPTH": Extent(26, 4),
    "SQUEEZE": Extent(43, 36),
    "STABLEHLO_COMPOSITE": Extent(206, 0),  # its struct begins with a pointer, so the fingerprint reads it by itself
    "STABLEHLO_GATHER": Extent(201, 292),
    "STABLEHLO_PAD": Extent(195, 192),
    "STABLEHLO_REDUCE_WINDOW": Extent(198, 388),
    "STABLEHLO_RNG_BIT_GENERATOR": Extent(204, 4),
    "STABLEHLO_SCATTER": Extent(190, 240),
    "STRIDED_SLICE": Extent(45, 21),
    "SUB": Extent(41, 5),
    "SUM": Extent(74, 1),
    "SVDF": Extent(27, 9),
    "TRANSPOSE_CONV": Extent(67, 16, growth=4, grown_in_version=5),
    "UNIDIRECTIONAL_SEQUENCE_LSTM": Extent(44, 14),
    "UNIDIRECTIONAL_SEQUENCE_RNN": Extent(35, 9),
    "UNIQUE": Extent(103, 4),
    "UNPACK": Extent(88, 8),
    "WHILE": Extent(119, 8),
}
_BY_CODE = {extent.code: extent for extent in OPTION_EXTENTS.values()}


def _as_bytes(extent: Extent) -> bytes:
    """What does not fit the first byte counts as growth, which every version has if none is named."""
    excess = max(extent.nbytes - 255, 0)
    return bytes((extent.nbytes - excess, extent.growth + excess, extent.grown_in_version))


EXTENT_TABLE = b"".join(_as_bytes(_BY_CODE.get(code, Extent(code, 0))) for code in range(max(_BY_CODE) + 1))
"""For the C library: the last three fields, for each code."""


def option_bytes(code: int, version: int) -> int:
    extent = _BY_CODE.get(code, Extent(code, 0))
    return extent.nbytes + extent.growth * (version >= extent.grown_in_version)
