"""Imports ONNX models as graphs of our ops. It needs the extra `onnx`."""

from .model import load

__all__ = ["load"]
