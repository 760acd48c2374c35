"""The delegate that a stock TFLite interpreter calls through its C ABI."""

from ..native import library_path
from .accelerator import compiled_model
from .delegate import Delegate
from .report import NodeReport

__all__ = ["Delegate", "NodeReport", "compiled_model", "library_path"]
