"""Finds the variant of a graph for given inputs: in memory, in the cache, or else by compiling it.

The first shapes are compiled exactly. After that, the extents and values that have varied are left open, so that one
variant serves many shapes. See `delegate.sizes`.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Mapping

from ...backend.contract import traits_of
from ...errors import UnsupportedError
from ...records import fields_of, record
from ...sizes import Trace, assume
from ..diagnostics import log
from .inputs import FIXED, Inputs, Opening
from .store import Store
from .variant import Variant, opening_of, to_json

# A few variants are always kept, and hundreds if they are small, since a loop may have a new shape in each iteration.
_FEWEST_KEPT, _MOST_KEPT, _KEPT_BYTES = 4, 256, 32 * 2**20
_EXACT_COMPILATIONS = 2  # the model's own shapes, and the ones that the user resizes it to
_MOST_STORED_OPEN = 16
OUT_OF_ROOM = "the room for what a loop appends"
"""If a run's error contains this text, the graph must be compiled again with more `enlargements`."""


class _Kept:
    def __init__(self, inputs: Inputs, variant: Variant) -> None:
        self._inputs, self.variant = inputs, variant
        if variant.opening and not self.resize_to(inputs):
            raise AssertionError("the code does not suit the inputs that it was made for")

    def suits(self, inputs: Inputs) -> bool:
        return inputs == self._inputs and (not self.variant.still_suits or self.variant.still_suits())

    def resize_to(self, inputs: Inputs) -> bool:
        """Switch to these inputs if its open sizes allow that."""
        opening = self.variant.opening
        is_comparable = opening and inputs.enlargements == self._inputs.enlargements
        results = opening.results_for(inputs) if opening and is_comparable else None
        if results is not None:
            self.variant.pipeline.resize(results)
            self._inputs = inputs
        return results is not None


