"""Collects what a delegate claims and compiles, and writes it as a cached network. docs/formats.md has the layout."""

from __future__ import annotations

import dataclasses
import functools
import os
import struct
import threading
from collections.abc import Iterable, Sequence

from ..backend import Blob, DiskCache, Options
from ..backend.cache import entry_bytes, entry_name
from ..backend.cached_network import save_cached_network
from ..backend.records import integers, record
from ..runtime.partition_cache import OPTIONS_OUTSIDE_THE_KEY, SavedPipeline
from ..runtime.specialization import Inputs
from . import abi
from .claim_record import Partition
from .compiled import CompiledPartition
from .delegation import CLAIM, Delegation
from .fingerprint import Fingerprint
from .option_layouts import EXTENT_TABLE
from .state import State

LIBRARY_BACKEND = "CpuAcc"  # the one whose code the C library can load
_INT8 = 9
_NOT_YET = "its tensors were never allocated"


@dataclasses.dataclass
class _Subgraph:
    waves: Sequence[Sequence[int]]
    partitions: list[Partition]
    problem: str
    """Why the library cannot run it, if so."""
    state: Sequence[State] = ()
    variants: dict[int, dict[bytes, bytes]] = dataclasses.field(default_factory=dict, compare=False)
    """By a partition's first node, and then by the shapes of its inputs."""

    def to_bytes(self, computation: int, number: int) -> bytes:
        def partition_bytes(partition: Partition) -> bytes:
            variants = self.variants.get(partition.nodes[0], {})
            return record(integers(partition.nodes), integers(partition.inputs), record(*variants.values()))

        waves, partitions = record(*map(integers, self.waves)), record(*map(partition_bytes, self.partitions))
        state = integers(field for each in self.state for field in each)
        return record(struct.pack("<Qq", computation, number), self.problem, waves, partitions, state)


