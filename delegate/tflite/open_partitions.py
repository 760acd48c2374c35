"""Partitions with open sizes, from the cache or from the compiler."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any

from ..errors import UnsupportedError
from ..runtime.diagnostics import log
from ..runtime.partition_cache import PartitionCache, to_json
from ..runtime.specialization import Inputs, Opener, Opening
from ..sizes import Formulas
from .claim_record import Partition
from .compiled import CompiledPartition

_MOST_STORED = 16


class OpenPartitions(Opener[CompiledPartition]):
    def __init__(
        self, partition: Partition, compile_for: Callable[[Inputs], CompiledPartition], cache: PartitionCache | None
    ) -> None:
        self._partition, self._compile_for, self._cache = partition, compile_for, cache
        self._name = partition, "open sizes"

    def compile(self, inputs: Inputs) -> CompiledPartition:
        compiled = self._compile_for(inputs)
        if compiled.moves or not all(isinstance(source, int) for source in compiled.inputs):
            raise UnsupportedError("it needs another backend, or values that Python reads before each run")
        return compiled

    def store(self, compiled: CompiledPartition, opening: Opening) -> None:
        if self._cache and (saved := compiled.save()):
            self._cache.put(self._name, to_json([(opening, saved[0].decode()), *self._stored()][:_MOST_STORED]))

    def restore(self, inputs: Inputs) -> tuple[CompiledPartition, Opening] | None:
        for (form, places, formulas), entry in self._stored():
            opening = Opening(form, places, Formulas(*formulas))
            suits = opening.results_for(inputs) is not None
            if suits and self._cache and (compiled := CompiledPartition.restore(entry.encode(), self._cache)):
                log.info("restored %d nodes with open sizes from the cache", len(self._partition.nodes))
                return compiled, opening
        return None

    def _stored(self) -> Any:
        return json.loads((self._cache and self._cache.get(self._name)) or "[]")