class Variants:
    """The variants of one graph of a model. `name` identifies the graph in the store."""

    def __init__(
        self,
        store: Store,
        name: object,
        compile_for: Callable[[Inputs], Variant],
        exact_compilations: int = _EXACT_COMPILATIONS,
    ) -> None:
        """If `compile_for` raises for open sizes, every later shape is compiled exactly."""
        self._store, self._name, self._compile_for = store, name, compile_for
        self._exact_compilations = exact_compilations
        self.may_open = traits_of(store.backends[0]).takes_open_sizes and not store.backends[0].options.debug_data
        self.may_restore = True
        """A tool that needs to see each graph turns off both `may_open` and `may_restore`."""
        self.learns_from_earlier_processes = False
        """Whether the shapes of an earlier process count too, so that programs that run once also get open sizes."""
        self.on_new: Callable[[Inputs, Variant], None] = lambda _inputs, _variant: None
        """Called with each variant that is compiled or restored."""
        self._kept: list[_Kept] = []
        """The most recently used comes first."""
        self._history: list[Inputs] = []
        """The inputs that needed new code."""

    def __len__(self) -> int:
        return len(self._kept)

    def __iter__(self) -> Iterator[Variant]:
        return (item.variant for item in self._kept)

    def select(self, inputs: Inputs) -> Variant:
        """The variant for these inputs. It is valid until the next call, which may resize it."""
        kept = self._kept
        chosen = next((item for item in kept if item.suits(inputs)), None)
        chosen = chosen or next((item for item in kept if item.resize_to(inputs)), None)
        if chosen is None or chosen is not kept[0]:
            chosen = chosen or self._new(inputs)
            kept[:] = [chosen, *(other for other in kept if other is not chosen)][:_MOST_KEPT]
            while len(kept) > _FEWEST_KEPT and sum(item.variant.nbytes for item in kept) > _KEPT_BYTES:
                kept.pop()
        return chosen.variant

    def _new(self, inputs: Inputs) -> _Kept:
        learns = self.learns_from_earlier_processes and self.may_open and self.may_restore
        # A cached network for a range of shapes must avoid compilation even for the first shape.
        is_in_file = self.may_open and self.may_restore and self._store.get_from_file(self._open_entry(inputs))
        kept = (self._restore_exact(inputs) or self._restore_open(inputs)) if learns or is_in_file else None
        if learns and not kept and not self._history:
            self._recall_first_numbers(inputs)
        places = self._varying_places(inputs) if len(self._history) >= self._exact_compilations else []
        self._history = [*self._history[-_MOST_KEPT:], inputs]
        if not kept and places and self.may_open:
            kept = (self._restore_open(inputs) if self.may_restore else None) or self._compile_open(inputs, places)
        kept = kept or self._exact(inputs)
        self.on_new(inputs, kept.variant)
        return kept

    def _recall_first_numbers(self, inputs: Inputs) -> None:
        """Start the history with the first inputs that any process compiled this graph for."""
        if content := self._store.get((self._name, "first numbers")):
            self._history = [Inputs([tuple(json.loads(content))], [])]
        elif inputs.numbers:
            self._store.put((self._name, "first numbers"), to_json(inputs.numbers))

    def _restore_exact(self, inputs: Inputs) -> _Kept | None:
        content = self._store.get((self._name, inputs)) if self.may_restore else None
        return _Kept(inputs, variant) if content and (variant := self._restore(content, "")) else None

    def _exact(self, inputs: Inputs) -> _Kept:
        if kept := self._restore_exact(inputs):
            return kept
        variant = self._compile_for(inputs)
        if content := self._save(variant, inputs):
            self._store.put((self._name, inputs), content)
        return _Kept(inputs, variant)

    def _compile_open(self, inputs: Inputs, places: list[list[int]]) -> _Kept:
        try:
            variant = _open(inputs, places, self._steady_distances(inputs, places), self._compile_for)
            backends = {call.backend for call in variant.pipeline.calls} - {self._store.backends[0].name}
            if backends or not variant.pipeline.is_one_call or variant.still_suits:
                raise UnsupportedError("it needs another backend, or values that Python reads before each run")
            if variant.handed_back and not self._compile_for(inputs).handed_back:
                raise UnsupportedError(variant.handed_back.cause)
        except Exception as error:
            kept = self._exact(inputs)  # if the inputs or the backend are at fault, this raises too
            if not kept.variant.handed_back:
                log.info("each new shape is compiled, since the sizes cannot stay open: %r", error)
                self.may_open = False
            return kept
        kept = _Kept(inputs, variant)
        if content := self._save(variant, inputs):
            earlier = fields_of(self._store.get_from_cache(name := self._open_entry(inputs)) or b"")
            self._store.put(name, record(*[content, *earlier][:_MOST_STORED_OPEN]))
        return kept

    def _restore_open(self, inputs: Inputs) -> _Kept | None:
        name = self._open_entry(inputs)
        for content in fields_of((self._store.get_from_file(name) or b"") + (self._store.get_from_cache(name) or b"")):
            opening = opening_of(content)
            suits = opening and opening.results_for(inputs) is not None
            if suits and (variant := self._restore(content, " with open sizes")):
                return _Kept(inputs, variant)
        return None

    def _open_entry(self, inputs: Inputs) -> object:
        """The name of the entry that lists the variants with open sizes."""
        return self._name, "open sizes", inputs.enlargements

    def _save(self, variant: Variant, inputs: Inputs) -> bytes | None:
        saved = variant.save(inputs) if self._store.keeps_entries else None
        if saved and self._store.archive:
            self._store.archive.add_blobs(saved[1])
        return saved[0] if saved else None

    def _restore(self, content: bytes, how: str) -> Variant | None:
        if variant := Variant.restore(content, self._store):
            nodes = "; ".join(call.nodes for call in variant.pipeline.calls) or "constants"
            log.info("restored %s%s from the cache", nodes, how)
        return variant

    def _varying_places(self, inputs: Inputs) -> list[list[int]]:
        """The positions in `inputs.numbers` that have varied, grouped where their values have always been equal."""
        alike = [x for x in self._history if len(x.numbers) == len(inputs.numbers)]
        groups: dict[tuple[int, ...], list[int]] = {}
        for place, history in enumerate(zip(inputs.numbers, *(x.numbers for x in alike), strict=True)):
            if len(set(history)) > 1:
                groups.setdefault(history, []).append(place)
        return list(groups.values())

    def _steady_distances(self, inputs: Inputs, places: list[list[int]]) -> dict[int, int]:
        """Map each group to an earlier one from which it has kept a constant offset, as in `x[i : i + 4]`."""
        alike = [x.numbers for x in self._history if len(x.numbers) == len(inputs.numbers)]
        first_value, leaders = sum(map(len, inputs.shapes)), dict[tuple[int, ...], int]()
        moves = {
            group: tuple(numbers[place] - inputs.numbers[place] for numbers in alike)
            for group, (place, *_) in enumerate(places)
            if place >= first_value
        }
        return {group: leader for group, move in moves.items() if (leader := leaders.setdefault(move, group)) != group}


def _open(
    inputs: Inputs, places: list[list[int]], leaders: Mapping[int, int], make: Callable[[Inputs], Variant]
) -> Variant:
    numbers = inputs.numbers
    trace = Trace(numbers[own[0]] for own in places)
    sizes = list(trace.arguments)
    for group, leader in leaders.items():
        sizes[group] = sizes[leader] + (numbers[places[group][0]] - numbers[places[leader][0]])
        assume(sizes[group] == trace.arguments[group])
    for own, size in zip(places, sizes, strict=True):
        for place in own:
            numbers[place] = size
    try:
        variant = make(inputs.with_numbers(numbers))
    finally:
        formulas = trace.end()
    if trace.pinned_by:
        log.info("some other shapes will be compiled too, for the sake of %s", ", ".join(trace.pinned_by))
    arguments = {place: argument for argument, own in enumerate(places) for place in own}
    variant.opening = Opening(inputs, [arguments.get(place, FIXED) for place in range(len(numbers))], formulas)
    return variant
