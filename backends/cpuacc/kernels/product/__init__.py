"""Convolution and matrix multiplication: a tile of pixels by output channels is summed in registers."""

from .layout import Layout, Product
from .loops import write_product

__all__ = ["Layout", "Product", "write_product"]
