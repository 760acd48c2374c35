"""Lets go of the model file's pages once we have hashed or packed its weights, which are then not read again."""

from __future__ import annotations

import ctypes
import mmap
import re
from pathlib import Path

import numpy as np

from ...native import memory_at
from . import abi
from .context import HostSubgraph

_LEAST_BYTES = 4 << 20
_SHARED_MAPPING = re.compile(rb"^(\w+)-(\w+) r--s ", re.MULTILINE)
_FIELDS = {"data": "u8", "bytes": "u8", "allocation_type": "i4"}
_TENSOR = np.dtype(
    {
        "names": list(_FIELDS),
        "formats": list(_FIELDS.values()),
        "offsets": [getattr(abi.Tensor, name).offset for name in _FIELDS],
        "itemsize": ctypes.sizeof(abi.Tensor),
    }
)


def release_model_pages(subgraph: HostSubgraph) -> None:
    """Only a shared mapping of a file is touched. That loses nothing: whoever reads a page gets it back."""
    context, maps = subgraph.context, Path("/proc/self/maps")
    first = ctypes.cast(context.tensors, ctypes.c_void_p).value or 0
    tensors = np.frombuffer(memory_at(first, context.tensors_size * _TENSOR.itemsize) if first else b"", _TENSOR)
    constants = tensors[tensors["allocation_type"] == abi.READ_ONLY]
    if constants["bytes"].sum() < _LEAST_BYTES or not maps.exists():
        return
    address = int(constants["data"][constants["bytes"].argmax()])
    for mapping in _SHARED_MAPPING.finditer(maps.read_bytes()):
        start, end = (int(edge, 16) for edge in mapping.groups())
        if start <= address < end:
            ctypes.CDLL(None).madvise(ctypes.c_void_p(start), ctypes.c_size_t(end - start), mmap.MADV_DONTNEED)
