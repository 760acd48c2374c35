"""A list of calls of C functions, which native code makes one after the other. A run is such a list."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from pyopencl import _cl

from delegate.backend.machine_code import Machine, MappedCode, compile_image, host_architecture

_ARGUMENTS = 9
"""As many as any function here takes. In our calling conventions, a function ignores those that it does not."""

_MAKE_CALLS = """
%Row = type { ptr, i64, i64, i64, i64, i64, [9 x i64] }

define i32 @make_calls(ptr %rows, ptr %tensors) #0 {
start:
  br label %next
next:
  %index = phi i32 [0, %start], [%following, %call]
  %following = add i32 %index, 1
  %row_at = getelementptr %Row, ptr %rows, i32 %index
  %row = load %Row, ptr %row_at
  %function = extractvalue %Row %row, 0
  %ended = icmp eq ptr %function, null
  br i1 %ended, label %done, label %look
look:
  %tensor = extractvalue %Row %row, 4
  %has_tensor = icmp sge i64 %tensor, 0
  br i1 %has_tensor, label %fill, label %call
fill:
  %address_at = getelementptr i64, ptr %tensors, i64 %tensor
  %address = load i64, ptr %address_at
  %place = extractvalue %Row %row, 5
  %argument_at = getelementptr %Row, ptr %row_at, i32 0, i32 6, i64 %place
  store i64 %address, ptr %argument_at
  br label %call
call:
  %arguments_at = getelementptr %Row, ptr %row_at, i32 0, i32 6
  %arguments = load [9 x i64], ptr %arguments_at
  %a = extractvalue [9 x i64] %arguments, 0
  %b = extractvalue [9 x i64] %arguments, 1
  %c = extractvalue [9 x i64] %arguments, 2
  %d = extractvalue [9 x i64] %arguments, 3
  %e = extractvalue [9 x i64] %arguments, 4
  %f = extractvalue [9 x i64] %arguments, 5
  %g = extractvalue [9 x i64] %arguments, 6
  %h = extractvalue [9 x i64] %arguments, 7
  %i = extractvalue [9 x i64] %arguments, 8
  %returned = call i32 %function(i64 %a, i64 %b, i64 %c, i64 %d, i64 %e, i64 %f, i64 %g, i64 %h, i64 %i)
  %result = sext i32 %returned to i64
  %is_checked = extractvalue %Row %row, 1
  %expected = extractvalue %Row %row, 2
  %difference = sub i64 %result, %expected
  %fault = mul i64 %difference, %is_checked
  %good = icmp eq i64 %fault, 0
  br i1 %good, label %next, label %failed
failed:
  %result_at = getelementptr %Row, ptr %row_at, i32 0, i32 3
  store i64 %result, ptr %result_at
  ret i32 %following
done:
  ret i32 0
}
"""
_RESULT = 3  # its place in a row


class TensorAddress(NamedTuple):
    """An argument that each run brings: the address of the tensor at this position."""

    position: int


Argument = int | TensorAddress | ctypes.Array[ctypes.c_size_t]


class Call(NamedTuple):
    name: str
    arguments: Sequence[Argument]
    expected: int | None = 0
    """Any other result ends the run. None lets all pass."""
    function: int = 0
    """Its address, if the name is not a symbol."""


class Script:
    """`function` and `context` are those of a NativeEntry. A status counts the call that failed from 1."""

    def __init__(self, calls: Sequence[Call]) -> None:
        self._calls = calls
        self._rows = np.array([*map(_row, calls), [0] * (6 + _ARGUMENTS)], np.int64)
        self.function, self.context = _entry()[1], self._rows.ctypes.data
        self._run = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p)(self.function)

    def run(self, tensors: Sequence[int] = ()) -> int:
        return int(self._run(self.context, (ctypes.c_void_p * len(tensors))(*tensors)))

    def failure(self, status: int) -> tuple[str, int]:
        """The function that failed, and its result."""
        return self._calls[status - 1].name, int(self._rows[status - 1, _RESULT])


@functools.cache
def symbol(name: str) -> int:
    """The function that PyOpenCL would call: the process's, as under Oclgrind, or else that of its own libraries."""
    function = getattr(ctypes.CDLL(None), name, None) or ctypes.CDLL(_cl.__file__)[name]
    return ctypes.cast(function, ctypes.c_void_p).value or 0


def _row(call: Call) -> list[int]:
    tensor, place, numbers = -1, 0, [0] * _ARGUMENTS
    for index, argument in enumerate(call.arguments):
        if isinstance(argument, TensorAddress):
            tensor, place = argument.position, index
        else:
            numbers[index] = argument if isinstance(argument, int) else ctypes.addressof(argument)
    function = call.function or symbol(call.name)
    return [function, call.expected is not None, call.expected or 0, 0, tensor, place, *numbers]


@functools.cache
def _entry() -> tuple[MappedCode, int]:
    image, (offsets,) = compile_image([_MAKE_CALLS], Machine(host_architecture()))
    code = MappedCode(image)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(code))  # a daemon thread may be in it while the program ends
    return code, code.address + offsets["make_calls"]
