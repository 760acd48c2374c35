"""The text of one kernel and its arguments.

A kernel is a template from a .cl file, preceded by macros that fill it in. The text contains no names from the model
and no addresses, so primitives of the same form have the same text and share one compiled kernel.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from importlib import resources

import numpy as np

from delegate.lowering import Storage, View

from ..target import Target, ceil_divide
from .functions import type_name

STATUS = Storage(4)
"""An int that stays 0 until a `Require` fails during a run."""


@dataclass(frozen=True)
class Pointer:
    """Two arguments: a buffer, and the index in it of the view's first element."""

    view: View
    element_bytes: int


@dataclass(frozen=True)
class Launch:
    """A kernel and its arguments: the pointers, the numbers and, if it has `messages`, the status and a code."""

    text: str
    pointers: tuple[Pointer, ...]
    numbers: tuple[int, ...]
    messages: tuple[str, ...]
    items: int
    group_size: int
    work: int = 0
    """A rough count of operations."""

    @property
    def parameter_bytes(self) -> int:
        """An upper bound on the size of the kernel's arguments."""
        return 16 * (len(self.pointers) + 1) + 4 * len(self.numbers)


class Source:
    """Collects the macros and functions that precede a template, and the kernel's arguments.

    If `specialised`, extents and strides are compiled in as constants, and otherwise they are arguments.

    Zero points and the like remain arguments, so that a network's repeated blocks share a kernel. With `few_arguments`
    they are constants too.
    """

    def __init__(
        self, target: Target, halves: frozenset[Storage], specialised: bool, few_arguments: bool = False
    ) -> None:
        self.target, self.specialised, self.few_arguments = target, specialised, few_arguments
        self._halves = halves
        self._macros: list[str] = []
        self._functions: list[str] = []
        self._members: list[str] = []
        self._pointers: dict[View, int] = {}
        self._written: set[View] = set()
        self._numbers: list[int] = []
        self._messages: list[str] = []

    def define(self, **macros: str | int) -> None:
        """Define macros that are compile-time constants, such as types and tile sizes."""
        self._macros += [
            f"#define {name} {text if isinstance(text, str) else int(text)}" for name, text in macros.items()
        ]

    def extents(self, **values: int) -> None:
        """Define macros for extents. They may be kernel arguments, so the template cannot use them in `#if`."""
        self.define(**{name: self.number(value) for name, value in values.items()})

    def number(self, value: int) -> str:
        """The code for an extent or a stride: a constant if the kernel is specialised, and otherwise an argument."""
        return f"({value})" if self.specialised else self.argument(value)

    def argument(self, value: int) -> str:
        """Add an int argument, and return its name."""
        self._numbers.append(value)
        return f"number{len(self._numbers) - 1}"

    def pointer(self, view: View, writable: bool = False) -> str:
        """The address of the view's first element."""
        if writable:
            self._written.add(view)
        index = self._pointers.setdefault(view, len(self._pointers))
        return f"(buffer{index} + start{index})"

    def is_half(self, view: View) -> bool:
        """Whether a float32 view is stored as half."""
        return view.storage in self._halves

    def element(self, view: View) -> str:
        """The type that the view has in memory."""
        return "half" if self.is_half(view) else type_name(view.dtype)

    def failure(self, message: str) -> str:
        """A statement that reports an error with this message, unless an earlier error was reported."""
        self._messages.append(message)
        return f"atomic_cmpxchg(status + status_start, 0, first_code + {len(self._messages) - 1});"

    def function(self, name: str, result: str, parameters: dict[str, str], body: Iterable[str]) -> None:
        """Define a function that sees the kernel's arguments, and a macro `name` by which the template calls it."""
        names, own = ", ".join(parameters), f"OWN({name.lower()})"
        declared = ", ".join(f"{kind} const {parameter}" for parameter, kind in parameters.items())
        statements = "".join(f"    {line}\n" for line in body)
        self._macros.append(f"#define {name}({names}) {own}(ARGUMENTS, {names})")
        self._functions.append(f"INLINE {result} {own}(PARAMETERS, {declared}) {{\n{statements}}}")

    def include(self, template: str) -> None:
        """Add the functions of a .cl file that several templates share."""
        self._functions.append(_read(template))

    def end_member(self, template: str) -> None:
        """Finish one member of a chain. It shares the kernel's arguments, and its names end in `_of_<index>`."""
        text = "\n".join((*self._macros, *self._functions, _read(template)))
        self._members.append(_scoped(text, f"NUMBERED(name##_of_{len(self._members)})"))
        self._macros, self._functions = [], []

    def launch(self, template: str, items: int, group_size: int) -> Launch:
        """The finished kernel, for at least `items` work-items."""
        parameters, passed_on = {}, {view.storage for view in self._written if self._members}
        for view, index in self._pointers.items():
            access = "global" if view in self._written else "global const"
            parameters[f"buffer{index}"] = (
                f"{access} {self.element(view)} *{'restrict' * (view.storage not in passed_on)}"
            )
            parameters[f"start{index}"] = "const int"
        parameters.update({f"number{index}": "const int" for index in range(len(self._numbers))})
        if self._messages:
            parameters.update(status="global int *", status_start="const int", first_code="const int")
        declared = ", ".join(f"{kind} {name}" for name, kind in parameters.items())
        self.define(
            GROUP_SIZE=group_size,
            KERNEL_PARAMETERS=declared,
            PARAMETERS=declared.replace("restrict ", ""),  # for inlined functions, where `restrict` adds nothing
            ARGUMENTS=", ".join(parameters),
        )
        own = _scoped("\n".join((*self._functions, _read(template))), "NUMBERED(name)")
        return Launch(
            "\n".join((*self._macros, *self._members, own)),
            tuple(Pointer(view, 2 if self.is_half(view) else view.dtype.itemsize) for view in self._pointers),
            tuple(self._numbers),
            tuple(self._messages),
            ceil_divide(items, group_size) * group_size,
            group_size,
        )


def program_text(kernels: Sequence[str], target: Target) -> str:
    """One program with these kernels, which are named by `kernel_name`."""
    parts = [_read("prelude")] + [_read("exact")] * (not target.divides_exactly)
    for index, text in enumerate(kernels):
        parts.append(_undefining(f"#define NUMBERED(name) name##_{index}\n{text}"))
    return "\n".join(parts) + "\n"


def _scoped(text: str, own_name: str) -> str:
    return _undefining(f"#define OWN(name) {own_name}\n{text}")


def _undefining(text: str) -> str:
    """The text, followed by an #undef for each macro that it leaves defined."""
    last = {name: directive for directive, name in re.findall(r"^#(define|undef) (\w+)", text, re.MULTILINE)}
    return "\n".join((text, *(f"#undef {name}" for name, directive in last.items() if directive == "define")))


def kernel_name(index: int) -> str:
    """The name of a program's kernel number `index`."""
    return f"run_{index}"


def as_int(value: np.generic) -> int:
    """The bits of a 32-bit value, as a kernel's argument."""
    return int(value.view(np.int32))


@functools.cache
def _read(template: str) -> str:
    return (resources.files("delegate_backends.gpuacc") / "kernels" / f"{template}.cl").read_text(encoding="utf-8")
