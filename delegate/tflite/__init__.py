"""The delegate that a stock TFLite interpreter calls through its C ABI."""

from .delegate import Delegate
from .library import library_path
from .report import NodeReport

__all__ = ["Delegate", "NodeReport", "library_path"]
