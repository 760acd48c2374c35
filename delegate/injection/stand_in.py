"""Lets a program read intermediate tensors, which fused kernels do not write.

The first read of such a tensor opens a copy of the model in which it is an output, and replays the last run there. From
the next run on, that copy replaces the interpreter.
"""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from ..tflite.host.flatbuffer import FlatModel
from .history import History, Host, Place

_COPIES_BEFORE_ALL = 2  # after this many copies for one run, the next copy exposes every tensor


class _Copy(NamedTuple):
    content: bytes | None
    """The model's bytes, which `host` points into. A tuple frees its items in reverse, so these outlive it."""
    host: Host
    kept: frozenset[Place]
    """The tensors that have become outputs."""


class StandIn:
    """Replaces the native object inside an `Interpreter`, and so has the same method names.

    Signature runners and the functions from `tensor()` call that object too. Only a signature runner passes a subgraph
    when it writes an input. It runs straight afterwards, so the old input need not be saved.
    """

    def __init__(self, host: Host, model: FlatModel, reopen: Callable[[bytes], Host], has_device: bool) -> None:
        # These two come first so that they are freed before the delegates, which `reopen` holds.
        self._running = _Copy(None, host, frozenset())
        self._replayed: _Copy | None = None
        """A copy that has replayed the last run, to supply the tensors that `_running` does not expose."""
        self._model, self._reopen = model, reopen
        entries = {0, *map(host.GetSubgraphIndexFromSignature, host.GetSignatureDefs())}
        self._history = History(host, model, entries, has_device)
        self._ends = {(x, index) for x in entries for index in (*model.inputs(x), *model.outputs(x))}
        self._intermediates: dict[int, set[int]] = {}
        self._wanted = self._running.kept
        self._is_allocated: dict[int, bool] = {}
        """For each subgraph that was ever allocated: False between a resize and the next allocation."""
        self._copies_of_this_run = 0

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_running").host, name)

    def Invoke(self, subgraph: int = 0) -> Any:
        """Record the run, after switching to a copy that exposes any newly read tensors."""
        if self._wanted is not self._running.kept:
            self._switch()
        self._replayed, self._copies_of_this_run = None, 0
        host = self._running.host
        try:  # noqa: SIM105  (`suppress` would add a tenth to a small model's run)
            self._history.before_run(host, subgraph)
        except ValueError:  # the tensors are not allocated, which Invoke will report
            pass
        return host.Invoke(subgraph)

    def GetTensor(self, index: int, subgraph: int = 0) -> Any:
        """Read a tensor, from a copy of the model if it is an intermediate."""
        copy = self._running if (subgraph, index) in self._ends else self._copy_with(subgraph, index)
        return copy.host.GetTensor(index, subgraph)

    def SetTensor(self, index: int, value: Any, subgraph: int | None = None) -> Any:
        """Write a tensor, after saving its old value if a replay needs that."""
        if subgraph is None:
            self._history.before_write(self._running.host, index)
        place = subgraph or 0, index
        copy = self._running if place in self._ends else self._copy_with(*place)
        copy.host.SetTensor(index, value, place[0])
        self._history.filled.add(place)

    def tensor(self, base: object, index: int, subgraph: int = 0) -> Any:
        """A view of a tensor. It holds `base`, by which `Interpreter` counts views, and the copy that owns it."""
        self._history.before_write(self._running.host, index)
        copy = self._copy_with(subgraph, index)
        return copy.host.tensor((base, copy), index, subgraph)

    def ResizeInputTensor(self, index: int, shape: Any, strict: bool, subgraph: int | None = None) -> Any:
        """Resize an input, after saving the last run's inputs."""
        if subgraph is None:
            self._history.before_resize(self._running.host)
        self._running.host.ResizeInputTensor(index, shape, strict, subgraph or 0)
        if (subgraph or 0) in self._is_allocated:
            self._is_allocated[subgraph or 0] = False

    def AllocateTensors(self, *subgraph: int) -> Any:
        """Allocate, and keep the replayed copy's shapes in step."""
        number = subgraph[0] if subgraph else 0
        self._running.host.AllocateTensors(*subgraph)
        self._is_allocated[number] = True
        self._history.forget_state(number)
        if self._replayed:
            self._history.copy_shapes(self._running.host, self._replayed.host, number)

    def ResetVariableTensors(self) -> Any:
        """Reset the state, which the next run then records again."""
        self._history.forget_state(0)
        return self._running.host.ResetVariableTensors()

    def OutputIndices(self) -> Any:
        """The original model's outputs, without those that were added."""
        return self._running.host.OutputIndices()[: len(self._model.outputs(0))]

    def interpreter(self) -> Any:
        """Return the raw pointer. The program may use it at any time, so this copy is kept alive for good."""
        self._pinned = self._running
        return self._running.host.interpreter()

    def _copy_with(self, subgraph: int, index: int) -> _Copy:
        """The copy that can supply a tensor. Even an intermediate with memory needs one, as later nodes reuse it."""
        place = subgraph, index
        if place in self._ends or place in self._running.kept or subgraph not in self._is_allocated:
            return self._running
        if subgraph not in self._intermediates:
            self._intermediates[subgraph] = self._model.intermediates(subgraph)
        if index not in self._intermediates[subgraph]:
            return self._running
        wanted = self._wanted | {place}
        if not (self._replayed and place in self._replayed.kept):
            self._copies_of_this_run += 1
            others = self._intermediates[subgraph] if self._copies_of_this_run > _COPIES_BEFORE_ALL else ()
            self._replayed = self._replay(wanted | {(subgraph, other) for other in others})
        self._wanted = wanted
        return self._replayed

    def _replay(self, kept: frozenset[Place]) -> _Copy:
        outputs = {subgraph: list(self._model.outputs(subgraph)) for subgraph, _ in kept}
        for subgraph, index in sorted(kept):
            outputs[subgraph].append(index)
        try:
            content = self._model.with_outputs(outputs)
            copy = _Copy(content, self._reopen(content), kept)
            self._history.replay(self._running.host, copy.host)
            for subgraph in filter(self._is_allocated.get, self._is_allocated):
                self._history.copy_shapes(self._running.host, copy.host, subgraph)
        except (RuntimeError, ValueError) as error:
            cure = "read it once before the first run, or pass experimental_preserve_all_tensors=True"
            raise ValueError(f"multidelegate cannot recover this intermediate tensor ({error}); {cure}") from error
        return copy

    def _switch(self) -> None:
        """Continue in a copy that exposes exactly the tensors that were read."""
        if sys.getrefcount(self._running) > 2:  # the program holds views of this copy
            return
        with contextlib.suppress(ValueError):  # the next read raises this error again
            is_ready = self._replayed and self._replayed.kept == self._wanted
            copy = self._replayed if self._replayed and is_ready else self._replay(self._wanted)
            for subgraph in self._is_allocated:
                self._history.copy_values(self._running.host, copy.host, subgraph)
            self._running = copy
        self._wanted = self._running.kept
