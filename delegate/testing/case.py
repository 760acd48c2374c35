"""The table of conformance cases."""

from __future__ import annotations

import importlib
import itertools
import zlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from .model import Model

Build = Callable[..., None]
_CASES: dict[str, Case] = {}


@dataclass(frozen=True)
class Case:
    """A named conformance case: a function that builds a model, and its arguments."""

    name: str
    build: Build
    parameters: Mapping[str, object]

    def model(self) -> Model:
        """Build the case's model. Its random values are the same each time."""
        model = Model(seed=zlib.crc32(self.name.encode()))
        self.build(model, **self.parameters)
        return model


def cases(**choices: Iterable[object]) -> Callable[[Build], Build]:
    """Register `build(model, **parameters)` once for each combination of the choices. It may be applied twice.

    Where the choices for a parameter are a mapping, its keys name the cases and its values are passed.
    """

    def register(build: Build) -> Build:
        labelled = [
            list(values.items()) if isinstance(values, Mapping) else [(_label(value), value) for value in values]
            for values in choices.values()
        ]
        for combination in itertools.product(*labelled):
            name = "-".join([build.__name__, *(label for label, _ in combination)])
            assert name not in _CASES, f"two cases are named {name}"
            _CASES[name] = Case(name, build, dict(zip(choices, (value for _, value in combination), strict=True)))
        return build

    return register


def all_cases() -> list[Case]:
    """Every written conformance case, as opposed to the generated ones."""
    importlib.import_module(f"{__package__}.families")
    return list(_CASES.values())


def _label(value: object) -> str:
    return "x".join(map(_label, value)) or "scalar" if isinstance(value, tuple) else str(value)
