"""Convolution and matrix multiplication: a tile of pixels by output channels is summed in registers."""

from .constants import PackedLayout
from .factoring import ScaledRows, factored, factoring_pays, write_scaled_rows
from .layout import Product
from .loops import write_product

__all__ = ["PackedLayout", "Product", "ScaledRows", "factored", "factoring_pays", "write_product", "write_scaled_rows"]
