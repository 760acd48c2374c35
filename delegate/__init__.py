"""A TFLite delegate, and a graph API, over pluggable backends."""

import importlib
from typing import TYPE_CHECKING

from .errors import (
    BackendError,
    BackendUnavailableError,
    BackendWarning,
    DelegateError,
    ExecutionError,
    GraphError,
    InputError,
    OptionError,
    UnsupportedError,
)

if TYPE_CHECKING:
    from .backend import Options, available_backends, register_backend
    from .graph import Graph, Node, Quantization, Tensor, TensorType, ops
    from .injection import install
    from .native import include_path
    from .runtime.network import Network, load
    from .tflite import Delegate, NodeReport, compiled_model, library_path
else:
    # These names are imported on first use, so that a program loads only the modules that it needs.
    _NAMES_BY_MODULE = {
        ".backend": ("Options", "available_backends", "register_backend"),
        ".graph": ("Graph", "Node", "Quantization", "Tensor", "TensorType", "ops"),
        ".injection": ("install",),
        ".native": ("include_path",),
        ".runtime.network": ("Network", "load"),
        ".tflite": ("Delegate", "NodeReport", "compiled_model", "library_path"),
    }

    def __getattr__(name: str) -> object:
        for module, names in _NAMES_BY_MODULE.items():
            if name in names:
                globals()[name] = getattr(importlib.import_module(module, __name__), name)
                return globals()[name]
        if name in ("backend", "graph"):
            return importlib.import_module(f".{name}", __name__)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return list({*globals(), *__all__})


__all__ = [
    "BackendError",
    "BackendUnavailableError",
    "BackendWarning",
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
    "compiled_model",
    "include_path",
    "install",
    "library_path",
    "load",
    "ops",
    "register_backend",
]
