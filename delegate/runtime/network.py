"""A graph, compiled for its backends."""

from __future__ import annotations

import os
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..backend import Backend, Lifetime, Options, Timing, Workload, aligned_bytes, plan_memory
from ..backend.bundle import save_bundle
from ..errors import BackendUnavailableError, BackendWarning, ExecutionError
from ..graph import Array, Graph, Node, Tensor, ops
from .diagnostics import Profile, log, print_tensor
from .drawing import Box, Wire, serialize_to_dot
from .exclusion import Candidate, barred_backends, check_excluded_ops
from .partition import partition
from .passes import fold_constants, remove_dead_nodes, simplify
from .placement import Barred, Placement, describe_reasons, open_backends, place

DEFAULT_BACKENDS = ("CpuAcc", "CpuRef")


@dataclass(frozen=True)
class Stage:
    """A compiled partition. Its inputs and outputs are the tensors that are transferred through host memory."""

    backend: str
    nodes: tuple[Node[Any], ...]
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    workload: Workload


def load(graph: Graph, backends: Sequence[str] | str = DEFAULT_BACKENDS, **options: object) -> Network:
    """Compile a graph. Each node goes to the first of `backends` that supports it."""
    parsed = Options.parse({"backends": backends, **options})
    check_excluded_ops(
        parsed, {*(name for name in dir(ops) if name[0].isupper()), *(node.op.name for node in graph.nodes)}
    )
    barred = barred_backends(parsed, dict(enumerate(Candidate(node.op.name, node.name) for node in graph.nodes)))
    network = Network(graph, open_backends(parsed), {graph.nodes[index].output: barred[index] for index in barred})
    network.totals = Profile.if_enabled(parsed, network)
    if parsed.serialize_to_dot:
        serialize_to_dot(network.boxes(), parsed.serialize_to_dot)
    return network


class Network:
    """What `load` returns. Runs from several threads take turns."""

    def __init__(self, graph: Graph, backends: Sequence[Backend], barred: Barred | None = None) -> None:
        options = backends[0].options
        self.inputs = dict(graph.inputs)
        self.totals: Profile | None = None
        """If set, every run is timed step by step and added to it."""
        # Lengths are results like any other until `run` applies them.
        results = [*graph.outputs.values(), *graph.lengths.values()]
        self._names, self._trimmed = list(graph.outputs), list(graph.lengths)
        whole = Graph.of(graph.inputs, graph.nodes, {str(index): tensor for index, tensor in enumerate(results)})
        whole = remove_dead_nodes(fold_constants(whole))
        self.results = tuple(whole.outputs.values())
        self._printed = {tensor for node in whole.nodes for tensor in node.outputs} if options.debug_data else set()
        whole.outputs.update({f"printed {index}": tensor for index, tensor in enumerate(self._printed)})
        self.placements, self.stages = _compile(whole, list(backends), barred or {})
        self._between = _allocate_between(self.stages, set(self.results))
        self._locks: dict[int, threading.Lock] = {}
        if options.save_cached_network:
            save_bundle(options.cached_network_filepath)

    @property
    def is_observed(self) -> bool:
        """Whether `execute` does more than run the workloads, so that it must not be bypassed."""
        return self.totals is not None or bool(self._printed)

    def run(self, inputs: Mapping[str, ArrayLike]) -> dict[str, Array]:
        """The outputs by name, as new arrays."""
        results = self._new_results()
        self.execute(self._checked(inputs), results)
        outputs = dict(zip(self._names, results, strict=False))
        for name, length in zip(self._trimmed, results[len(self._names) :], strict=True):
            outputs[name] = outputs[name][: int(length)]
        return outputs

    def profile(self, inputs: Mapping[str, ArrayLike]) -> list[tuple[Stage, list[Timing]]]:
        """Run once, and time the steps of each stage."""
        with self._lock:
            calls = self._calls(self._checked(inputs), self._new_results())
            return [(stage, stage.workload.profile(*arrays)) for stage, arrays in calls]

    def execute(self, inputs: Sequence[Array], results: Sequence[Array]) -> None:
        """Fill arrays for `self.results` from arrays for `self.inputs`. They are trusted, as by `Workload.run`."""
        with self._lock:
            for stage, arrays in self._calls(inputs, results):
                if self.totals is None:
                    stage.workload.run(*arrays)
                else:
                    self.totals.add(stage.backend, stage.nodes[0].name, stage.workload.profile(*arrays))
                if self._printed:
                    for tensor, array in zip(stage.outputs, arrays[1], strict=True):
                        print_tensor(stage.backend, tensor, array)

    def boxes(self) -> list[Box]:
        """The nodes that a run computes, for a drawing."""

        def wires(tensors: Sequence[Tensor]) -> tuple[Wire, ...]:
            return tuple(Wire(tensor, tensor.name, tensor.type) for tensor in tensors if tensor.data is None)

        why = {node: describe_reasons(placement.reasons) for node, placement in self.placements.items()}
        return [
            Box(node.op.name, node.name, stage.backend, why[node], wires(node.inputs), wires(node.outputs))
            for stage in self.stages
            for node in stage.nodes
        ]

    @property
    def _lock(self) -> threading.Lock:
        """One for each process, since a forked child would wait for ever for a run that its parent had begun."""
        return self._locks.setdefault(os.getpid(), threading.Lock())

    def _calls(
        self, inputs: Sequence[Array], results: Sequence[Array]
    ) -> Iterator[tuple[Stage, tuple[list[Array], list[Array]]]]:
        """Each stage with its arrays; afterwards, copy the results that no stage wrote in place."""
        arrays = {
            **self._between,
            **dict(zip(self.results, results, strict=True)),
            **dict(zip(self.inputs.values(), inputs, strict=True)),
        }
        lookup: Callable[[Tensor], Array] = arrays.__getitem__
        for stage in self.stages:
            yield stage, (list(map(lookup, stage.inputs)), list(map(lookup, stage.outputs)))
        for tensor, result in zip(self.results, results, strict=True):
            source = arrays[tensor] if tensor.data is None else tensor.data
            if source is not result:
                np.copyto(result, source)

    def _new_results(self) -> list[Array]:
        return [np.empty(tensor.shape, tensor.dtype) for tensor in self.results]

    def _checked(self, given: Mapping[str, ArrayLike]) -> list[Array]:
        if not isinstance(given, Mapping):
            raise ExecutionError(f"the inputs {list(self.inputs)} are given by name, in a dict")
        if set(given) != set(self.inputs):
            raise ExecutionError(f"the graph's inputs are {list(self.inputs)}, but {list(given)} were given")
        return [_as_input(tensor, given[name]) for name, tensor in self.inputs.items()]


