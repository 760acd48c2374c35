"""Numba's parallel region. Importing Numba is slow, so no other module does."""

from __future__ import annotations

import contextlib
import functools
import pickle
import sys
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
from numba.np.ufunc import parallel

from delegate.backend import DiskCache

_SIGNATURE = types.int32(types.CPointer(types.int64), types.int64, types.int64, types.int64)
# Numba's own wrappers of these hold an address, and would keep the region out of the cache.
_set_thread_count = types.ExternalFunction("set_num_threads", types.void(types.intp))
_get_thread_count = types.ExternalFunction("get_num_threads", types.intp())


def region_address() -> int | None:
    """None unless Numba runs on OpenMP, which gives each caller threads of its own.

    Under its other layers, a region that stays open would take the threads that the program's own Numba code needs.
    """
    # To make this lock, Numba would fix multiprocessing's start method, which is the program's to choose.
    parallel._backend_init_process_lock = parallel._backend_init_process_lock or contextlib.nullcontext()
    numba.get_num_threads()  # starts the threading layer, whose symbols cached code needs
    return int(_compiled_region().address) if numba.threading_layer() == "omp" else None


def _region(_unused: Any, serve: int, team: int, helpers: int) -> int:
    """Call `serve` on as many threads as there are helpers, each with its number."""
    _set_thread_count(min(helpers, _get_thread_count()))
    for index in numba.prange(helpers):
        _call_kernel(serve, team, index + 1, 0)
    return 0


class _Cache(NullCache):  # type: ignore[misc]
    """Ours in place of Numba's, which would execute a damaged file, and cannot be moved or carried."""

    def load_overload(self, _signature: Any, context: Any) -> Any:
        context.refresh()
        stored = DiskCache().get(self._key(context))
        return stored and CompileResult._rebuild(context, *pickle.loads(stored))

    def save_overload(self, _signature: Any, result: Any) -> None:
        if not result.library.has_dynamic_globals:  # addresses of this process
            DiskCache().put(self._key(result.target_context), serialize.dumps(result._reduce()))

    def _key(self, context: Any) -> str:
        versions = numba.__version__, llvmlite.__version__, sys.implementation.cache_tag
        return f"Numba {versions} {context.codegen().magic_tuple()} {Path(__file__).read_text('utf-8')}"


@functools.cache
def _compiled_region() -> Any:
    options = {"parallel": True, "error_model": "numpy"}
    compiled: Any = CFunc(_region, (_SIGNATURE.args, _SIGNATURE.return_type), locals={}, options=options)
    compiled._cache = _Cache()
    compiled.compile()
    return compiled


@intrinsic  # type: ignore[untyped-decorator]
def _call_kernel(_typing: Any, address: Any, arguments: Any, begin: Any, end: Any) -> Any:
    def write(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        word = ir.IntType(64)
        function = builder.inttoptr(values[0], ir.FunctionType(ir.IntType(32), [word] * 4).as_pointer())
        return builder.call(function, [*values[1:], word(0)])

    return types.int32(*[types.int64] * 4), write
