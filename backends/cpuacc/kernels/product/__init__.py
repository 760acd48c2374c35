"""Convolution and matrix multiplication: a tile of pixels by output channels is summed in registers."""

from .constants import PackedLayout
from .digits import DigitRows, in_digits, write_digit_rows
from .factoring import ScaledRows, factored, factoring_pays, write_scaled_rows
from .layout import ExactlyFactored, Product
from .loops import write_product
from .rounding import RoundedRows, rounded, write_rounded_rows

__all__ = [
    "DigitRows",
    "ExactlyFactored",
    "PackedLayout",
    "Product",
    "RoundedRows",
    "ScaledRows",
    "factored",
    "factoring_pays",
    "in_digits",
    "rounded",
    "write_digit_rows",
    "write_product",
    "write_rounded_rows",
    "write_scaled_rows",
]
