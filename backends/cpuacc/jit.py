"""Parallel functions with the signature of a kernel. Importing Numba is slow, so few modules do."""

from __future__ import annotations

import pickle
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import llvmlite
import numba
from llvmlite import ir
from numba import types
from numba.core import serialize
from numba.core.caching import NullCache
from numba.core.ccallback import CFunc
from numba.core.compiler import CompileResult
from numba.extending import intrinsic

from delegate.backend import DiskCache
from delegate.backend.shield import shielded

_SIGNATURE = types.int32(types.CPointer(types.int64), types.int64, types.int64, types.int64)


class _Cache(NullCache):  # type: ignore[misc]
    """Ours in place of Numba's, which would execute a damaged file, and misses edits to this one."""

    def __init__(self, function: Callable[..., int]) -> None:
        self._sources = "".join(Path(path).read_text("utf-8") for path in (function.__code__.co_filename, __file__))
        self._name = function.__qualname__

    def load_overload(self, _signature: Any, context: Any) -> Any:
        context.refresh()
        stored = DiskCache().get(self._key(context))
        return stored and CompileResult._rebuild(context, *pickle.loads(stored))

    def save_overload(self, _signature: Any, result: Any) -> None:
        if not result.library.has_dynamic_globals:  # addresses of this process
            DiskCache().put(self._key(result.target_context), serialize.dumps(result._reduce()))

    def _key(self, context: Any) -> str:
        versions = numba.__version__, llvmlite.__version__, sys.implementation.cache_tag
        return f"Numba {versions} {context.codegen().magic_tuple()} {self._name} {self._sources}"


@shielded
def compile_function(function: Callable[..., int]) -> Any:
    """The result has an `address`."""
    options = {"parallel": True, "error_model": "numpy"}
    compiled: Any = CFunc(function, (_SIGNATURE.args, _SIGNATURE.return_type), locals={}, options=options)
    compiled._cache = _Cache(function)
    compiled.compile()
    return compiled


@intrinsic  # type: ignore[untyped-decorator]
def call_kernel(_typing: Any, address: Any, arguments: Any, begin: Any, end: Any) -> Any:
    def write(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        word = ir.IntType(64)
        function = builder.inttoptr(values[0], ir.FunctionType(ir.IntType(32), [word] * 4).as_pointer())
        return builder.call(function, [*values[1:], word(0)])

    return types.int32(*[types.int64] * 4), write
