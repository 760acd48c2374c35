"""A TFLite delegate, and a graph API, over pluggable backends."""

import importlib
from typing import TYPE_CHECKING

from .errors import (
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
    from .runtime import Network, load
    from .tflite import Delegate, NodeReport, library_path
else:
    # These names are imported on first use, so that `delegate --help` does not wait for NumPy.
    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        layers = (importlib.import_module(f".{layer}", __name__) for layer in ("graph", "backend", "runtime", "tflite"))
        globals()[name] = next(getattr(layer, name) for layer in layers if name in layer.__all__)
        return globals()[name]

    def __dir__() -> list[str]:
        return list({*globals(), *__all__})


__all__ = [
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
    "library_path",
    "load",
    "ops",
    "register_backend",
]
