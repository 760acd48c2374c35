"""Looks for the node at which a backend goes wrong in a compiled graph.

Each node runs apart, on the reference's inputs, so that no error can hide behind another or be blamed on a neighbour.
Then so do the nodes that the backend fuses, and pairs of neighbours. Last comes the graph as a whole, for faults such
as memory that is reused too early. A group that fails is cut ever shorter, to find the node with which it begins to.
"""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from ..backend import Backend
from ..backend.tolerance import EXACT, Tolerance
from ..graph import Array, Graph, Node, Tensor
from ..graph.ops.control import Control, inner_nodes
from ..runtime.compilation import Compilation
from ..runtime.pipeline import Pipeline
from ..runtime.support import ask_accuracy
from .groups import Bench, Group, Unit, benches, fused_units, neighbours
from .reference import Trace, Values
from .verdicts import Judge
from .ways import other_ways


class Fault(NamedTuple):
    nodes: tuple[Node[Any], ...]
    """The wrong node, after any loops and branches that hold it."""
    mismatch: str


class Examination:
    """Of the nodes that `backend` has in a compilation. What it compiles serves any number of runs."""

    def __init__(self, compilation: Compilation, backend: Backend, relative: float | None = None) -> None:
        """A result within the L2 error `relative` passes as well."""
        self._compilation, self._backend = compilation, backend
        self.nodes = [node for stage in compilation.stages for node in stage.nodes]
        own = {node: each.match for node in self.nodes if (each := compilation.placements[node]).backend is backend}
        self._units: list[Unit] = list(dict.fromkeys(match.nodes if match else (node,) for node, match in own.items()))
        self._own = {*own, *(inner for node in own for inner in inner_nodes(node))}
        self._judge = Judge(self._stated, relative)
        self._alone: dict[Graph | None, list[Bench]] = {}
        self._fused: list[Bench] | None = None
        self._has_tried_other_ways = False

    def close(self) -> None:
        for bench in itertools.chain(self._fused or (), *self._alone.values()):
            bench.pipeline.close()

    def trace(self, inputs: Sequence[Array], known: Values | None = None) -> Trace:
        return Trace(self.nodes, dict(zip(self._compilation.inputs, inputs, strict=True)), known)

    def judged_alone(self) -> list[Node[Any]]:
        """The nodes that `wrong_node` has seen so far."""
        return [node for bench in self._alone.get(None, ()) for group in bench.groups for node in group.nodes]

    def any_fault(self, inputs: Sequence[Array], results: Sequence[Array], known: Values | None = None) -> Fault | None:
        """In a run that gave these results. `known` is as for Trace."""
        trace = self.trace(inputs, known)
        arguments = [trace.values[tensor] for tensor in self._compilation.inputs]
        if fault := self.wrong_node(trace) or self._wrong_fusion(trace, arguments):
            return fault
        if any(ours.tobytes() != theirs.tobytes() for ours, theirs in zip(inputs, arguments, strict=True)):
            results = self._results_of(self._compilation.pipeline, arguments)
        return self.wrong_whole(trace, results) or self._wrong_way(trace, arguments)

    def wrong_node(self, trace: Trace) -> Fault | None:
        return next(self._wrong_nodes(None, self._units, trace.values, trace), None)

    def wrong_whole(self, trace: Trace, results: Sequence[Array]) -> Fault | None:
        if not self._units:
            return None
        whole = Group(tuple((node,) for node in self.nodes), self._compilation.results)
        found = dict(zip(whole.outputs, results, strict=True))
        if not (mismatch := self._judge.mismatch(whole, found, trace.values, trace.most_turns)):
            return None
        if len(self.nodes) == 1:
            return Fault((self.nodes[0],), mismatch[1])
        tensor, how = mismatch
        last = next((unit[-1] for unit in self._units if tensor in unit[-1].outputs), self._units[-1][-1])
        return self._shortened(self._units, trace) or Fault((last,), f"in the whole run, in {tensor.name!r}, {how}")

    def _wrong_nodes(self, graph: Graph | None, units: Sequence[Unit], values: Values, trace: Trace) -> Iterator[Fault]:
        if graph not in self._alone:
            self._alone[graph] = list(benches([Group((unit,), unit[-1].outputs) for unit in units], self._backend))
        for bench in self._alone[graph]:
            for group, found in bench.run(values):
                node = group.nodes[-1]
                for inner in node.op.graphs.values() if isinstance(node.op, Control) else ():
                    for call in trace.calls[inner]:
                        for fault in self._wrong_nodes(inner, [(each,) for each in inner.nodes], call, trace):
                            yield Fault((node, *fault.nodes), fault.mismatch)
                if mismatch := self._judge.mismatch(group, found, values, trace.most_turns):
                    yield Fault((node,), mismatch[1])

    def _wrong_fusion(self, trace: Trace, inputs: Sequence[Array]) -> Fault | None:
        if self._fused is None:
            steps = zip(
                self._compilation.stages, self._compilation.pipeline.profile(inputs, self._new_results()), strict=True
            )
            timings = [timing for stage, each in steps if stage.backend == self._backend.name for timing in each]
            fused = list(map(self._group, fused_units(self._units, timings)))
            pairs = list(neighbours(self._units, fused, self._compilation.results))
            self._fused = list(benches([*fused, *pairs], self._backend))
        for bench in self._fused:
            for group, found in bench.run(trace.values):
                if mismatch := self._judge.mismatch(group, found, trace.values, trace.most_turns):
                    return self._shortened(group.units, trace) or Fault((group.nodes[-1],), _together(*mismatch))
        return None

    def _wrong_way(self, trace: Trace, inputs: Sequence[Array]) -> Fault | None:
        ways = other_ways(self._compilation.pipeline, self._backend) if not self._has_tried_other_ways else ()
        self._has_tried_other_ways = True
        for way, pipeline in ways:
            if fault := self.wrong_whole(trace, self._results_of(pipeline, inputs)):
                return Fault(fault.nodes, f"{way}, {fault.mismatch}")
        return None

    def _shortened(self, units: Sequence[Unit], trace: Trace) -> Fault | None:
        """None if the fault does not show again."""

        def mismatch_up_to(last: int) -> str | None:
            group = self._group(units[: last + 1])
            for bench in benches([group], self._backend):
                ((_, found),) = bench.run(trace.values)
                if mismatch := self._judge.mismatch(group, found, trace.values, trace.most_turns):
                    return _together(*mismatch)
            return None

        last = bisect.bisect_left(range(len(units)), True, key=lambda last: mismatch_up_to(last) is not None)
        how = mismatch_up_to(last) if last < len(units) else None
        return Fault((units[last][-1],), how) if how else None

    def _group(self, units: Sequence[Unit]) -> Group:
        return Group.of(units, self.nodes, self._compilation.results)

    def _stated(self, node: Node[Any]) -> Tolerance:
        return ask_accuracy(self._backend, node) if node in self._own else EXACT

    def _results_of(self, pipeline: Pipeline, inputs: Sequence[Array]) -> list[Array]:
        results = self._new_results()
        pipeline.execute([array.copy() for array in inputs], results)
        return results

    def _new_results(self) -> list[Array]:
        return [self._compilation.pipeline.new_result(position) for position in range(len(self._compilation.results))]


def _together(output: Tensor, mismatch: str) -> str:
    return f"once it is delegated too, in output {output.name!r}, {mismatch}"
