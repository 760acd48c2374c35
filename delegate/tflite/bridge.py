"""Turns Python functions into C functions, and loses no exception on the way.

A ctypes callback will not do. Ctrl-C may strike before its first `try`; ctypes then prints the exception, forgets
it, and returns an arbitrary value. These functions are a few lines of LLVM, so that they need no C compiler. The
Python functions are among their imports, so the code is the same in every process and comes from the cache.
"""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Callable, Mapping
from types import FrameType
from typing import Any, NamedTuple, TypeVar

from ..backend.machine_code import Machine, MappedCode, compile_image, host_architecture

ValueT = TypeVar("ValueT")

_CALL = """
declare i32 @PyGILState_Ensure()
declare void @PyGILState_Release(i32)
declare ptr @PyObject_CallFunction(ptr, ptr, ...)
declare i64 @PyLong_AsLongLong(ptr)
declare void @Py_DecRef(ptr)
declare void @PyErr_Fetch(ptr, ptr, ptr)
declare void @PyErr_NormalizeException(ptr, ptr, ptr)
declare i32 @PyException_SetTraceback(ptr, ptr)
declare void @PyErr_WriteUnraisable(ptr)
@two_words = private constant [3 x i8] c"KK\\00"
@with_object = private constant [3 x i8] c"KN\\00"

define private i64 @call(ptr %function, ptr %on_error, i64 %failure, ptr %context, ptr %pointer) #0 {
start:
  %type = alloca ptr
  %value = alloca ptr
  %traceback = alloca ptr
  %gil = call i32 @PyGILState_Ensure()
  %result = call ptr (ptr, ptr, ...) @PyObject_CallFunction(ptr %function, ptr @two_words, ptr %context, ptr %pointer)
  %raised = icmp eq ptr %result, null
  br i1 %raised, label %handle, label %returned
returned:
  %number = call i64 @PyLong_AsLongLong(ptr %result)
  br label %end
handle:  ; an exception in the handler, such as Ctrl-C again, gets one more turn
  %is_first = phi i1 [true, %start], [false, %unhandled]
  call void @PyErr_Fetch(ptr %type, ptr %value, ptr %traceback)
  call void @PyErr_NormalizeException(ptr %type, ptr %value, ptr %traceback)
  %class = load ptr, ptr %type
  call void @Py_DecRef(ptr %class)
  %error = load ptr, ptr %value
  %frames = load ptr, ptr %traceback
  %has_frames = icmp ne ptr %frames, null
  br i1 %has_frames, label %attach, label %tell
attach:
  call i32 @PyException_SetTraceback(ptr %error, ptr %frames)
  call void @Py_DecRef(ptr %frames)
  br label %tell
tell:
  %done = call ptr (ptr, ptr, ...) @PyObject_CallFunction(ptr %on_error, ptr @with_object, ptr %context, ptr %error)
  %raised_again = icmp eq ptr %done, null
  br i1 %raised_again, label %unhandled, label %end
unhandled:
  br i1 %is_first, label %handle, label %give_up
give_up:
  call void @PyErr_WriteUnraisable(ptr %function)
  br label %end
end:
  %object = phi ptr [%result, %returned], [%done, %tell], [null, %give_up]
  %status = phi i64 [%number, %returned], [%failure, %tell], [%failure, %give_up]
  call void @Py_DecRef(ptr %object)
  call void @PyGILState_Release(i32 %gil)
  ret i64 %status
}
"""
_ENTRY = """
@{name}.function = external global i8
@{name}.on_error = external global i8
define i64 @{name}(ptr %context, ptr %pointer) #0 {{
  %status = call i64 @call(ptr @{name}.function, ptr @{name}.on_error, i64 {failure}, ptr %context, ptr %pointer)
  ret i64 %status
}}
"""


class Callback(NamedTuple):
    """A C function of a context and a pointer. If `function` raises, it calls `on_error` and returns `failure`."""

    function: Callable[[int, int], int]
    on_error: Callable[[int, BaseException], None]
    failure: int


def immortal(value: ValueT) -> ValueT:
    """The host may still call us while Python clears its modules at exit."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))
    return value


def compile_callbacks(callbacks: Mapping[str, Callback], callers: str) -> dict[str, int]:
    """The address of each function, by its name. `callers` is the LLVM text of more, which may call them."""
    entries = (_ENTRY.format(name=name, failure=callback.failure) for name, callback in callbacks.items())
    image, (offsets,) = compile_image(["".join([_CALL, *entries, callers])], Machine(host_architecture()))
    functions = {
        f"{name}.{role}": id(immortal(getattr(callback, role)))
        for name, callback in callbacks.items()
        for role in ("function", "on_error")
    }
    code = immortal(MappedCode(image, functions))
    return {name: code.address + offset for name, offset in offsets.items()}


def raise_in(frame: FrameType, error: BaseException) -> None:
    """Raise `error` in a frame that has called the host, as soon as the host returns.

    The host makes a RuntimeError of any failure, and has no way to pass on another exception. But what a trace
    function raises takes the place of the exception in flight, and ends the tracing; that is how pdb quits.
    """

    def trace(*_event: object) -> Any:
        raise error

    frame.f_trace, frame.f_trace_lines = trace, True
    sys.settrace(lambda *_event: None)
