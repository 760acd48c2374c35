"""A graph as compiled for one set of inputs, and its one stored form: the record that `native/variant.c` reads too."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ...backend import Blob
from ...backend.records import fields_of, integers, integers_of, record, texts_of
from ...errors import BackendUnavailableError
from ..closing import close_each
from ..pipeline import Pipeline, Slot, WorkloadCall
from .store import Store

if TYPE_CHECKING:
    from ...graph import Array, Shape

NONE = -1


class Ports(NamedTuple):
    """How the tensors of a TFLite interpreter reach a pipeline. Other front ends pass arrays, and leave this empty."""

    shaped: Sequence[int] = ()
    """The tensors whose shapes the variant is for."""
    tensors: Sequence[int] = ()
    """For each input and result: its tensor, or NONE."""
    lengths: Sequence[int] = ()
    """For each of them: the result that says how many of its rows count, or NONE."""
    resized: int = 0
    """How many results, from the first on, give their tensors a shape. The others update variables."""


@dataclass(eq=False)
class Variant:
    pipeline: Pipeline
    nbytes: int
    """Of all the tensors in its graph, as a measure of the memory that it holds."""
    ports: Ports = field(default_factory=Ports)
    notes: Any = None
    """Whatever else the front end needs after a restore, as data for JSON."""
    may_be_stored: bool = True
    still_suits: Callable[[], bool] | None = None
    """For code that also depends on values which no key holds. It is then never stored."""
    sources: Any = None
    """What it was compiled from, if the front end keeps that. A restored one has none."""

    @property
    def constants(self) -> list[Array]:
        return [np.ascontiguousarray(x) for x in self.pipeline.copies.values() if not isinstance(x, int)]

    def fields_for_a_run(self, shapes: Sequence[Shape]) -> list[bytes]:
        """The first fields of its record, which are all that it takes to run workloads that are loaded."""
        pipeline, ports, partners = self.pipeline, self.ports, self._partners()

        def row(index: int, slot: Slot) -> bytes:
            is_port = index < len(ports.tensors)
            tensor, length = (ports.tensors[index], ports.lengths[index]) if is_port else (NONE, NONE)
            return integers([tensor, slot.nbytes, length, partners.get(index, NONE), *slot.shape])

        constants = iter(range(len(pipeline.copies)))
        copies = [(index, x if isinstance(x, int) else ~next(constants)) for index, x in pipeline.copies.items()]
        return [
            integers(ports.shaped),
            record(*map(integers, shapes)),
            integers([pipeline.input_count, len(pipeline.results), ports.resized]),
            record(*(row(index, slot) for index, slot in enumerate(pipeline.slots))),
            record(*(record(integers(call.inputs), integers(call.outputs)) for call in pipeline.calls)),
            integers(index for pair in copies for index in pair),
        ]

    def save(self, shapes: Sequence[Shape]) -> tuple[bytes, list[Blob]] | None:
        """Its record, and the blobs that this names. None if it cannot be stored."""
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
            list(pipeline.open_slots.items()),
            self.nbytes,
            self.notes,
        )
        names = _names(constants), record(*map(_names, workloads))
        content = record(*self.fields_for_a_run(shapes), *names, to_json(for_python))
        return content, [*constants, *(blob for blobs in workloads for blob in blobs)]

    @classmethod
    def restore(cls, content: bytes, store: Store) -> Variant | None:
        """None if a blob is gone, or a backend now declines."""
        shaped, _, counts, rows, wiring, pairs, constant_names, workload_names, for_python = fields_of(content)
        dtypes, labels, open_slots, nbytes, notes = json.loads(for_python)
        wanted = [texts_of(names) for names in (constant_names, *fields_of(workload_names))]
        constants, *workloads = found = [[blob for name in x if (blob := store.blob(name))] for x in wanted]
        if list(map(len, found)) != list(map(len, wanted)):
            return None
        if (calls := _restore_calls(store, labels, fields_of(wiring), workloads)) is None:
            return None
        input_count, result_count, resized = integers_of(counts)
        numbers, copied = list(map(integers_of, fields_of(rows))), integers_of(pairs)
        slots = [Slot(row[4:], dtype, row[1]) for row, dtype in zip(numbers, dtypes, strict=True)]
        copies = {
            index: source if source >= 0 else slots[index].array_in(constants[~source].data)
            for index, source in zip(copied[::2], copied[1::2], strict=True)
        }
        pipeline = Pipeline(slots, input_count, result_count, calls, copies, store.backends)
        pipeline.open_slots = dict(open_slots)
        tensors, lengths = ([row[column] for row in numbers[: input_count + result_count]] for column in (0, 2))
        return cls(pipeline, nbytes, Ports(integers_of(shaped), tensors, lengths, resized), notes)

    def _partners(self) -> dict[int, int]:
        """For each input that the only call may write a result over: that result."""
        if len(self.pipeline.calls) != 1:
            return {}
        (call,), copied = self.pipeline.calls, {x for x in self.pipeline.copies.values() if isinstance(x, int)}
        pairs = ((call.inputs[source], call.outputs[result]) for source, result in call.workload.in_place.items())
        return {source: result for source, result in pairs if source not in copied}


def to_json(value: object) -> bytes:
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
        except BackendUnavailableError:  # compiling will meet it again, and knows what to do
            workload = None
        if workload is None:
            close_each(call.workload for call in calls)
            return None
        inputs, outputs = map(integers_of, fields_of(slots))
        calls.append(WorkloadCall(backend, name, nodes, inputs, outputs, workload))
    return calls
