"""Compiles a graph: it places the nodes, cuts them into partitions, and has each backend compile its own."""

from __future__ import annotations

import time
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ..backend import Backend, TooLargeError
from ..errors import BackendUnavailableError, BackendWarning, OptionError, blamed, describe_error
from ..graph import Graph, Node, Tensor
from ..text import describe_nodes
from .closing import close_each
from .diagnostics import log
from .passes import fold_constants, remove_dead_nodes, simplify
from .pipeline import Pipeline, Slot, Stage, WorkloadCall
from .placement.partition import Partition, halves, partition
from .placement.placement import Barred, Placement, as_agreed, place, place_node
from .placement.support import CHECK_RAISED, ask_worthwhile
from .shapes.size_folding import with_sizes_as_nodes


class Compilation:
    """A compiled graph. `pipeline` runs it, and may outlive this object.

    The pipeline's results are the graph's outputs, followed by their lengths.
    """

    def __init__(self, graph: Graph, backends: Sequence[Backend], barred: Barred, as_written: bool = False) -> None:
        """With `as_written`, no node is replaced by its asymmetric form."""
        results = [*graph.outputs.values(), *graph.lengths.values()]
        whole = Graph.of(graph.inputs, graph.nodes, {str(index): tensor for index, tensor in enumerate(results)})
        whole = with_sizes_as_nodes(
            remove_dead_nodes(fold_constants(whole, None if as_written else backends[0].options))
        )
        self.inputs, self.results = tuple(graph.inputs.values()), tuple(whole.outputs.values())
        printed = [tensor for node in whole.nodes for tensor in node.outputs] if backends[0].options.debug_data else []
        whole.outputs.update({f"printed {index}": tensor for index, tensor in enumerate(printed)})
        search = _Search(backends, barred, {} if printed else graph._bounds, as_written)
        self.agreed, self.stages = search.settle(whole)
        """`agreed` has the placements of the nodes in their final forms, which may be the asymmetric ones."""
        self.placements = dict(zip(whole.nodes, self.agreed.values(), strict=True))
        self.lost_a_backend = search.met_a_fault
        """Whether a backend proved unavailable or faulty, which may be different at the next start."""

        self.pipeline = self._pipeline(backends, printed)

    @property
    def had_a_faulty_check(self) -> bool:
        """Whether a backend's support check raised. Then nothing is cached, so that each start warns."""
        return any(x.startswith(CHECK_RAISED) for each in self.placements.values() for x in each.reasons.values())

    def _pipeline(self, backends: Sequence[Backend], printed: Sequence[Tensor]) -> Pipeline:
        tensors, results = [*self.inputs, *self.results], set(self.results)
        tensors += (tensor for stage in self.stages for tensor in stage.outputs if tensor not in results)
        # a tensor that is listed twice gets its first slot
        slots = {tensor: index for index, tensor in reversed(list(enumerate(tensors)))}
        copies = {
            index: slots[tensor] if tensor.data is None else tensor.data
            for index, tensor in enumerate(self.results, len(self.inputs))
            if tensor.data is not None or slots[tensor] != index
        }

        def call(stage: Stage) -> WorkloadCall:
            inputs, outputs = ([slots[tensor] for tensor in side] for side in (stage.inputs, stage.outputs))
            name, nodes = stage.nodes[0].name, describe_nodes(stage.nodes)
            return WorkloadCall(stage.backend, name, nodes, inputs, outputs, stage.workload)

        return Pipeline(
            [Slot(tensor.shape, tensor.dtype.name, tensor.type.nbytes) for tensor in tensors],
            len(self.inputs),
            len(self.results),
            list(map(call, self.stages)),
            copies,
            backends,
            {slots[tensor]: tensor.name for tensor in printed},
        )


class _Search:
    """Places and compiles the nodes. If a backend fails on some, it is barred from them and placement repeats."""

    def __init__(
        self, backends: Sequence[Backend], barred: Barred, bounds: Mapping[Tensor, Tensor], as_written: bool
    ) -> None:
        self._backends, self._barred, self._bounds = backends, dict(barred), bounds
        self._as_written = as_written
        self._stages: dict[object, Stage] = {}
        """Every stage compiled so far, so that one refused partition does not recompile the others."""
        self._is_settled = self.met_a_fault = False

    def settle(self, graph: Graph) -> tuple[dict[Node[Any], Placement], list[Stage]]:
        kept: list[Stage] = []
        try:
            while not self._is_settled:
                self._is_settled = True
                placements = place(graph, self._backends, self._barred)
                placements = placements if self._as_written else as_agreed(placements)
                agreed = Graph.of(graph.inputs, placements, graph.outputs)
                stages = self._compile_all(agreed, partition(agreed, placements))
            kept = stages
            return placements, stages
        finally:
            close_each(stage.workload for stage in self._stages.values() if not any(stage is x for x in kept))

    def _compile_all(self, graph: Graph, parts: Sequence[Partition]) -> list[Stage]:
        for part in parts:
            answer = ask_worthwhile(part.backend, part.graph)
            if answer.reason is not None and self._have_another_backend(part):
                self._bar(part.backend, part.graph.nodes, answer.reason)
        stages: list[Stage] = []
        for part in parts if self._is_settled else ():
            try:
                stages += self._compile(part)
            except BackendUnavailableError as error:
                problem = f"{part.backend.name} cannot run this graph: {error}"
                if not self._have_another_backend(part):
                    raise BackendUnavailableError(problem) from error
                self._warn(problem)
                self._bar(part.backend, graph.nodes, str(error))
                break
        return stages

    def _compile(self, part: Partition) -> Iterator[Stage]:
        backend, nodes = part.backend, part.graph.nodes
        try:
            yield self._stage(part)
        except (BackendUnavailableError, OptionError, MemoryError):
            raise
        except Exception as error:
            if isinstance(error, TooLargeError) and len(nodes) > 1 and not part.is_match:
                for half in halves(part):
                    yield from self._compile(half)
                return
            cause = describe_error(error)
            if not self._have_another_backend(part):
                raise blamed(error, f"{backend.name}, compiling {describe_nodes(nodes)}") from error
            if not isinstance(error, TooLargeError):
                self._warn(f"{backend.name} failed to compile {describe_nodes(nodes)}: {cause}")
            self._bar(backend, nodes, cause)

    def _stage(self, part: Partition) -> Stage:
        graph, backend = part.graph, part.backend
        key = backend.name, tuple(graph.nodes), tuple(graph.inputs.values()), tuple(graph.outputs.values())
        if key not in self._stages:
            start = time.perf_counter()
            simplified = simplify(graph, backend) if backend.wants_simplified_graphs and not part.is_match else graph
            simplified._bounds = {x: n for x, n in self._bounds.items() if {x, n} <= simplified._variables}
            self._stages[key] = Stage(*key, backend.compile(simplified))
            log.info("%s compiled %d nodes in %.3f s", backend.name, len(graph.nodes), time.perf_counter() - start)
        return self._stages[key]

    def _have_another_backend(self, part: Partition) -> bool:
        others = [backend for backend in self._backends if backend is not part.backend]
        return all(place_node(node, others, self._barred.get(node.output, {})).backend for node in part.graph.nodes)

    def _bar(self, backend: Backend, nodes: Sequence[Node[Any]], reason: str) -> None:
        self._is_settled = False
        for node in nodes:
            self._barred[node.output] = {**self._barred.get(node.output, {}), backend.name: reason}

    def _warn(self, problem: str) -> None:
        self.met_a_fault = True
        warnings.warn(problem, BackendWarning, stacklevel=7)
