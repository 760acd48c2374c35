"""A graph compiled for one set of inputs, and its stored form: a record that `native/variant.c` also reads."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ...backend import Blob
from ...dtypes import as_dtype
from ...errors import BackendUnavailableError
from ...records import fields_of, integers, integers_of, record, texts_of
from ...sizes import Formulas
from ..closing import close_each
from ..pipeline import Pipeline, Slot, WorkloadCall
from .inputs import Inputs, Opening
from .store import Store

if TYPE_CHECKING:
    from ...graph import Array

NONE = -1


class Ports(NamedTuple):
    """Maps a pipeline's slots to a TFLite interpreter's tensors. Other front ends leave this empty."""

    tensors: Sequence[int] = ()
    """For each input and result: the index of its tensor, or NONE."""
    lengths: Sequence[int] = ()
    """For each input and result: the result that says how many of its rows are valid, or NONE."""
    resized: int = 0
    """How many leading results resize their tensors. The others update variables."""


class HandedBack(NamedTuple):
    shapes: str
    cause: str

    def __str__(self) -> str:
        return f"handed back for inputs of the shapes {self.shapes}: {self.cause}"


@dataclass(eq=False)
class Variant:
    """A pipeline for one set of input shapes, or a range of them, with what a front end needs to run it."""

    pipeline: Pipeline
    nbytes: int
    """The size of all the tensors in its graph, as a measure of the memory that it holds."""
    ports: Ports = field(default_factory=Ports)
    notes: Any = None
    """Whatever else the front end needs after a restore, as data for JSON."""
    may_be_stored: bool = True
    still_suits: Callable[[], bool] | None = None
    """A further check, for code that depends on values which no key covers. Such a variant is never stored."""
    sources: Any = None
    """What it was compiled from, if the front end keeps that. A restored variant has none."""
    opening: Opening | None = None
    """The inputs that it accepts, if its sizes are open."""
    handed_back: HandedBack | None = None
    """Set if the variant has no code, so that the interpreter's own kernels run instead."""

    @property
    def constants(self) -> list[Array]:
        """The results that are constants."""
        return [np.ascontiguousarray(x) for x in self.pipeline.copies.values() if not isinstance(x, int)]

    def fields_for_a_run(self, inputs: Inputs, stays_open: bool = True) -> list[bytes]:
        """The first fields of its record, which are enough to run workloads that are already loaded.

        The pipeline must already be sized for `inputs`. Unless `stays_open`, the fields serve only those inputs.
        """
        opening = self.opening if stays_open else None
        pipeline, ports, partners = self.pipeline, self.ports, self._partners()

        def row(index: int, slot: Slot) -> bytes:
            is_port = index < len(ports.tensors)
            tensor, length = (ports.tensors[index], ports.lengths[index]) if is_port else (NONE, NONE)
            open_axes = dict(pipeline.open_slots.get(index, ()) if opening else ())
            extents = (~open_axes[axis] if axis in open_axes else extent for axis, extent in enumerate(slot.shape))
            return integers([tensor, length, partners.get(index, NONE), as_dtype(slot.dtype).itemsize, *extents])

        constants = iter(range(len(pipeline.copies)))
        copies = [(index, x if isinstance(x, int) else ~next(constants)) for index, x in pipeline.copies.items()]
        return [
            *inputs.to_fields(),
            integers(opening.places if opening else ()),
            opening.formulas.content if opening else b"",
            integers([pipeline.input_count, len(pipeline.results), ports.resized, bool(self.handed_back)]),
            record(*(row(index, slot) for index, slot in enumerate(pipeline.slots))),
            record(*(record(integers(call.inputs), integers(call.outputs)) for call in pipeline.calls)),
            integers(index for pair in copies for index in pair),
        ]

    def save(self, inputs: Inputs) -> tuple[bytes, list[Blob]] | None:
        """Its record, and the blobs that the record names. None if it cannot be stored."""
        pipeline = self.pipeline
        if not self.may_be_stored or self.still_suits or pipeline.printed:
            return None
        workloads = [blobs for call in pipeline.calls if (blobs := call.workload.save()) is not None]
        if len(workloads) < len(pipeline.calls):
            return None
        constants = list(map(Blob.of, self.constants))
        for_python = (
            [slot.dtype for slot in pipeline.slots],
            [(call.backend, call.name, call.nodes) for call in pipeline.calls],
            self.handed_back,
            self.nbytes,
            self.notes,
        )
        names = _names(constants), record(*map(_names, workloads))
        content = record(*self.fields_for_a_run(inputs), *names, to_json(for_python))
        return content, [*constants, *(blob for blobs in workloads for blob in blobs)]

    @classmethod
    def restore(cls, content: bytes, store: Store) -> Variant | None:
        """The inverse of `save`. None if a blob is missing, or a backend now declines."""
        counts, rows, wiring, pairs, constant_names, workload_names, for_python = fields_of(content)[4:]
        dtypes, labels, handed_back, nbytes, notes = json.loads(for_python)
        wanted = [texts_of(names) for names in (constant_names, *fields_of(workload_names))]
        constants, *workloads = found = [[blob for name in x if (blob := store.blob(name))] for x in wanted]
        if list(map(len, found)) != list(map(len, wanted)):
            return None
        if (calls := _restore_calls(store, labels, fields_of(wiring), workloads)) is None:
            return None
        input_count, result_count, resized, _ = integers_of(counts)
        numbers, copied = list(map(integers_of, fields_of(rows))), integers_of(pairs)
        # `resize` sets the open extents later
        shapes = [tuple(max(extent, 0) for extent in row[4:]) for row in numbers]
        slots = [
            Slot(shape, x, math.prod(shape) * as_dtype(x).itemsize) for shape, x in zip(shapes, dtypes, strict=True)
        ]
        copies = {
            index: source if source >= 0 else slots[index].array_in(constants[~source].data)
            for index, source in zip(copied[::2], copied[1::2], strict=True)
        }
        pipeline = Pipeline(slots, input_count, result_count, calls, copies, store.backends)
        open_axes = ([(axis, ~extent) for axis, extent in enumerate(row[4:]) if extent < 0] for row in numbers)
        pipeline.open_slots = {index: axes for index, axes in enumerate(open_axes) if axes}
        tensors, lengths = ([row[column] for row in numbers[: input_count + result_count]] for column in (0, 1))
        ports = Ports(tensors, lengths, resized)
        handed_back = handed_back and HandedBack(*handed_back)
        return cls(pipeline, nbytes, ports, notes, opening=opening_of(content), handed_back=handed_back)

    def _partners(self) -> dict[int, int]:
        """If there is a single call: for each input slot that it may overwrite in place, the result's slot."""
        if len(self.pipeline.calls) != 1:
            return {}
        (call,), copied = self.pipeline.calls, {x for x in self.pipeline.copies.values() if isinstance(x, int)}
        pairs = ((call.inputs[source], call.outputs[result]) for source, result in call.workload.in_place.items())
        return {source: result for source, result in pairs if source not in copied}


