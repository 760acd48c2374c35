"""Tells one state of our own code from another, for cache keys. A version number would miss edits between releases."""

from __future__ import annotations

import functools
import os
import sys

import xxhash

_NO_BEARING_ON_COMPILED_CODE = {"__pycache__", "cli", "onnx", "testing", "tools"}


@functools.cache
def source_hash(package: str) -> str:
    """Of the source files of a package that has been imported. It is the same wherever they are installed."""
    digest = xxhash.xxh3_128()
    for folder, inner, names in os.walk(sys.modules[package].__path__[0]):
        inner[:] = sorted(set(inner) - _NO_BEARING_ON_COMPILED_CODE)
        for name in sorted(names):
            if name.endswith((".py", ".pyc", ".cl")):  # a frozen program has only the bytecode
                with open(os.path.join(folder, name), "rb", buffering=0) as file:
                    digest.update(file.read())
    return digest.hexdigest()
