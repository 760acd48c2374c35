"""Hashes our own source code for cache keys. A version number would miss edits between releases."""

from __future__ import annotations

import functools
import os
import sys
from types import ModuleType

import xxhash

_NO_BEARING_ON_COMPILED_CODE = {"__pycache__", "cli", "onnx", "testing", "tools"}


@functools.cache
def source_hash(package: str) -> str:
    """A hash of a package's source files, independent of where they are installed."""
    digest = xxhash.xxh3_128()
    module = __import__(package, fromlist=["__path__"])  # `sys.modules` may hold a user's module under this name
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
    """The file to hash for a package without source files: its zip archive, or else the frozen executable."""
    return getattr(package.__loader__, "archive", sys.executable)
