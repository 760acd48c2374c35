"""Functions compiled by Numba that have the signature of a kernel. Importing Numba is slow, so few modules do."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

_SIGNATURE = types.int32(types.CPointer(types.int64), types.int64, types.int64, types.int64)


def compile_function(function: Callable[..., int], parallel: bool = False) -> Any:
    """The result has an `address`."""
    try:
        return numba.cfunc(_SIGNATURE, cache=True, parallel=parallel, error_model="numpy")(function)
    except Exception:  # Numba has no folder to write to, or cannot read what it wrote; a true fault will recur
        return numba.cfunc(_SIGNATURE, parallel=parallel, error_model="numpy")(function)


@intrinsic  # type: ignore[untyped-decorator]
def as_pointer(_typing: Any, address: Any) -> Any:
    def write(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        return builder.inttoptr(values[0], ir.IntType(8).as_pointer())

    return types.voidptr(types.int64), write


@intrinsic  # type: ignore[untyped-decorator]
def call_kernel(_typing: Any, address: Any, arguments: Any, begin: Any, end: Any) -> Any:
    def write(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        word = ir.IntType(64)
        function = builder.inttoptr(values[0], ir.FunctionType(ir.IntType(32), [word] * 4).as_pointer())
        return builder.call(function, [*values[1:], word(0)])

    return types.int32(*[types.int64] * 4), write