def opening_of(content: bytes) -> Opening | None:
    """Read the Opening from a variant's record, if it has one."""
    shapes, values, places, formulas = fields_of(content)[:4]
    return Opening(Inputs.from_fields(shapes, values), integers_of(places), Formulas(formulas)) if places else None


def to_json(value: object) -> bytes:
    """Compact JSON, as bytes."""
    return json.dumps(value, separators=(",", ":")).encode()


def _names(blobs: Sequence[Blob]) -> bytes:
    return record(*(blob.name for blob in blobs))


def _restore_calls(
    store: Store, labels: Sequence[tuple[str, str, str]], wiring: Sequence[bytes], workloads: Sequence[Sequence[Blob]]
) -> list[WorkloadCall] | None:
    backends, calls = {backend.name: backend for backend in store.backends}, list[WorkloadCall]()
    for (backend, name, nodes), slots, blobs in zip(labels, wiring, workloads, strict=True):
        try:
            workload = backends[backend].restore(blobs)
        except BackendUnavailableError:  # compiling will hit the same error, and handles it
            workload = None
        if workload is None:
            close_each(call.workload for call in calls)
            return None
        inputs, outputs = map(integers_of, fields_of(slots))
        calls.append(WorkloadCall(backend, name, nodes, inputs, outputs, workload))
    return calls
