"""Tells one state of our own code from another, for cache keys. A version number would miss edits between releases."""

from __future__ import annotations

import functools
import os
import sys
from types import ModuleType

import xxhash

_NO_BEARING_ON_COMPILED_CODE = {"__pycache__", "cli", "onnx", "testing", "tools"}


@functools.cache
def source_hash(package: str) -> str:
    """Of the source files of a package that has been imported. It is the same wherever they are installed."""
    digest = xxhash.xxh3_128()
    module = __import__(package, fromlist=["__path__"])  # in `sys.modules`, the name may be that of a program's module
    for path in _source_files(module.__path__[0]) or [_archive_of(module)]:
        with open(path, "rb", buffering=0) as file:
            digest.update(file.read())
    return digest.hexdigest()


def _source_files(root: str) -> list[str]:
    paths: list[str] = []
    for folder, inner, names in os.walk(root):
        inner[:] = sorted(set(inner) - _NO_BEARING_ON_COMPILED_CODE)
        paths += (os.path.join(folder, name) for name in sorted(names) if name.endswith((".py", ".pyc", ".cl")))
    return paths


def _archive_of(package: ModuleType) -> str:
    """For a package that has no files of its own: the zip file that holds it, or else the frozen program."""
    return getattr(package.__loader__, "archive", sys.executable)
