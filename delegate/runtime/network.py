"""`load`, and the network that it returns."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ..backend import Backend, Options, Timing
from ..errors import ExecutionError
from ..graph import Array, DType, Graph, Node, Tensor
from .diagnostics import Profile
from .graph_key import graph_key
from .loader import LoadedGraph, Loader, Observer
from .opening import open_backends
from .pipeline import Stage

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from .drawing import Box
    from .placement.placement import Barred, Placement

DEFAULT_BACKENDS = ("CpuAcc", "CpuRef")
RunGraph = Callable[[LoadedGraph, Sequence[Array]], list[Array]]
"""Runs one graph on its inputs and returns its results. It may also time the run."""


def load(graph: Graph, backends: Sequence[str] | str = DEFAULT_BACKENDS, **options: object) -> Network:
    """Compile a graph, or restore it from the cache. Each node goes to the first of `backends` that supports it."""
    parsed = Options.parse({"backends": backends, **options})
    _check_excluded_ops(graph, parsed)
    return _network(graph, Loader(open_backends(parsed)))


def load_observed(graph: Graph, options: Options, observer: Observer) -> Network:
    """`load`, for code that examines what the compiler does. Nothing is restored, and `observer` sees each graph."""
    _check_excluded_ops(graph, options)
    return _network(graph, Loader(open_backends(options), observer))


def _check_excluded_ops(graph: Graph, options: Options) -> None:
    if options.exclude_ops:
        from ..graph import ops
        from .placement.exclusion import check_excluded_ops

        named = () if isinstance(graph, ModelGraph) else (node.op.name for node in graph.nodes)
        check_excluded_ops(options, {*(name for name in dir(ops) if name[0].isupper()), *named})


def _network(graph: Graph, loader: Loader) -> Network:
    network = graph.network(loader) if isinstance(graph, ModelGraph) else network_of(graph, loader)
    network.totals = Profile.if_enabled(loader.options, network)
    return network


def network_of(graph: Graph, loader: Loader, is_whole: bool = True) -> Network:
    """A network for a snapshot of the graph. Later edits of the graph have no effect on it."""
    copy = Graph.of(graph.inputs, graph.nodes, graph.outputs)
    copy.lengths, copy._bounds = dict(graph.lengths), dict(graph._bounds)
    return Network._of(loader, loader.load(graph_key(copy), lambda: copy, is_whole), copy.inputs)


class ModelGraph(Graph, ABC):
    """A graph that stands for a model of another format. It may need several graphs, so it loads itself."""

    @abstractmethod
    def network(self, loader: Loader) -> Network:
        """Load the model."""


class Network:
    """A loaded graph, as `load` returns it. Runs from several threads are serialised.

    This class runs one graph, and a subclass may run several.
    """

    totals: Profile | None
    """If set, every run is timed step by step and added to it."""

    def __init__(self, graph: Graph, backends: Sequence[Backend], barred: Barred | None = None) -> None:
        loader = Loader(backends)
        self._set_up(loader, loader.load(None, lambda: graph, barred=barred or {}), graph.inputs)

    @classmethod
    def _of(cls, loader: Loader, loaded: LoadedGraph, inputs: Mapping[str, Tensor]) -> Network:
        network = cls.__new__(cls)
        network._set_up(loader, loaded, inputs)
        return network

    def _set_up(self, loader: Loader, loaded: LoadedGraph, inputs: Mapping[str, Tensor]) -> None:
        self._loader, self._loaded, self._inputs = loader, loaded, dict(inputs)
        self._used: Sequence[LoadedGraph] = [loaded]
        """The graphs that `stages`, `placements` and `boxes` describe."""
        self.totals = None

    @property
    def inputs(self) -> dict[str, Tensor]:
        """The input tensors by name."""
        return self._inputs

    @property
    def results(self) -> tuple[Tensor, ...]:
        """The tensors that `execute` fills: the outputs, followed by their lengths."""
        return self._loaded.compilation.results

    @property
    def stages(self) -> list[Stage]:
        """The compiled partitions, in the order in which they run."""
        return [stage for loaded in self._used for stage in loaded.compilation.stages]

    @property
    def placements(self) -> dict[Node[Any], Placement]:
        """For each node, the backend that runs it and the reasons why earlier backends declined."""
        return {node: x for loaded in self._used for node, x in loaded.compilation.placements.items()}

    @property
    def _whole(self) -> Network | None:
        """The network that runs the model as one graph, if there is one."""
        return self

    def run(self, inputs: Mapping[str, ArrayLike]) -> dict[str, Array]:
        """Run on inputs given by name, and return the outputs by name, as new arrays."""
        loaded = self._loaded
        return loaded.by_name(loaded.run(loaded.ready_arrays(inputs) or self._checked(inputs), self.totals))

    def profile(self, inputs: Mapping[str, ArrayLike]) -> list[tuple[Stage, list[Timing]]]:
        """Run once, and time the steps of each stage."""
        timings: list[tuple[Stage, list[Timing]]] = []
        self._run(inputs, lambda loaded, arrays: loaded.run_timed(arrays, timings))
        return timings

    def _run(self, inputs: Mapping[str, ArrayLike], run_graph: RunGraph) -> dict[str, Array]:
        return self._loaded.by_name(run_graph(self._loaded, self._checked(inputs)))

    def execute(self, inputs: Sequence[Array], results: Sequence[Array]) -> None:
        """Fill arrays for `self.results` from arrays for `self.inputs`. As in `Workload.run`, they are not checked."""
        self._loaded.pipeline.execute(inputs, results, self.totals)

    def close(self) -> None:
        """Free the backends' resources now, without waiting for garbage collection. Leaving a `with` does this too."""
        self._loader.close()

    def __enter__(self) -> Network:
        return self

    def __exit__(self, *_exception: object) -> None:
        self.close()

    def boxes(self) -> list[Box]:
        """The nodes that a run computes, for a drawing."""
        from .drawing import boxes_of

        return [box for loaded in self._used for box in boxes_of(loaded.compilation)]

    def _checked(self, given: Mapping[str, ArrayLike]) -> list[Array]:
        if not isinstance(given, Mapping):
            raise ExecutionError(f"the inputs {list(self.inputs)} are given by name, in a dict")
        if set(given) != set(self.inputs):
            raise ExecutionError(f"the graph's inputs are {list(self.inputs)}, but {list(given)} were given")
        return [_as_input(tensor, given[name]) for name, tensor in self.inputs.items()]


def _as_input(tensor: Tensor, values: ArrayLike) -> Array:
    array = as_array(values, tensor.dtype, tensor.name)
    if (array.shape, array.dtype) != (tensor.shape, tensor.dtype):
        raise ExecutionError(f"input {tensor} was given {array.dtype}{list(array.shape)}")
    return array


def as_array(values: ArrayLike, dtype: DType, name: str) -> Array:
    """Convert an input to an array. Arrays keep their type; numbers and lists get `dtype` if no integer changes."""
    try:
        array = np.asarray(values, order="C")
    except ValueError as error:
        raise ExecutionError(f"the values for input {name!r} do not make an array: {error}") from None
    if not hasattr(values, "dtype") and array.dtype.kind in "biuf":
        converted = array.astype(dtype)
        if dtype.kind not in "biu" or np.array_equal(converted, array):
            return converted
    return array
