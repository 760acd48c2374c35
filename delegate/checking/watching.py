"""Records the inputs and the results of each partition of a model, and checks them afterwards."""

from __future__ import annotations

import functools
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from ..graph import Array, Graph, Node
from ..graph.ops.control import inner_nodes
from ..runtime.compilation import Compilation
from ..runtime.placement.asymmetry import is_symmetric
from ..runtime.placement.support import ask_accuracy
from ..tflite import NodeReport
from ..tflite.claim.claim import node_name
from ..tflite.claim.record import Partition
from ..tflite.host.fingerprint import Fingerprint
from ..tflite.host.offer import OfferedSubgraph
from ..tflite.run.compiler import Graphs
from ..tflite.run.delegation import Delegation
from ..tflite.run.inspectable import InspectableDelegate
from ..tolerance import EXACT
from .benches import Benches
from .examination import Examination
from .inspector import GraphInspector
from .tolerances import rounds
from .verdicts import Fault

# Limits on what is recorded, since a loop that TFLite runs may call a partition endlessly and with ever new shapes.
_FIRST_CALLS, _MOST_SHAPES = 2, 8


class HostValues(NamedTuple):
    """The values of a subgraph's tensors under TFLite's reference kernels, by tensor index."""

    subgraph: int
    inputs: Mapping[int, Array]
    computed: Mapping[int, Array]


class _Watch:
    def __init__(self, subgraph: int, graphs: Graphs, examination: Examination) -> None:
        self.subgraph, self.graphs, self.examination = subgraph, graphs, examination
        self.calls: list[tuple[list[Array], list[Array]]] = []
        """The inputs and the results of the first few calls, and of the last."""
        graphs.compilation.pipeline.watcher = functools.partial(self._keep, self.calls)

    @staticmethod
    def _keep(calls: list[tuple[list[Array], list[Array]]], inputs: Sequence[Array], results: Sequence[Array]) -> None:
        calls[_FIRST_CALLS:] = [([array.copy() for array in inputs], [array.copy() for array in results])]

    def faults(self, host: HostValues | None) -> Iterator[Fault]:
        known = {}
        if host and host.subgraph == self.subgraph:
            for index, tensor in self.graphs.tensors.items():
                is_input = tensor in self.graphs.compilation.inputs  # an LSTM cell may have overwritten a model input
                array = host.inputs.get(index) if is_input and index in host.inputs else host.computed.get(index)
                if array is not None and (array.shape, array.dtype) == (tensor.shape, tensor.dtype):
                    known[tensor] = array
        for inputs, results in list(self.calls):
            if fault := self.examination.any_fault(inputs, results, known):
                yield fault


