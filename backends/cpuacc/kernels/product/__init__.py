"""Convolution and matrix multiplication: a tile of pixels by output channels is summed in registers."""

from .constants import PackedLayout
from .factoring import ScaledRows, factored, factoring_pays, write_scaled_rows
from .layout import Product
from .loops import write_product
from .rounding import RoundedRows, rounded, write_rounded_rows

__all__ = [
    "PackedLayout",
    "Product",
    "RoundedRows",
    "ScaledRows",
    "factored",
    "factoring_pays",
    "rounded",
    "write_product",
    "write_rounded_rows",
    "write_scaled_rows",
]
