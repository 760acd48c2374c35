"""Tensors, ops and graphs: what to compute, independent of any backend."""

from . import ops
from .graph import Graph, Node
from .op import Op
from .types import Array, DType, Quantization, Shape, Tensor, TensorType

__all__ = ["Array", "DType", "Graph", "Node", "Op", "Quantization", "Shape", "Tensor", "TensorType", "ops"]