class Watcher(ABC):
    """Checks what the first backend of a delegate or an inspector has computed."""

    first_backend: str

    def __init__(self, relative: float | None) -> None:
        """A result also passes if its relative L2 error is at most `relative`."""
        self._relative = relative
        self._benches = Benches()
        self._watches: list[_Watch] = []

    @abstractmethod
    def report(self) -> list[NodeReport]:
        """Where each node was placed, and why."""

    @abstractmethod
    def graphs(self) -> list[tuple[int, Graphs]]:
        """Each graph compiled so far, with its subgraph number."""

    @property
    def is_exact(self) -> bool:
        """Whether no node so far does float arithmetic or has a stated accuracy."""
        for watch in self._watches:
            for outer, placement in watch.graphs.compilation.placements.items():
                for node in (outer, *inner_nodes(outer)):
                    if rounds(node) or (placement.backend and ask_accuracy(placement.backend, node) != EXACT):
                        return False
        return True

    def left_as_written(self) -> set[tuple[int, int]]:
        """The (subgraph, index) of each node that `asymmetric_activations` did not change to use zero points."""
        reports = [each for each in self.report() if not each.backend]
        for subgraph, graphs in self.graphs():
            for outer in graphs.compilation.agreed:
                for node in filter(is_symmetric, (outer, *inner_nodes(outer))):
                    reports.append(self._report_on(subgraph, graphs, (outer, node)))
        return {(each.subgraph, each.index) for each in reports}

    def judged_alone(self) -> int:
        """How many of the model's nodes were checked in isolation."""
        nodes = ((x, node) for x in self._watches for node in x.examination.nodes if node in x.examination.judged_alone)
        return len({(watch.subgraph, watch.graphs.origins[node.output]) for watch, node in nodes})

    def left_out(self) -> list[NodeReport]:
        """The nodes that were excused because they met NaN or infinity, which their backend does not preserve."""
        found = (
            self._report_on(x.subgraph, x.graphs, (node,)) for x in self._watches for node in x.examination.left_out
        )
        return sorted({each.number: each for each in found}.values(), key=lambda each: (each.subgraph, each.index))

    def examine(self, host: HostValues | None = None) -> tuple[NodeReport, str] | None:
        """Check the calls since the last `examine`. Returns the first wrong node and its error, or None."""
        in_order = sorted(self._watches, key=lambda x: (x.subgraph, min(x.graphs.origins.values(), default=0)))
        found = next(((watch, fault) for watch in in_order for fault in watch.faults(host)), None)
        for watch in self._watches:
            watch.calls.clear()
        if not found:
            return None
        watch, fault = found
        return self._report_on(watch.subgraph, watch.graphs, fault.nodes), fault.mismatch

    def close(self) -> None:
        """Free device memory now, without waiting for the garbage collector. No run may follow."""
        self._benches.close()
        for watch in self._watches:
            watch.graphs.compilation.pipeline.close()
        self._watches.clear()

    def _watch(self, subgraph: int, graphs: Graphs) -> None:
        backends = (placement.backend for placement in graphs.compilation.placements.values())
        if backend := next((each for each in backends if each and each.name == self.first_backend), None):
            examination = Examination(graphs.compilation, backend, self._benches, self._relative)
            self._watches.append(_Watch(subgraph, graphs, examination))

    def _report_on(self, subgraph: int, graphs: Graphs, nodes: Sequence[Node[Any]]) -> NodeReport:
        """The report on the node at fault. `nodes` is as in Fault."""
        index = graphs.origins[nodes[0].output]
        return next(each for each in self.report() if (each.subgraph, each.index) == (subgraph, index))


class WatchingInspector(GraphInspector, Watcher):
    """A Watcher for graphs."""

    def __init__(self, backends: Sequence[str] | str, relative: float | None = None, **options: object) -> None:
        GraphInspector.__init__(self, backends, **options)
        Watcher.__init__(self, relative)

    def _on_graph(self, graph: Graph, compilation: Compilation) -> None:
        super()._on_graph(graph, compilation)
        self._watch(*self.graphs()[-1])


class WatchingDelegate(InspectableDelegate, Watcher):
    """A Watcher for TFLite models."""

    def __init__(self, backends: Sequence[str] | str, relative: float | None = None, **options: object) -> None:
        InspectableDelegate.__init__(self, backends, **options)
        Watcher.__init__(self, relative)
        self.keep_graphs()
        self._shapes: Counter[tuple[int, int]] = Counter()

    def close(self) -> None:
        super().close()
        self.delegations.clear()

    def _delegation(self, subgraph: OfferedSubgraph, fingerprint: Fingerprint | None) -> Delegation:
        delegation = super()._delegation(subgraph, fingerprint)
        delegation.on_compiled = functools.partial(self._on_compiled, subgraph.number)
        return delegation

    def _on_compiled(self, subgraph: int, partition: Partition, graphs: Graphs) -> None:
        self._shapes[subgraph, partition.nodes[0]] += 1
        if self._shapes[subgraph, partition.nodes[0]] <= _MOST_SHAPES:
            self._watch(subgraph, graphs)

    def _report_on(self, subgraph: int, graphs: Graphs, nodes: Sequence[Node[Any]]) -> NodeReport:
        outer = super()._report_on(subgraph, graphs, nodes)
        callers = [each.compiler.subgraph for each in self.delegations if each.subgraph.number == subgraph]
        bodies = (body for x in callers if len(nodes) > 1 for body in x.called_by(x.nodes[outer.index]))
        for body in bodies:
            for inner in body.nodes.values():
                if node_name(body, inner) == nodes[-1].name:
                    return NodeReport(body.number, inner.index, inner.op, nodes[-1].name, outer.backend)
        return outer