class Recorder:
    def __init__(self, path: str, writes_as_it_goes: bool) -> None:
        self._path, self._writes_as_it_goes = path, writes_as_it_goes
        self._lock = threading.RLock()
        self._entries: dict[str, bytes] = {}
        self._blobs: dict[Blob, int] = {}
        self._options, self._threads = b"", 0
        self._subgraphs: dict[tuple[int, int], _Subgraph] = {}
        self._whole_model = b""
        self._is_behind = False
        """Whether the file lacks something that was recorded."""
        self.needs_interpreter = _NOT_YET
        """Why the file cannot run without TFLite; empty if it can."""
        self.entry_subgraph = 0
        self.ports: tuple[Sequence[int], Sequence[int]] | None = None
        """The model's inputs and outputs. The host does not tell their order, so by default it is by index."""

    @property
    def needs_python(self) -> str:
        """Why the library cannot run the file by itself; empty if it can."""
        return next((subgraph.problem for subgraph in self._subgraphs.values() if subgraph.problem), "")

    def add_claim(self, delegation: Delegation) -> None:
        claim, options, number = delegation.claim, delegation.backends[0].options, delegation.subgraph.number
        partitions, problem = list(claim.partitions.values()), ""
        if others := {row["backend"] for row in claim.nodes()} - {LIBRARY_BACKEND, None}:
            problem = f"it was compiled for {', '.join(sorted(others))}, and only {LIBRARY_BACKEND} runs without Python"
        elif any(partition.is_dynamic for partition in partitions):
            problem = "some shapes depend on the data; `delegate compile` leaves such nodes to the interpreter"
        with self._lock:
            self._is_behind = True
            self._add_entry(delegation, CLAIM, claim.to_bytes())
            if _spelt_out(options) != self._options:
                self._options, self._subgraphs = _spelt_out(options), {}
            self._threads = options.number_of_threads
            if delegation.fingerprint:
                key = delegation.fingerprint.computation, number
                new = _Subgraph(claim.waves, partitions, problem, claim.state)
                if self._subgraphs.get(key) != new:
                    self._subgraphs[key] = new
            if number == self.entry_subgraph:
                self._whole_model, self.needs_interpreter = b"", problem or _why_not_whole(delegation) or _NOT_YET
            if self._writes_as_it_goes and not self._is_waiting(delegation):
                self.write()

    def add_inlined(self, number: int, fingerprint: Fingerprint | None) -> None:
        """Have the library leave a callee alone. The file is written when the callers have been compiled."""
        if fingerprint:
            with self._lock:
                self._is_behind = True
                self._subgraphs.setdefault((fingerprint.computation, number), _Subgraph([], [], ""))

    def add_partition(
        self, delegation: Delegation, partition: Partition, inputs: Inputs, compiled: CompiledPartition
    ) -> None:
        fingerprint, number, saved = delegation.fingerprint, delegation.subgraph.number, compiled.save()
        with self._lock:
            is_news = bool(saved) or not self.needs_python
            if saved:
                self._add_entry(delegation, (partition, inputs), saved[0])
                self._positions(saved[1].blobs)
            subgraph = self._subgraphs.get((fingerprint.computation, number)) if fingerprint else None
            if subgraph and not subgraph.problem:
                if saved and all(call.backend == LIBRARY_BACKEND for call in compiled.pipeline.calls):
                    variant = self._variant(partition, inputs, compiled, saved[1])
                    subgraph.variants.setdefault(partition.nodes[0], {})[_shapes(inputs.shapes)] = variant
                    if number == self.entry_subgraph and not _why_not_whole(delegation):
                        self._add_whole_model(delegation, partition, compiled, variant)
                else:
                    subgraph.problem = f"not all of it could be saved as code of {LIBRARY_BACKEND}"
            self._is_behind |= is_news
            if self._writes_as_it_goes and self._is_behind and not self._is_waiting(delegation, besides=partition):
                self.write()

    def write(self) -> None:
        with self._lock:
            subgraphs = record(*(subgraph.to_bytes(*key) for key, subgraph in self._subgraphs.items()))
            whole_model = record(self.needs_interpreter, self._whole_model)
            for_library = record(self._options, integers([self._threads]), EXTENT_TABLE, subgraphs, whole_model)
            save_cached_network(self._path, {**DiskCache.used_entries(), **self._entries}, self._blobs, for_library)
            self._is_behind = False

    def _is_waiting(self, delegation: Delegation, besides: Partition | None = None) -> bool:
        """Whether more of the subgraph is about to be compiled, so that a large file would be written many times."""
        return any(node.current is None and node.partition is not besides for node in delegation.nodes)

    def _add_entry(self, delegation: Delegation, name: object, content: bytes) -> None:
        if delegation.cache:
            key = delegation.cache.key(name)
            self._entries[entry_name(key)] = entry_bytes(key, content)

    def _positions(self, blobs: Iterable[Blob]) -> list[int]:
        return [self._blobs.setdefault(blob, len(self._blobs)) for blob in blobs]

    def _variant(
        self, partition: Partition, inputs: Inputs, compiled: CompiledPartition, saved: SavedPipeline
    ) -> bytes:
        pipeline, tensors = compiled.pipeline, compiled.tensors_by_slot()
        copies: list[int] = []
        for slot, output in zip(pipeline.results, compiled.outputs, strict=True):
            source = ~self._blobs[saved.constants[slot]] if slot in saved.constants else tensors[slot]
            if source != output:
                copies += output, source, pipeline.slots[slot].nbytes
        return record(
            _shapes(inputs.shapes),
            integers(partition.outputs),
            _shapes(pipeline.slots[slot].shape for slot in pipeline.results[: len(partition.outputs)]),
            integers(self._positions(saved.workloads[0] if pipeline.calls else ())),
            integers(field for argument in (compiled.arguments() if pipeline.calls else ()) for field in argument),
            integers(copies),
        )

    def _add_whole_model(
        self, delegation: Delegation, partition: Partition, compiled: CompiledPartition, variant: bytes
    ) -> None:
        subgraph = delegation.subgraph
        first_values = {x.home: subgraph.sibling(x.subgraph, 0).raw(x.first_value) for x in delegation.claim.state}
        variables = [index for index in partition.inputs if subgraph.raw(index).is_variable]
        inputs, outputs = self.ports or (
            [index for index in sorted(side) if index not in variables]
            for side in (partition.inputs, partition.outputs)
        )
        if not {*inputs, *variables} >= set(partition.inputs) or not {*inputs, *compiled.outputs} >= set(outputs):
            self.needs_interpreter = "an output of the model is stored in it, or a tensor has no source"
            return
        results = [compiled.pipeline.slots[slot] for slot in compiled.pipeline.results]
        slots = dict(zip(compiled.outputs, results, strict=True))

        def port(index: int) -> bytes:
            tensor, slot = subgraph.raw(index), slots.get(index)
            shape, nbytes = (slot.shape, slot.nbytes) if slot else (abi.read_ints(tensor.dims), tensor.bytes)
            fill = tensor.zero_point if tensor.is_variable and tensor.type == _INT8 else 0  # as TFLite resets it
            numbers = integers([index, tensor.type, nbytes, tensor.zero_point, fill])
            first = abi.read_bytes(first_values[index]).tobytes() if index in first_values else b""
            return record(subgraph.name(index) + "\0", numbers, struct.pack("<d", tensor.scale), integers(shape), first)

        kept = dict.fromkeys([*variables, *first_values, *compiled.outputs])
        others = [index for index in kept if index not in (*inputs, *outputs)]
        self._whole_model = record(variant, *(record(*map(port, side)) for side in (inputs, outputs, others)))
        self.needs_interpreter = ""


def recorder_for(path: str) -> Recorder:
    """One for each file, which so gathers all the models that a process saves there."""
    return _recorder_for(os.path.abspath(path))


@functools.cache
def _recorder_for(path: str) -> Recorder:
    return Recorder(path, writes_as_it_goes=True)


def _why_not_whole(delegation: Delegation) -> str:
    rows = delegation.claim.nodes()
    if left := [row["op"] for row in rows if not row["backend"]]:
        return f"{len(left)} of its {len(rows)} nodes stay with the interpreter, the first a {left[0]}"
    return "" if len(delegation.claim.partitions) == 1 else "it is not one partition"


def _shapes(shapes: Iterable[Sequence[int]]) -> bytes:
    return record(*map(integers, shapes))


def _spelt_out(options: Options) -> bytes:
    """The options that bear on the code, as `load_delegate` would be given them: keys and values in turn."""
    values = {**vars(options), **options.backend_options}
    texts: list[str] = []
    for name, value in values.items():
        if name not in OPTIONS_OUTSIDE_THE_KEY:
            text = ",".join(value) if isinstance(value, tuple) else str(value)
            texts += name.replace("_", "-") + "\0", (text.lower() if isinstance(value, bool) else text) + "\0"
    return record(*map(os.fsencode, texts))
