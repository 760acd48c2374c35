"""Convolution and matrix multiplication: a tile of pixels by output channels is summed in registers."""

from .constants import PackedLayout
from .layout import Product
from .loops import write_product

__all__ = ["PackedLayout", "Product", "write_product"]
