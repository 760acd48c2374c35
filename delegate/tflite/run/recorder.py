"""Tells the C library which variants of a cached network serve which nodes. See docs/reference/formats.md."""

from __future__ import annotations

import dataclasses
import functools
import os
import struct
import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING

from ...backend import Options
from ...dtypes import as_dtype
from ...records import integers, record
from ...runtime.store import OPTIONS_OUTSIDE_THE_KEY, Archive, Inputs, Variant
from ..claim.record import ClaimRecord, Partition
from ..host import abi
from ..host.context import HostSubgraph, KeptVariable
from ..host.fingerprint import Fingerprint
from ..host.option_layouts import EXTENT_TABLE

if TYPE_CHECKING:
    from ...backend.machine_code.cpu import CpuTarget
    from ...graph import Shape

LIBRARY_BACKEND = "CpuAcc"  # the only backend whose code the C library can load
_INT8 = 9
_NOT_YET = "its tensors were never allocated"


@dataclasses.dataclass
class _Subgraph:
    waves: Sequence[Sequence[int]]
    partitions: list[Partition]
    problem: str
    """Why the library cannot run the subgraph; empty if it can."""
    state: Sequence[KeptVariable] = ()
    first_values: dict[int, bytes] = dataclasses.field(default_factory=dict, compare=False)
    """Each variable's initial value, by the index of its handle's tensor."""
    variants: dict[int, dict[str, bytes]] = dataclasses.field(default_factory=dict, compare=False)
    """By a partition's first node, and then by the shapes of its inputs."""

    def partition_record(self, partition: Partition) -> bytes:
        return partition.to_record(record(*self.variants.get(partition.nodes[0], {}).values()))

    def to_bytes(self, computation: int, number: int) -> bytes:
        def partition_bytes(partition: Partition) -> bytes:
            return record(integers(partition.nodes)) + self.partition_record(partition)

        waves, partitions = record(*map(integers, self.waves)), record(*map(partition_bytes, self.partitions))
        state = integers(field for each in self.state for field in each)
        return record(struct.pack("<Qq", computation, number), self.problem, waves, partitions, state)


