"""Compiles a graph: it places the nodes, cuts them into partitions, and has each backend compile its own."""

from __future__ import annotations

import time
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ..backend import Backend, Workload
from ..errors import BackendUnavailableError, BackendWarning
from ..graph import Graph, Node, Tensor, Varying
from .asymmetry import asymmetric_graph
from .diagnostics import log
from .partition import partition
from .passes import fold_constants, remove_dead_nodes, simplify
from .pipeline import Call, Pipeline, Slot
from .placement import Barred, Placement, place


@dataclass(frozen=True)
class Stage:
    """A compiled partition. Its inputs and outputs are the tensors that are transferred through host memory."""

    backend: str
    nodes: tuple[Node[Any], ...]
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    workload: Workload


class Compilation:
    """Its `pipeline` runs the graph, and outlives it. The results are the graph's outputs, and then their lengths."""

    def __init__(self, graph: Graph, backends: Sequence[Backend], barred: Barred) -> None:
        results = [*graph.outputs.values(), *graph.lengths.values()]
        whole = Graph.of(graph.inputs, graph.nodes, {str(index): tensor for index, tensor in enumerate(results)})
        if backends[0].options.asymmetric_activations:
            whole = asymmetric_graph(whole)
        whole = remove_dead_nodes(fold_constants(whole))
        self.results = tuple(whole.outputs.values())
        printed = [tensor for node in whole.nodes for tensor in node.outputs] if backends[0].options.debug_data else []
        whole.outputs.update({f"printed {index}": tensor for index, tensor in enumerate(printed)})
        self.lost_a_backend = False
        """Whether one turned out to be unfit, which may be otherwise at the next start."""
        self.placements, self.stages = self._compile(whole, list(backends), barred, graph.varying)

        tensors = [*graph.inputs.values(), *(x for stage in self.stages for x in stage.outputs), *self.results]
        slots = {tensor: position for position, tensor in enumerate(dict.fromkeys(tensors))}
        self.pipeline = Pipeline(
            [Slot(tensor.shape, tensor.dtype.name, tensor.type.nbytes) for tensor in slots],
            [
                Call(
                    x.backend, x.nodes[0].name, [slots[t] for t in x.inputs], [slots[t] for t in x.outputs], x.workload
                )
                for x in self.stages
            ],
            [slots[tensor] for tensor in self.results],
            {slots[tensor]: tensor.data for tensor in self.results if tensor.data is not None},
        )
        self.pipeline.printed = {slots[tensor]: tensor.name for tensor in printed}

    def _compile(
        self, graph: Graph, backends: list[Backend], barred: Barred, varying: Varying
    ) -> tuple[dict[Node[Any], Placement], list[Stage]]:
        placements = place(graph, backends, barred)
        stages: list[Stage] = []
        for part in partition(graph, placements):
            start, name = time.perf_counter(), part.backend.name
            try:
                may_change = part.backend.wants_simplified_graphs and not part.is_match
                simplified = simplify(part.graph, part.backend) if may_change else part.graph
                simplified.varying = varying
                workload = part.backend.compile(simplified)
            except BackendUnavailableError as error:
                problem = f"{name} cannot run this graph: {error}"
                if len(backends) == 1:
                    raise BackendUnavailableError(problem) from error
                warnings.warn(problem, BackendWarning, stacklevel=5)
                self.lost_a_backend = True
                others = [other for other in backends if other is not part.backend]
                placements, stages = self._compile(graph, others, barred, varying)
                for placement in placements.values():
                    placement.reasons[name] = str(error)
                break
            log.info("%s compiled %d nodes in %.3f s", name, len(part.graph.nodes), time.perf_counter() - start)
            inputs, outputs = tuple(part.graph.inputs.values()), tuple(part.graph.outputs.values())
            stages.append(Stage(name, tuple(part.graph.nodes), inputs, outputs, workload))
        return placements, stages
