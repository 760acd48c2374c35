"""Releases the model file's pages once its weights have been hashed or packed, since they are not read again."""

from __future__ import annotations

import ctypes

import numpy as np

from ...backend.system import release_file_pages
from ...native import memory_at
from . import abi
from .context import HostSubgraph

_LEAST_BYTES = 4 << 20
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
    """Drop the mapped model file from resident memory, if its constants are large enough to matter."""
    context = subgraph.context
    first = ctypes.cast(context.tensors, ctypes.c_void_p).value or 0
    tensors = np.frombuffer(memory_at(first, context.tensors_size * _TENSOR.itemsize) if first else b"", _TENSOR)
    constants = tensors[tensors["allocation_type"] == abi.READ_ONLY]
    if constants["bytes"].sum() >= _LEAST_BYTES:
        release_file_pages(int(constants["data"][constants["bytes"].argmax()]))