def _as_input(tensor: Tensor, values: ArrayLike) -> Array:
    """Arrays must have the input's type; Python numbers and lists are converted if that loses no integer."""
    try:
        array = np.asarray(values, order="C")
    except ValueError as error:
        raise ExecutionError(f"the values for input {tensor} do not make an array: {error}") from None
    if not hasattr(values, "dtype") and array.dtype.kind in "biuf":
        converted = array.astype(tensor.dtype)
        if tensor.dtype.kind not in "biu" or np.array_equal(converted, array):
            array = converted
    if (array.shape, array.dtype) != (tensor.shape, tensor.dtype):
        raise ExecutionError(f"input {tensor} was given {array.dtype}{list(array.shape)}")
    return array


def _compile(graph: Graph, backends: list[Backend], barred: Barred) -> tuple[dict[Node[Any], Placement], list[Stage]]:
    placements = place(graph, backends, barred)
    stages: list[Stage] = []
    for part in partition(graph, placements):
        start = time.perf_counter()
        try:
            may_change = part.backend.wants_simplified_graphs and not part.is_match
            simplified = simplify(part.graph, part.backend) if may_change else part.graph
            workload = part.backend.compile(simplified)
        except BackendUnavailableError as error:
            problem = f"{part.backend.name} cannot run this graph: {error}"
            if len(backends) == 1:
                raise BackendUnavailableError(problem) from error
            warnings.warn(problem, BackendWarning, stacklevel=4)
            placements, stages = _compile(graph, [other for other in backends if other is not part.backend], barred)
            for placement in placements.values():
                placement.reasons[part.backend.name] = str(error)
            break
        log.info(
            "%s compiled %d nodes in %.3f s", part.backend.name, len(part.graph.nodes), time.perf_counter() - start
        )
        inputs, outputs = tuple(part.graph.inputs.values()), tuple(part.graph.outputs.values())
        stages.append(Stage(part.backend.name, tuple(part.graph.nodes), inputs, outputs, workload))
    return placements, stages


def _allocate_between(stages: Sequence[Stage], results: set[Tensor]) -> dict[Tensor, Array]:
    """Host arrays, in one arena, for the tensors that pass from one stage to another."""
    last_use = {tensor: index for index, stage in enumerate(stages) for tensor in stage.inputs}
    plan = plan_memory(
        {
            tensor: Lifetime(tensor.type.nbytes, index, last_use.get(tensor, index))
            for index, stage in enumerate(stages)
            for tensor in stage.outputs
            if tensor not in results
        }
    )
    arena = aligned_bytes(plan.nbytes)
    return {tensor: np.ndarray(tensor.shape, tensor.dtype, arena, offset) for tensor, offset in plan.offsets.items()}
