"""A run as a list of C function calls, which `native/calls.c` makes one after the other without Python."""

from __future__ import annotations

import ctypes
import functools
import sys
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from delegate import native
from delegate.backend.system import symbol_address
from delegate.versions import missing_interface

_ARGUMENTS = 9
"""The most that any function here takes. On x86-64 and Arm, extra arguments are harmless."""
_RESULT = 3  # the column of a row that receives the call's result


class TensorAddress(NamedTuple):
    """An argument that is filled in for each run: the address of the tensor at this position."""

    position: int


Argument = int | TensorAddress | ctypes.Array[ctypes.c_size_t]


class NativeCall(NamedTuple):
    """One call of a C function."""

    name: str
    arguments: Sequence[Argument]
    expected: int | None = 0
    """Any other result ends the run. With None, the result is ignored."""
    function: int = 0
    """The function's address, if it cannot be looked up by `name`."""


class Script:
    """A list of calls, with the `function` and `context` of a NativeEntry."""

    def __init__(self, calls: Sequence[NativeCall]) -> None:
        self._calls = calls
        self._rows = np.array([*map(_row, calls), [0] * (6 + _ARGUMENTS)], np.int64)
        self.function, self.context = native.address_of("make_calls"), self._rows.ctypes.data
        self._run = native.function("make_calls", ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p)

    def run(self, tensors: Sequence[int] = ()) -> int:
        """Make the calls. Returns 0, or the number of the call that failed, counted from 1."""
        return int(self._run(self.context, (ctypes.c_void_p * len(tensors))(*tensors)))

    def failure(self, status: int) -> tuple[str, int]:
        """The name and the result of the function that failed."""
        return self._calls[status - 1].name, int(self._rows[status - 1, _RESULT])


@functools.cache
def symbol(name: str) -> int:
    """The address of the function that PyOpenCL would call. A preloaded one wins, as under Oclgrind."""
    extension = getattr(sys.modules.get("pyopencl._cl"), "__file__", None)
    if address := symbol_address(name) or symbol_address(name, extension):
        return address
    raise missing_interface("pyopencl", f"_cl with the function {name}")


def _row(call: NativeCall) -> list[int]:
    tensor, place, numbers = -1, 0, [0] * _ARGUMENTS
    for index, argument in enumerate(call.arguments):
        if isinstance(argument, TensorAddress):
            tensor, place = argument.position, index
        else:
            numbers[index] = argument if isinstance(argument, int) else ctypes.addressof(argument)
    function = call.function or symbol(call.name)
    return [function, call.expected is not None, call.expected or 0, 0, tensor, place, *numbers]
