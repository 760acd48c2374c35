"""A TFLite delegate, and a graph API, over pluggable backends."""

from .backend import Options, available_backends, register_backend
from .errors import (
    BackendUnavailableError,
    DelegateError,
    ExecutionError,
    GraphError,
    InputError,
    OptionError,
    UnsupportedError,
)
from .graph import Graph, Node, Quantization, Tensor, TensorType, ops
from .runtime import Network, load
from .tflite import Delegate, NodeReport, library_path

__all__ = [
    "BackendUnavailableError",
    "Delegate",
    "DelegateError",
    "ExecutionError",
    "Graph",
    "GraphError",
    "InputError",
    "Network",
    "Node",
    "NodeReport",
    "OptionError",
    "Options",
    "Quantization",
    "Tensor",
    "TensorType",
    "UnsupportedError",
    "available_backends",
    "library_path",
    "load",
    "ops",
    "register_backend",
]
