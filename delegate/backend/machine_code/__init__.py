"""Compiles LLVM text to machine code that can be stored as plain data, and loads that data so that it can be called."""

from ...native import host_architecture
from .cpu import Machine
from .image import Image, MappedCode
from .objects import ImageBuilder, compile_image

__all__ = ["Image", "ImageBuilder", "Machine", "MappedCode", "compile_image", "host_architecture"]
