"""Loads the C library, which is built from `native/` at install time. Modules declare the functions that they call."""

from __future__ import annotations

import ctypes
import functools
import importlib.util
import operator
import os
import platform
import sys
import weakref
from collections.abc import Callable
from typing import Any

from .errors import BackendUnavailableError


class Problem(ctypes.Structure):
    """A buffer into which a function of the C library writes its error message."""

    _fields_ = (("text", ctypes.c_char * 800),)

    def __str__(self) -> str:
        return bytes(self.text).decode(errors="ignore")  # truncation may have split a character


PROBLEM = ctypes.POINTER(Problem)
_memory_view = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)(
    ("PyMemoryView_FromMemory", ctypes.pythonapi)  # unlike a ctypes array, this leaks no type for each size
)
_WRITABLE = 0x200


def memory_at(address: int, nbytes: int) -> memoryview:
    """A writable view of raw memory, without a copy."""
    view: memoryview = _memory_view(address, nbytes, _WRITABLE)
    return view


def host_architecture() -> str:
    """Either "x86_64" or "aarch64". Raises BackendUnavailableError on a system where we cannot load machine code."""
    architecture, bits = platform.machine(), sys.maxsize.bit_length() + 1
    if sys.platform != "linux" or architecture not in ("x86_64", "aarch64") or bits != 64:
        raise BackendUnavailableError(
            "multidelegate needs 64-bit Linux on x86-64 or Arm, "
            f"and this is {bits}-bit {sys.platform} on {architecture}"
        )
    return architecture


def library_path() -> str:
    """The path of the library to pass to `load_delegate`. Given a cached network, it works without Python."""
    host_architecture()
    spec = importlib.util.find_spec(f"{__package__}._library")
    if spec is None or spec.origin is None:
        raise BackendUnavailableError(
            f"the copy of multidelegate in {os.path.dirname(__file__)} lacks its C library; "
            "in a clone, build it with `pip install --editable .`, or start Python in another folder"
        )
    return spec.origin


def include_path() -> str:
    """The folder that holds multidelegate.h, for a C or C++ program that links with `library_path()`."""
    return os.path.join(os.path.dirname(__file__), "include")


@functools.cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL(library_path())


@functools.cache
def function(name: str, result: Any, *arguments: Any) -> Callable[..., Any]:
    """The library's `multidelegate_<name>`, with these ctypes types. It runs without the GIL."""
    return ctypes.CFUNCTYPE(result, *arguments)((f"multidelegate_{name}", _library()))


def declare(name: str, result: Any, *arguments: Any) -> Callable[..., Any]:
    """Like `function`, but loads the library only at the first call, so that our modules import on any system."""
    return lambda *values: function(name, result, *arguments)(*values)


class _Release:
    __del__ = property(operator.attrgetter("call"))

    def __init__(self, call: Callable[[], None], needed: object) -> None:
        self.call, self.needed = call, needed


_releases: dict[weakref.ref[object], _Release] = {}
ctypes.pythonapi.Py_IncRef(ctypes.py_object(_releases))  # never freed, since a daemon thread may still be in a run


def release_with(owner: object, name: str, address: int | None, needed: object = None) -> None:
    """Call `multidelegate_<name>(address)` when `owner` is collected, and keep `needed` alive until then.

    No Python code runs at that time, because a Python finaliser would swallow a Ctrl-C that arrived during the call.
    """
    call = functools.partial(function(name, None, ctypes.c_void_p), address)
    _releases[weakref.ref(owner, _releases.pop)] = _Release(call, needed)


@functools.cache
def run_on_arrays() -> Callable[[int, int, tuple[Any, ...]], int]:
    """The C function that calls a NativeEntry. It takes the entry's function, its context and C-contiguous arrays."""
    prototype = ctypes.PYFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p, ctypes.py_object)
    return prototype(("multidelegate_run_on_arrays", _library()))


def address_of(name: str) -> int:
    """The address of the C library's function `multidelegate_<name>`."""
    return ctypes.cast(_library()[f"multidelegate_{name}"], ctypes.c_void_p).value or 0


def usable_cpus(root: str = "") -> int:
    """How many CPUs this process can use, given its affinity and cgroup quotas. `root` prefixes /proc and /sys."""
    return int(function("usable_cpus", ctypes.c_int, ctypes.c_char_p)(root.encode()))
