"""Writes a product by blockwise weights as a Product."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from delegate.bit_packing import unpack
from delegate.lowering import BlockwiseMatMul, View

from ..codegen.instructions import Dot
from ..kernels.product import Product
from .contractions import in_parts
from .recasting import recast


@dataclass(frozen=True, eq=False, kw_only=True)
class PackedProduct(BlockwiseMatMul):
    """Its input is of the dot's type, with dense rows."""

    dot: Dot
    streamed: bool

    def unpacked(self) -> Product:
        """It takes several times the memory, and so is made only when its kernel is written."""
        weights = View.constant(unpack(self.weights.array(), self.bits), np.int8).transpose([1, 0])
        scales = self.scales.transpose([1, 0])
        weights = weights.insert_axis(0, self.output.shape[0])
        product = recast(self, Product, weights=weights, scales=scales, is_matrix=True)
        return in_parts(product, blocks=scales.shape[0])
