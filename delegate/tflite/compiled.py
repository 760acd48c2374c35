"""A partition, compiled for one set of inputs."""

from __future__ import annotations

import json
from collections.abc import Container, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from ..runtime.partition_cache import PartitionCache, SavedPipeline, save_pipeline, to_json
from ..runtime.pipeline import Pipeline
from .host import ABSENT

if TYPE_CHECKING:
    from ..graph import Shape
    from .claim_record import Move
    from .compiler import Graphs
    from .importer import Probe


class Argument(NamedTuple):
    """One of the host's tensors, as a workload gets it.

    An input may be the same memory as an output: a variable tensor always is, and a user may give one buffer for both.
    The workload then gets a copy of the input, unless that output is its `partner`.
    """

    tensor: int
    """ABSENT for a result that is computed in memory of ours."""
    nbytes: int
    is_output: bool
    partner: int
    """A position among the arguments, or -1."""


class Delivery(NamedTuple):
    """An output that is resized after each run, and then filled from one of the arguments."""

    tensor: int
    shape: Shape
    argument: int
    length: int | None
    """The argument that says how many rows count."""


class CompiledPartition(NamedTuple):
    """The lists hold indices of the host's tensors."""

    pipeline: Pipeline
    inputs: Sequence[int | Probe]
    outputs: Sequence[int]
    trimmed: Sequence[int]
    """The outputs of which only some rows count. The pipeline's last results say how many."""
    nbytes: int
    """Of all the tensors in the graph."""
    moves: Mapping[int, Move]
    may_be_cached: bool = True
    graphs: Graphs | None = None
    """Kept only for the tools."""

    def suits_present_values(self) -> bool:
        return all(isinstance(source, int) or source.present_value() is not None for source in self.inputs)

    def resize(self, results: Sequence[int]) -> None:
        self.pipeline.resize(results)

    def tensors_by_slot(self) -> dict[int, int]:
        """The host's tensor that holds each of the pipeline's inputs and results."""
        inputs = {slot: source for slot, source in enumerate(self.inputs) if isinstance(source, int)}
        return {**dict(zip(self.pipeline.results, self.outputs, strict=False)), **inputs}

    def arguments(self, delivered: Container[int] = ()) -> list[Argument]:
        """For a pipeline of one call, with no probe: what that call takes. Some outputs may be `delivered` later."""
        (call,), slots = self.pipeline.calls, self.pipeline.slots
        tensors = {slot: index for slot, index in self.tensors_by_slot().items() if index not in delivered}
        partners = {source: len(call.inputs) + output for source, output in call.workload.in_place.items()}
        return [
            Argument(
                tensors.get(slot, ABSENT), slots[slot].nbytes, position >= len(call.inputs), partners.get(position, -1)
            )
            for position, slot in enumerate((*call.inputs, *call.outputs))
        ]

    def deliveries(self, delivered: Container[int]) -> list[Delivery]:
        (call,), slots, results = self.pipeline.calls, self.pipeline.slots, self.pipeline.results
        arguments = {slot: position for position, slot in enumerate(call.outputs, len(call.inputs))}
        lengths = {i: arguments[slot] for i, slot in zip(self.trimmed, results[len(self.outputs) :], strict=True)}
        return [
            Delivery(index, slots[slot].shape, arguments[slot], lengths.get(index))
            for index, slot in zip(self.outputs, results, strict=False)
            if index in delivered
        ]

    def save(self) -> tuple[bytes, SavedPipeline] | None:
        """The cache entry, and what it refers to. A probe is a Python function, and so cannot be saved."""
        is_data = self.may_be_cached and all(isinstance(source, int) for source in self.inputs)
        if not is_data or (saved := save_pipeline(self.pipeline)) is None:
            return None
        fields = saved.description, self.inputs, self.outputs, self.trimmed, self.nbytes, list(self.moves.items())
        return to_json(fields), saved

    @classmethod
    def restore(cls, entry: bytes, cache: PartitionCache) -> CompiledPartition | None:
        description, inputs, outputs, trimmed, nbytes, moves = json.loads(entry)
        pipeline = cache.restore(description)
        return None if pipeline is None else cls(pipeline, inputs, outputs, trimmed, nbytes, dict(moves))
