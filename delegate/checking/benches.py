"""Runs groups of nodes in isolation from the rest of their graph. A compiled set of groups is called a bench."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

from ..backend import Backend
from ..errors import BackendUnavailableError, UnsupportedError
from ..graph import Graph, Node, Tensor
from ..runtime.compilation import Compilation
from ..runtime.opening import reference_backend
from .groups import Group
from .reference import Values
from .running import run_guarded

_BATCH_BYTES, _KEPT_BYTES = 64 << 20, 256 << 20


class Bench:
    """Several groups compiled side by side as one graph. They may share nodes, since each gets its own tensors."""

    def __init__(self, groups: Sequence[Group], backend: Backend, foreign: Collection[Node[Any]] = ()) -> None:
        """CpuRef runs the `foreign` nodes, and `backend` runs the rest."""
        self._groups = groups
        self._inputs: dict[Tensor, Tensor] = {}
        nodes, outputs, barred = [], [], {}
        for group in groups:
            own = {tensor: dataclasses.replace(tensor) for node in group.nodes for tensor in node.outputs}
            for node in group.nodes:
                inputs = tuple(own.get(tensor) or self._input(tensor) for tensor in node.inputs)
                nodes.append(Node(node.op, inputs, tuple(own[tensor] for tensor in node.outputs), node.name))
                if node in foreign:
                    barred[own[node.output]] = {backend.name: "another backend has it"}
            outputs += [own[tensor] for tensor in group.outputs]
        graph = Graph.of(_numbered(self._inputs.values()), nodes, _numbered(outputs))
        backends = [backend, reference_backend()] if barred else [backend]
        self._pipeline = Compilation(graph, backends, barred, as_written=True).pipeline

    def run(self, values: Values) -> list[tuple[Group, Values]]:
        """Run on the inputs in `values`, and return each group with its outputs."""
        tensors = [*self._inputs, *(tensor for group in self._groups for tensor in group.outputs)]
        results = iter(run_guarded(self._pipeline, tensors, [values[tensor] for tensor in self._inputs]))
        return [(group, {tensor: next(results) for tensor in group.outputs}) for group in self._groups]

    def close(self) -> None:
        """Free the compiled workloads."""
        self._pipeline.close()

    def _input(self, tensor: Tensor) -> Tensor:
        return self._inputs.setdefault(tensor, dataclasses.replace(tensor)) if tensor.data is None else tensor


class Benches:
    """A cache of compiled benches. Large benches are not kept, and it is emptied if the device runs out of memory."""

    def __init__(self) -> None:
        self._kept: dict[tuple[Group, ...], Bench] = {}
        self._room = _KEPT_BYTES

    def run(
        self,
        groups: Sequence[Group],
        backend: Backend,
        values: Values,
        foreign: Collection[Node[Any]] = (),
        keep: bool = True,
    ) -> Iterator[tuple[Group, Values]]:
        """Run the groups on as few benches as memory allows. A group that does not fit even by itself is skipped."""
        nbytes = sum(tensor.type.nbytes for group in groups for tensor in group.outputs)
        fits = len(groups) == 1 or 0 < nbytes <= _BATCH_BYTES
        if fits and (bench := self._kept.get(key := tuple(groups)) or self._compile(groups, backend, foreign)):
            with contextlib.ExitStack() as stack:
                if key not in self._kept and keep and nbytes <= self._room:
                    self._kept[key], self._room = bench, self._room - nbytes
                if key not in self._kept:
                    stack.callback(bench.close)
                found = bench.run(values)
            yield from found
        elif len(groups) > 1:
            for half in groups[: len(groups) // 2], groups[len(groups) // 2 :]:
                yield from self.run(half, backend, values, foreign, keep)

    def close(self) -> None:
        """Close and forget all the cached benches."""
        while self._kept:
            self._kept.popitem()[1].close()

    def _compile(self, groups: Sequence[Group], backend: Backend, foreign: Collection[Node[Any]]) -> Bench | None:
        try:
            return Bench(groups, backend, foreign)
        except (BackendUnavailableError, UnsupportedError):
            self._room = -1
        if not self._kept:
            return None
        self.close()
        return self._compile(groups, backend, foreign)


def _numbered(tensors: Iterable[Tensor]) -> dict[str, Tensor]:
    return {str(position): tensor for position, tensor in enumerate(tensors)}
