"""Keeps what a partition was compiled to, for each kind of inputs.

The first shapes get code of their own. After that, the numbers that have changed are open: see `delegate.sizes`.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Generic, NamedTuple, Protocol, TypeVar

from ..backend import Backend
from ..sizes import Formulas, Trace
from .diagnostics import log

# A few are always kept. Small ones are kept by the hundred, since a loop may bring a new shape in each iteration.
_FEWEST_KEPT, _MOST_KEPT, _KEPT_BYTES = 4, 256, 32 * 2**20
_EXACT_COMPILATIONS = 2  # a model's own shapes, and those that its user wants instead
OUT_OF_ROOM = "the room for what a loop appends"
"""A run whose error names this needs code with more `enlargements`."""


class Inputs(NamedTuple):
    """What compiled code is specific to."""

    shapes: Sequence[tuple[int, ...]]
    values: Sequence[bytes | tuple[int, ...]]
    """Of the inputs that decide a shape. Only those that are given as integers can be open."""
    enlargements: int = 0
    """How often a loop has outgrown its room."""

    @property
    def numbers(self) -> list[int]:
        return [number for part in (*self.shapes, *self.values) if isinstance(part, tuple) for number in part]

    def with_numbers(self, numbers: Sequence[int]) -> Inputs:
        source = iter(numbers)

        def filled(part: PartT) -> PartT | tuple[int, ...]:
            return tuple(itertools.islice(source, len(part))) if isinstance(part, tuple) else part

        return Inputs(list(map(filled, self.shapes)), list(map(filled, self.values)), self.enlargements)


class Compiled(Protocol):
    @property
    def nbytes(self) -> int:
        """A measure of the memory that it holds."""

    def suits_present_values(self) -> bool:
        """False if the code also depends on values of the inputs that have changed since."""

    def resize(self, results: Sequence[int]) -> None:
        """Take on other inputs, for which its formulas gave these. It is asked only if it was made with open sizes."""


CompiledT = TypeVar("CompiledT", bound=Compiled)
PartT = TypeVar("PartT")


class Opening(NamedTuple):
    """The inputs that code with open sizes suits, as plain data."""

    form: str
    """The inputs, with 0 for each open number."""
    places: Sequence[Sequence[int]]
    """For each argument of the formulas, the positions among the numbers that all have its value."""
    formulas: Formulas

    def results_for(self, inputs: Inputs) -> list[int] | None:
        numbers = inputs.numbers
        if any(own[-1] >= len(numbers) or any(numbers[x] != numbers[own[0]] for x in own) for own in self.places):
            return None
        arguments = [numbers[own[0]] for own in self.places]
        return self.formulas.evaluate(arguments) if _form(inputs, self.places) == self.form else None


class Opener(Generic[CompiledT]):
    """A front end's way to code with open sizes. It need not store any."""

    def compile(self, inputs: Inputs) -> CompiledT:
        """Some of the numbers are open. If it raises, the partition does without open sizes from then on."""
        raise NotImplementedError

    def store(self, compiled: CompiledT, opening: Opening) -> None:
        pass

    def restore(self, inputs: Inputs) -> tuple[CompiledT, Opening] | None:
        """Any that was stored and suits the inputs."""
        return None


class _Kept(Generic[CompiledT]):
    def __init__(self, inputs: Inputs, compiled: CompiledT, opening: Opening | None = None) -> None:
        self._inputs, self.compiled, self._opening = inputs, compiled, opening
        if opening and not self.is_resized_to(inputs):
            raise AssertionError("the code does not suit the inputs that it was made for")

    def suits(self, inputs: Inputs) -> bool:
        return inputs == self._inputs and self.compiled.suits_present_values()

    def is_resized_to(self, inputs: Inputs) -> bool:
        results = self._opening.results_for(inputs) if self._opening else None
        if results is not None:
            self.compiled.resize(results)
            self._inputs = inputs
        return results is not None


class Specializations(Generic[CompiledT]):
    def __init__(
        self,
        make: Callable[[Inputs], CompiledT],
        opener: Opener[CompiledT] | None,
        exact_compilations: int = _EXACT_COMPILATIONS,
    ) -> None:
        self._make, self._opener, self._exact_compilations = make, opener, exact_compilations
        self._kept: list[_Kept[CompiledT]] = []
        """The one used last comes first."""
        self._history: list[Inputs] = []
        """Those that needed new code."""

    def __len__(self) -> int:
        return len(self._kept)

    def select(self, inputs: Inputs) -> CompiledT:
        kept = self._kept
        chosen = next((item for item in kept if item.suits(inputs)), None)
        chosen = chosen or next((item for item in kept if item.is_resized_to(inputs)), None)
        if chosen is None or chosen is not kept[0]:
            chosen = chosen or self._new(inputs)
            kept[:] = [chosen, *(other for other in kept if other is not chosen)][:_MOST_KEPT]
            while len(kept) > _FEWEST_KEPT and sum(item.compiled.nbytes for item in kept) > _KEPT_BYTES:
                kept.pop()
        return chosen.compiled

    def _new(self, inputs: Inputs) -> _Kept[CompiledT]:
        places = self._varying_places(inputs) if len(self._history) >= self._exact_compilations else []
        self._history = [*self._history[-_MOST_KEPT:], inputs]
        if not (places and self._opener):
            return _Kept(inputs, self._make(inputs))
        if restored := self._opener.restore(inputs):
            return _Kept(inputs, *restored)
        try:
            compiled, opening = _open(inputs, places, self._opener.compile)
        except Exception as error:
            kept = _Kept(inputs, self._make(inputs))  # if the inputs or the backend are at fault, this raises too
            log.info("each new shape is compiled, since the sizes cannot stay open: %r", error)
            self._opener = None
            return kept
        kept = _Kept(inputs, compiled, opening)
        self._opener.store(compiled, opening)
        return kept

    def _varying_places(self, inputs: Inputs) -> list[list[int]]:
        """The numbers that have changed, grouped with those that have always been the same as they."""
        alike = [x for x in self._history if len(x.numbers) == len(inputs.numbers)]
        groups: dict[tuple[int, ...], list[int]] = {}
        for place, history in enumerate(zip(inputs.numbers, *(x.numbers for x in alike), strict=True)):
            if len(set(history)) > 1:
                groups.setdefault(history, []).append(place)
        return list(groups.values())


def takes_open_sizes(backend: Backend) -> bool:
    """A subclass may compile differently, and so does not inherit it."""
    return bool(vars(type(backend)).get("_takes_open_sizes")) and not backend.options.debug_data


def _open(inputs: Inputs, places: list[list[int]], make: Callable[[Inputs], CompiledT]) -> tuple[CompiledT, Opening]:
    numbers = inputs.numbers
    trace = Trace(numbers[own[0]] for own in places)
    for own, size in zip(places, trace.arguments, strict=True):
        for place in own:
            numbers[place] = size
    try:
        compiled = make(inputs.with_numbers(numbers))
    finally:
        formulas = trace.end()
    if trace.pinned_by:
        log.info("some other shapes will be compiled too, for the sake of %s", ", ".join(trace.pinned_by))
    return compiled, Opening(_form(inputs, places), places, formulas)


def _form(inputs: Inputs, places: Sequence[Sequence[int]]) -> str:
    is_open = {place for own in places for place in own}
    return repr(inputs.with_numbers([0 if place in is_open else n for place, n in enumerate(inputs.numbers)]))
