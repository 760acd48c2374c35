"""Keeps verdicts and compiled partitions on disk, under keys that a front end can make without building a graph."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..backend import Backend, Blob
from ..backend.blobs import find_blob
from ..backend.cache import CacheFolder, read_entry, write_entry
from ..backend.sources import source_hash
from ..dtypes import as_dtype
from ..errors import BackendUnavailableError
from .closing import close_each
from .opening import absent_with_custom_ops, reference_backend
from .pipeline import Call, Pipeline, Slot

# Every other option is part of the key. A backend's own key covers the last two if its code depends on them.
OPTIONS_OUTSIDE_THE_KEY = (
    "cached_network_filepath",
    "save_cached_network",
    "logging_severity",
    "serialize_to_dot",
    "enable_internal_profiling",
    "backend_options",  # those that a backend declares are among its fields
    "number_of_threads",
    "cpu_target",
)


class SavedPipeline(NamedTuple):
    description: dict[str, Any]
    """For JSON. It refers to the blobs by name."""
    workloads: list[Sequence[Blob]]
    constants: dict[int, Blob]

    @property
    def blobs(self) -> list[Blob]:
        return [*(blob for workload in self.workloads for blob in workload), *self.constants.values()]


class PartitionCache:
    """The entries of one model under one set of backends and options."""

    def __init__(self, model: str, backends: Sequence[Backend], backend_keys: Sequence[str]) -> None:
        self._open_backends = backends
        self._backends = {backend.name: backend for backend in backends}
        options = [item for x in backends for item in vars(x.options).items() if item[0] not in OPTIONS_OUTSIDE_THE_KEY]
        options = [item for item in options if item[0] != "backends"]  # their names may be spelt in any case
        sources = source_hash("delegate"), reference_backend().cache_key()  # that backend folds the constants
        self._prefix = repr((sources, model, list(self._backends), backend_keys, options))
        self._folder = CacheFolder()

    @classmethod
    def if_possible(cls, model: str, backends: Sequence[Backend]) -> PartitionCache | None:
        """`model` must name all that the front end's translation depends on."""
        keys = [backend.cache_key() for backend in backends if "cache_key" in vars(type(backend))]
        stated = [key for key in keys if key is not None]
        is_complete = len(stated) == len(backends) and not absent_with_custom_ops(backends)
        return cls(model, backends, stated) if is_complete else None

    def key(self, name: object) -> str:
        return f"{self._prefix} {name!r}"

    def get(self, name: object) -> bytes | None:
        return read_entry(self.key(name), self._folder)

    def put(self, name: object, content: bytes) -> None:
        write_entry(self.key(name), content, self._folder)

    def restore(self, description: dict[str, Any]) -> Pipeline | None:
        """None if a blob is gone, or a backend now declines."""
        names = [*(name for *_, blobs in description["calls"] for name in blobs), *description["constants"].values()]
        found = {name: blob for name in names if (blob := find_blob(name, self._folder))}
        if not found.keys() >= set(names):
            return None
        calls: list[Call] = []
        for backend, name, nodes, inputs, outputs, blobs in description["calls"]:
            try:
                workload = self._backends[backend].restore([found[each] for each in blobs])
            except BackendUnavailableError:  # compiling will meet it again, and knows what to do
                workload = None
            if workload is None:
                close_each(call.workload for call in calls)
                return None
            calls.append(Call(backend, name, nodes, inputs, outputs, workload))
        slots = [Slot(tuple(shape), dtype, nbytes) for shape, dtype, nbytes in description["slots"]]
        constants = {
            int(slot): found[name].data.view(as_dtype(slots[int(slot)].dtype)).reshape(slots[int(slot)].shape)
            for slot, name in description["constants"].items()
        }
        pipeline = Pipeline(slots, calls, description["results"], constants, self._open_backends)
        pipeline.open_slots = dict(description["open slots"])
        return pipeline


def save_pipeline(pipeline: Pipeline) -> SavedPipeline | None:
    """None if some workload cannot be saved."""
    workloads = [blobs for call in pipeline.calls if (blobs := call.workload.save()) is not None]
    if len(workloads) < len(pipeline.calls) or pipeline.printed:
        return None
    constants = {slot: Blob.of(np.ascontiguousarray(data)) for slot, data in pipeline.constants.items()}
    description = {
        "slots": pipeline.slots,
        "calls": [(*call[:-1], [x.name for x in blobs]) for call, blobs in zip(pipeline.calls, workloads, strict=True)],
        "open slots": list(pipeline.open_slots.items()),
        "results": pipeline.results,
        "constants": {slot: blob.name for slot, blob in constants.items()},
    }
    return SavedPipeline(description, workloads, constants)


def to_json(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()
