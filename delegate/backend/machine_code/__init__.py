"""From LLVM text to machine code that is plain data, and from that data to addresses that can be called."""

from ...native import host_architecture
from .cpu import Machine
from .image import Image, MappedCode
from .objects import ImageBuilder, compile_image

__all__ = ["Image", "ImageBuilder", "Machine", "MappedCode", "compile_image", "host_architecture"]