class Recorder:
    def __init__(self, archive: Archive, target: CpuTarget | None, writes_as_it_goes: bool) -> None:
        """Record the code for one CPU target."""
        self.archive, self.target, self.writes_as_it_goes = archive, target, writes_as_it_goes
        self._lock = threading.Lock()
        self._options, self._threads = b"", 0
        self._subgraphs: dict[tuple[int, int], _Subgraph] = {}
        self._whole_model: tuple[_Subgraph, bytes] | None = None
        """If the model runs without TFLite: its subgraph, and the records of its inputs, outputs and state."""
        self._is_behind = True
        """Whether the file lacks something that was recorded."""
        self.needs_interpreter = _NOT_YET
        """Why the file cannot run without TFLite; empty if it can."""
        self.entry_subgraph = 0
        self.ports: tuple[Sequence[int], Sequence[int]] | None = None
        """The model's inputs and outputs. TFLite does not give their order, so the default is by tensor index."""
        self.input_shapes: dict[int, tuple[Shape, Shape, Shape]] = {}
        """For each input: its initial shape when run without TFLite, and its smallest and largest shapes."""
        self.names: dict[int, str] = {}
        """The signature's names for the inputs and outputs. TFLite gives a delegate only the tensors' names."""
        self.description = "{}"
        """JSON, for `delegate explain`."""

    @property
    def needs_python(self) -> str:
        """Why the library cannot run the file by itself; empty if it can."""
        return next((subgraph.problem for subgraph in self._subgraphs.values() if subgraph.problem), "")

    def add_claim(
        self, subgraph: HostSubgraph, fingerprint: Fingerprint | None, claim: ClaimRecord, options: Options
    ) -> None:
        partitions, problem = list(claim.partitions.values()), ""
        if others := {row["backend"] for row in claim.nodes()} - {LIBRARY_BACKEND, None}:
            problem = f"it was compiled for {', '.join(sorted(others))}, and only {LIBRARY_BACKEND} runs without Python"
        elif any(partition.is_dynamic for partition in partitions):
            problem = "some shapes depend on the data; `delegate compile` leaves such nodes to the interpreter"
        with self._lock:
            self._is_behind = True
            if spelt_out(options) != self._options:
                self._options, self._subgraphs = spelt_out(options), {}
            self._threads = options.number_of_threads
            if fingerprint:
                key = fingerprint.computation, subgraph.number
                first_values = {x.handle: subgraph.array(x.handle).tobytes() for x in claim.state}
                new = _Subgraph(claim.waves, partitions, problem, claim.state, first_values)
                if self._subgraphs.get(key) != new:
                    self._subgraphs[key] = new
            if subgraph.number == self.entry_subgraph:
                self._whole_model, self.needs_interpreter = None, problem or _why_not_whole(claim) or _NOT_YET

    def add_inlined(self, number: int, fingerprint: Fingerprint | None) -> None:
        """Record that the library must skip this callee. The file is written once its callers are compiled."""
        if fingerprint:
            with self._lock:
                self._is_behind = True
                self._subgraphs.setdefault((fingerprint.computation, number), _Subgraph([], [], ""))

    def add_variant(
        self,
        subgraph: HostSubgraph,
        fingerprint: Fingerprint | None,
        claim: ClaimRecord,
        partition: Partition,
        inputs: Inputs,
        variant: Variant,
    ) -> None:
        saved, pipeline = variant.save(inputs), variant.pipeline
        with self._lock:
            self._is_behind |= bool(saved) or not self.needs_python
            known = self._subgraphs.get((fingerprint.computation, subgraph.number)) if fingerprint else None
            if not known or known.problem:
                return
            if not (saved and pipeline.is_one_call and all(x.backend == LIBRARY_BACKEND for x in pipeline.calls)):
                known.problem = f"not all of it could be saved as code of {LIBRARY_BACKEND}"
                return
            content, blobs = saved
            self.archive.add_blobs(blobs)
            known.variants.setdefault(partition.nodes[0], {})[repr(inputs)] = content
            if subgraph.number == self.entry_subgraph and not _why_not_whole(claim):
                self._add_whole_model(subgraph, known, variant)

    def write(self) -> None:
        with self._lock:
            if self._is_behind:
                self.add_to_archive()
                self.archive.write()
                self._is_behind = False

    def add_to_archive(self) -> None:
        subgraphs = record(*(subgraph.to_bytes(*key) for key, subgraph in self._subgraphs.items()))
        known, ports = self._whole_model or (None, b"")
        code = record(known.partition_record(known.partitions[0])) if known else b""
        whole_model, threads = record(self.needs_interpreter, code + ports), integers([self._threads])
        library = record(self._options, threads, EXTENT_TABLE, subgraphs, whole_model, self.description)
        self.archive.add_target(self.target, library)

    def _add_whole_model(self, subgraph: HostSubgraph, known: _Subgraph, variant: Variant) -> None:
        if variant.handed_back:
            self.needs_interpreter = self.needs_interpreter and f"it is {variant.handed_back}"
            return
        (partition,) = known.partitions
        slots = {variant.ports.tensors[slot]: variant.pipeline.slots[slot] for slot in variant.pipeline.results}
        variables = [index for index in partition.inputs if subgraph.raw(index).is_variable]
        inputs, outputs = self.ports or (
            [index for index in sorted(side) if index not in variables]
            for side in (partition.inputs, partition.outputs)
        )
        if not {*inputs, *variables} >= set(partition.inputs) or not {*inputs, *slots} >= set(outputs):
            self.needs_interpreter = "an output of the model is stored in it, or a tensor has no source"
            return

        def port(index: int) -> bytes:
            tensor, slot = subgraph.raw(index), slots.get(index)
            present = slot.shape if slot else abi.read_ints(tensor.dims)
            shape, *limits = self.input_shapes.get(index, (present, (), ()))
            element_size = as_dtype(abi.ELEMENT_TYPES[tensor.type]).itemsize
            fill = tensor.zero_point if tensor.is_variable and tensor.type == _INT8 else 0  # as TFLite resets it
            numbers = integers([index, tensor.type, 0, tensor.zero_point, fill, element_size])
            first = known.first_values.get(index, b"")
            name, scale = (self.names.get(index) or subgraph.name(index)) + "\0", struct.pack("<d", tensor.scale)
            return record(name, numbers, scale, integers(shape), first, *map(integers, limits))

        kept = dict.fromkeys([*variables, *known.first_values, *slots])
        others = [index for index in kept if index not in (*inputs, *outputs)]
        self._whole_model = known, record(*(record(*map(port, side)) for side in (inputs, outputs, others)))
        self.needs_interpreter = ""


@functools.cache
def recorder_for(archive: Archive, target: CpuTarget | None) -> Recorder:
    """The Recorder shared by all the delegates that save to this archive for this target."""
    return Recorder(archive, target, writes_as_it_goes=True)


def _why_not_whole(claim: ClaimRecord) -> str:
    rows = claim.nodes()
    if left := [row["op"] for row in rows if not row["backend"]]:
        return f"{len(left)} of its {len(rows)} nodes stay with the interpreter, the first a {left[0]}"
    return "" if len(claim.partitions) == 1 else "it is not one partition"


def spelt_out(options: Options) -> bytes:
    """The options that affect compilation, spelt as for `load_delegate`, as alternating keys and values."""
    values = {**vars(options), **options.backend_options}
    texts: list[str] = []
    for name, value in values.items():
        if name not in OPTIONS_OUTSIDE_THE_KEY:
            text = ",".join(value) if isinstance(value, tuple) else str(value)
            texts += name.replace("_", "-") + "\0", (text.lower() if isinstance(value, bool) else text) + "\0"
    return record(*map(os.fsencode, texts))
