"""Dataclasses that are cheaper to define, for ops and primitives.

`dataclasses` compiles each generated method of each class, but a cold start imports over a hundred such classes and
uses only a third. So these classes inherit `__eq__`, `__hash__` and `__repr__`, and their other methods are generated
on first use.
"""

from __future__ import annotations

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

_fields_of: Callable[[type], tuple[dataclasses.Field[Any], ...]] = functools.cache(dataclasses.fields)
_FIELDS, _OPTIONS = "__dataclass_fields__", "__dataclass_params__"
_GENERATED = _FIELDS, _OPTIONS, "__match_args__", "__init__"


def compared_values(instance: Any) -> tuple[object, ...]:
    """The field values that a dataclass's `__eq__` and `__hash__` would use."""
    return tuple([getattr(instance, field.name) for field in _fields_of(type(instance)) if field.compare])


def describe_fields(instance: Any) -> str:
    """The text that a dataclass's `__repr__` would return."""
    shown = (f"{field.name}={getattr(instance, field.name)!r}" for field in _fields_of(type(instance)) if field.repr)
    return f"{type(instance).__qualname__}({', '.join(shown)})"


if TYPE_CHECKING:
    from dataclasses import dataclass as dataclass
else:

    def dataclass(cls=None, /, **options):
        """Like `dataclasses.dataclass`, but lazy for a class with `frozen=True, eq=False, repr=False`."""
        if not options.items() >= {("frozen", True), ("eq", False), ("repr", False)}:
            return dataclasses.dataclass(cls, **options)
        return functools.partial(_finished_late, options=options)


def _finished_late(cls: Any, options: dict[str, bool]) -> Any:
    if "__init__" in vars(cls):
        return dataclasses.dataclass(**options)(cls)
    for name in _GENERATED:
        setattr(cls, name, _Unfinished(cls, name, options))
    cls.__setattr__, cls.__delattr__ = _refusing(object.__setattr__), _refusing(object.__delattr__)
    return cls


class _Unfinished:
    """A placeholder for one of a class's generated attributes. The first read generates them all."""

    def __init__(self, cls: type, name: str, options: dict[str, bool]) -> None:
        self._cls, self._name, self._options = cls, name, options

    def __get__(self, instance: object, owner: type) -> Any:
        # Generate them on a copy, so that another thread, a fork or Ctrl-C never sees a half-finished class.
        generated = vars(dataclasses.dataclass(**self._options)(_copy_with_only_fields(self._cls)))
        for name in _GENERATED:
            setattr(self._cls, name, generated[name])
        value = generated[self._name]
        return value.__get__(instance, owner) if callable(value) else value


def _copy_with_only_fields(cls: type) -> type:
    annotations = inspect.get_annotations(cls)
    own = {x: getattr(cls, x) for x in (*annotations, "__post_init__", "__module__", "__qualname__") if hasattr(cls, x)}
    bases = [base for base in cls.__bases__ if dataclasses.is_dataclass(base)]
    inherited = (type(base.__name__, (), {x: getattr(base, x) for x in (_FIELDS, _OPTIONS)}) for base in bases)
    return type(cls.__name__, tuple(inherited), {**own, "__annotations__": annotations, "__doc__": cls.__name__})


@functools.cache
def _refusing(change: Callable[..., None]) -> Callable[..., None]:
    """A frozen `__setattr__` or `__delattr__`. As usual, a plain subclass may still change attributes of its own."""

    def refuse(self: object, name: str, *value: object) -> None:
        if _FIELDS in vars(type(self)) or name in getattr(self, _FIELDS):
            raise dataclasses.FrozenInstanceError(f"cannot change {name!r} of a frozen {type(self).__name__}")
        change(self, name, *value)

    return refuse
