"""The delegate that a stock TFLite interpreter calls through its C ABI."""

from ..native import library_path
from .claim.record import NodeReport
from .run.accelerator import compiled_model
from .run.delegate import Delegate

__all__ = ["Delegate", "NodeReport", "compiled_model", "library_path"]
