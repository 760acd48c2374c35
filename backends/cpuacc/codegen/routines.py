"""Sequences of instructions that are written once and inlined by LLVM.

Generating a kernel's LLVM text is a large part of the compile time, so repeated code is emitted only once.
"""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, TypeVar, cast

from delegate.graph import DType

from ..target import Target
from .vector import Code, Value

FunctionT = TypeVar("FunctionT", bound=Callable[..., Value])


class _Type(NamedTuple):
    dtype: DType
    lanes: int


def routine(function: FunctionT) -> FunctionT:
    """Emit `function` once and call it. It takes a Value, then Values or hashable settings, and touches no memory."""

    @functools.wraps(function)
    def call(*arguments: Any) -> Value:
        code: Code = arguments[0].code
        signature = tuple(_Type(x.dtype, x.lanes) if isinstance(x, Value) else x for x in arguments)
        name, result, definitions = _write(function, code.target, signature)
        code.definitions.update(definitions)
        return code.call(name, *result, *(x for x in arguments if isinstance(x, Value)))

    return cast(FunctionT, call)


@functools.lru_cache(2048)
def _write(
    function: Callable[..., Value], target: Target, signature: tuple[Hashable, ...]
) -> tuple[str, _Type, dict[str, str]]:
    code = Code(target)
    arguments = [Value(code, *x, f"%p{index}") if isinstance(x, _Type) else x for index, x in enumerate(signature)]
    result = function(*arguments)
    parameters = ", ".join(str(x) for x in arguments if isinstance(x, Value))
    text = f"({parameters}) alwaysinline #0 {code.body(str(result))}"
    name = "routine." + hashlib.sha256(text.encode()).hexdigest()[:24]
    return (
        name,
        _Type(result.dtype, result.lanes),
        {**code.definitions, name: f"define internal {result.type} @{name}{text}"},
    )
