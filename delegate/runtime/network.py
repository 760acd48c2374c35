"""A graph, compiled for its backends."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from ..backend import Backend, Options, Timing
from ..errors import ExecutionError
from ..garbage import rare_collections
from ..graph import Array, DType, Graph, Shape, Tensor, ops
from ..text import describe_reasons
from .compilation import Compilation, Stage
from .diagnostics import Profile
from .drawing import Box, Wire, serialize_to_dot
from .opening import open_backends
from .placement.exclusion import Candidate, barred_backends, check_excluded_ops
from .placement.placement import Barred
from .store import Archive

DEFAULT_BACKENDS = ("CpuAcc", "CpuRef")
Execute = Callable[["Network", Sequence[Array], Sequence[Array]], object]
"""How a run executes each compiled graph, given the arrays for its inputs and results."""


def load(graph: Graph, backends: Sequence[str] | str = DEFAULT_BACKENDS, **options: object) -> Network:
    """Compile a graph. Each node goes to the first of `backends` that supports it."""
    parsed = Options.parse({"backends": backends, **options})
    named = () if isinstance(graph, OpenGraph) else (node.op.name for node in graph.nodes)
    check_excluded_ops(parsed, {*(name for name in dir(ops) if name[0].isupper()), *named})
    opened = open_backends(parsed)

    def compile_graph(part: Graph) -> Network:
        candidates = dict(enumerate(Candidate(node.op.name, node.name) for node in part.nodes))
        barred = barred_backends(parsed, candidates, are_all=part is graph)
        network = Network(part, opened, {part.nodes[index].output: barred[index] for index in barred})
        if parsed.serialize_to_dot:
            serialize_to_dot(network.boxes(), parsed.serialize_to_dot)
        return network

    network = graph.network(opened, compile_graph) if isinstance(graph, OpenGraph) else compile_graph(graph)
    network.totals = Profile.if_enabled(parsed, network)
    return network


class OpenGraph(Graph, ABC):
    """A model that may need a graph of its own for each shape, and so makes its network itself."""

    @abstractmethod
    def network(self, backends: Sequence[Backend], compile_graph: Callable[[Graph], Network]) -> Network: ...


class Network:
    """What `load` returns. Runs from several threads take turns.

    This class runs one graph. A subclass that runs several replaces `_run`, and every public member but `run`,
    `profile` and `with`.
    """

    def __init__(self, graph: Graph, backends: Sequence[Backend], barred: Barred | None = None) -> None:
        options = backends[0].options
        self.inputs = dict(graph.inputs)
        self.totals: Profile | None = None
        """If set, every run is timed step by step and added to it."""
        self._names, self._trimmed = list(graph.outputs), list(graph.lengths)
        with rare_collections():
            compilation = self._compilation = Compilation(graph, backends, barred or {})
        self.results, self.placements, self.stages = compilation.results, compilation.placements, compilation.stages
        self._pipeline = compilation.pipeline
        if options.save_cached_network:
            Archive.at(options.cached_network_filepath).write()

    @property
    def _whole(self) -> Network | None:
        """The network that runs the loaded graph as one graph, if there is one."""
        return self

    def run(self, inputs: Mapping[str, ArrayLike]) -> dict[str, Array]:
        """The outputs by name, as new arrays."""
        return self._run(inputs, Network.execute)

    def profile(self, inputs: Mapping[str, ArrayLike]) -> list[tuple[Stage, list[Timing]]]:
        """Run once, and time the steps of each stage."""
        timings: list[tuple[Stage, list[Timing]]] = []
        self._run(inputs, lambda network, *arrays: timings.extend(network._time_steps(*arrays)))
        return timings

    def _run(self, inputs: Mapping[str, ArrayLike], execute: Execute) -> dict[str, Array]:
        results = self._new_results()
        execute(self, self._checked(inputs), results)
        outputs = dict(zip(self._names, results, strict=False))
        for name, length in zip(self._trimmed, results[len(self._names) :], strict=True):
            outputs[name] = outputs[name][: int(length)]
        return outputs

    def _time_steps(self, inputs: Sequence[Array], results: Sequence[Array]) -> list[tuple[Stage, list[Timing]]]:
        """`profile`, on arrays as for `execute`."""
        return list(zip(self.stages, self._pipeline.profile(inputs, results), strict=True))

    def execute(self, inputs: Sequence[Array], results: Sequence[Array]) -> None:
        """Fill arrays for `self.results` from arrays for `self.inputs`. They are trusted, as by `Workload.run`."""
        self._pipeline.execute(inputs, results, self.totals)

    def close(self) -> None:
        """Have the backends free what they hold now, and not when the network goes away. `with` does it too."""
        self._pipeline.close()

    def __enter__(self) -> Network:
        return self

    def __exit__(self, *_exception: object) -> None:
        self.close()

    def boxes(self) -> list[Box]:
        """The nodes that a run computes, for a drawing."""

        def wires(tensors: Sequence[Tensor]) -> tuple[Wire, ...]:
            return tuple(Wire(tensor, tensor.name, tensor.type) for tensor in tensors if tensor.data is None)

        why = {node.output: describe_reasons(placement.reasons) for node, placement in self.placements.items()}
        return [
            Box(node.op.name, node.name, stage.backend, why[node.output], wires(node.inputs), wires(node.outputs))
            for stage in self.stages
            for node in stage.nodes
        ]

    def _new_results(self) -> list[Array]:
        return self._pipeline.new_results()

    def _checked(self, given: Mapping[str, ArrayLike]) -> list[Array]:
        if not isinstance(given, Mapping):
            raise ExecutionError(f"the inputs {list(self.inputs)} are given by name, in a dict")
        if set(given) != set(self.inputs):
            raise ExecutionError(f"the graph's inputs are {list(self.inputs)}, but {list(given)} were given")
        inputs = zip(self.inputs.items(), self._pipeline.slots, strict=False)
        return [_as_input(tensor, slot.shape, given[name]) for (name, tensor), slot in inputs]


def _as_input(tensor: Tensor, shape: Shape, values: ArrayLike) -> Array:
    array = as_array(values, tensor.dtype, tensor.name)
    if (array.shape, array.dtype) != (shape, tensor.dtype):
        raise ExecutionError(f"input {tensor} was given {array.dtype}{list(array.shape)}")
    return array


def as_array(values: ArrayLike, dtype: DType, name: str) -> Array:
    """An array keeps its type; Python numbers and lists get the input's if that loses no integer."""
    try:
        array = np.asarray(values, order="C")
    except ValueError as error:
        raise ExecutionError(f"the values for input {name!r} do not make an array: {error}") from None
    if not hasattr(values, "dtype") and array.dtype.kind in "biuf":
        converted = array.astype(dtype)
        if dtype.kind not in "biu" or np.array_equal(converted, array):
            return converted
    return array
