"""Tensors, ops and graphs: what to compute, independent of any backend."""

import importlib
from typing import TYPE_CHECKING

from .graph import Graph, Node
from .op import Op
from .types import Array, DType, Quantization, Shape, Tensor, TensorType

if TYPE_CHECKING:
    from . import ops
else:

    def __getattr__(name: str) -> object:
        """Import `ops` on first use, because that takes longer than a whole warm start."""
        if name == "ops":
            return importlib.import_module(".ops", __name__)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


__all__ = ["Array", "DType", "Graph", "Node", "Op", "Quantization", "Shape", "Tensor", "TensorType", "ops"]
