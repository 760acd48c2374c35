"""Looks for the node at which a backend goes wrong in a compiled graph.

First each node runs alone on the reference's inputs, so that no error can hide behind another or be blamed on a
neighbour. Next come the groups that the backend fuses, and pairs of neighbours. Last comes the whole graph, to catch
faults such as memory that is reused too early. A group that fails is bisected to find the node that makes it fail. If a
stated accuracy makes the outputs too loose to judge, or a node cannot run alone, `interior` checks the whole graph.
"""

from __future__ import annotations

import bisect
import functools
import itertools
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from ..backend import Backend
from ..graph import Array, Node, Tensor
from ..graph.ops.attention import is_approximate
from ..graph.ops.control import Control, inner_nodes
from ..runtime.compilation import Compilation
from ..runtime.pipeline import Pipeline
from ..runtime.placement.support import ask_accuracy
from ..tolerance import EXACT, Tolerance
from .benches import Benches
from .differences import differing
from .groups import Group, Unit, fused_units, neighbours
from .interior import Interior
from .reference import Trace, Values, value_of
from .running import StrayWriteError, other_ways, run_guarded
from .verdicts import Fault, Judge


class Examination:
    """Examines the nodes that `backend` runs in a compilation. What it compiles on `benches` is reused across runs."""

    def __init__(
        self, compilation: Compilation, backend: Backend, benches: Benches, relative: float | None = None
    ) -> None:
        """A result also passes if its relative L2 error is at most `relative`."""
        self._compilation, self._backend, self._benches = compilation, backend, benches
        self.nodes = [node for stage in compilation.stages for node in stage.nodes]
        placements = {node: compilation.agreed[node] for node in self.nodes}
        units = list(dict.fromkeys(x.match.nodes if x.match else (node,) for node, x in placements.items()))
        self._units: list[Unit] = [unit for unit in units if placements[unit[-1]].backend is backend]
        self._own = {each for unit in self._units for node in unit for each in (node, *inner_nodes(node))}
        only_finite = () if backend.preserves_nan_and_infinity else self._own
        self._judge = Judge(stated := functools.partial(_stated, backend, self._own), relative, only_finite)
        self.left_out = self._judge.left_out
        # Approximate attention is checked as a fused group. The rounding that follows it loosens the outputs as much.
        self._has_stated_accuracy = any(stated(node) != EXACT and not is_approximate(node.op) for node in self._own)
        run = functools.partial(benches.run, backend=backend, foreign=set(self.nodes) - self._own)
        self._interior = Interior(units, compilation.results, self._judge, run)
        self.judged_alone: set[Node[Any]] = set()
        """The nodes that `wrong_node` has seen so far."""
        self._fused: list[Group] | None = None
        self._has_tried_other_ways = False

    def trace(self, inputs: Sequence[Array], known: Values | None = None) -> Trace:
        """Run the reference on these inputs. `known` is as for Trace."""
        return Trace(self.nodes, dict(zip(self._compilation.inputs, inputs, strict=True)), known)

    def results_of(self, pipeline: Pipeline, inputs: Sequence[Array], is_aligned: bool = True) -> list[Array]:
        """Run the compilation's pipeline, or one from `other_ways`. Raises StrayWriteError."""
        return run_guarded(pipeline, [*self._compilation.inputs, *self._compilation.results], inputs, is_aligned)

    def any_fault(self, inputs: Sequence[Array], results: Sequence[Array], known: Values | None = None) -> Fault | None:
        """The first fault in a run that gave these results. `known` is as for Trace."""
        try:
            return self._any_fault(inputs, results, self.trace(inputs, known))
        except StrayWriteError as error:
            makers = (node for node in self.nodes if error.tensor in node.outputs and not error.is_input)
            readers = (node for node in self.nodes if error.tensor in node.inputs)
            return Fault((next(itertools.chain(makers, readers, self.nodes)),), str(error))

    def wrong_node(self, trace: Trace) -> Fault | None:
        """Run each node alone on the reference's inputs, and return the first fault."""
        return next(self._wrong_nodes(self._units, trace.values, trace), None)

    def wrong_whole(self, trace: Trace, results: Sequence[Array], must_look_inside: bool = False) -> Fault | None:
        """Check the results of a run of the whole graph. `must_look_inside` also checks its intermediate tensors."""
        if not self._units:
            return None
        whole = Group(tuple((node,) for node in self.nodes), self._compilation.results)
        found = dict(zip(whole.outputs, results, strict=True))
        is_unclear = self._has_stated_accuracy and any(
            differing(found[x], value_of(x, trace.values)).any() for x in found
        )
        if len(self.nodes) > 1 and (must_look_inside or is_unclear):
            verdict = self._interior.verdict({x: trace.values[x] for x in self._compilation.inputs}, found)
            if verdict:
                return None if verdict is True else verdict
        if not (mismatch := self._judge.mismatch(whole, found, trace.values, trace.most_iterations)):
            return None
        if len(self.nodes) == 1:
            return Fault((self.nodes[0],), mismatch[1])
        tensor, how = mismatch
        last = next((unit[-1] for unit in self._units if tensor in unit[-1].outputs), self._units[-1][-1])
        return self._shortened(self._units, trace) or Fault((last,), f"in the whole run, in {tensor.name!r}, {how}")

    def _any_fault(self, inputs: Sequence[Array], results: Sequence[Array], trace: Trace) -> Fault | None:
        arguments = [trace.values[tensor] for tensor in self._compilation.inputs]
        if fault := self.wrong_node(trace) or self._wrong_fusion(trace, arguments):
            return fault
        if any(ours.tobytes() != theirs.tobytes() for ours, theirs in zip(inputs, arguments, strict=True)):
            results = self.results_of(self._compilation.pipeline, arguments)
        has_missed_a_node = any(unit[-1] not in self.judged_alone for unit in self._units)
        return self.wrong_whole(trace, results, has_missed_a_node) or self._wrong_way(trace, arguments)

    def _wrong_nodes(self, units: Sequence[Unit], values: Values, trace: Trace) -> Iterator[Fault]:
        groups = [Group((unit,), unit[-1].outputs) for unit in units]
        for group, found in self._benches.run(groups, self._backend, values):
            self.judged_alone.update(group.nodes)
            node = group.nodes[-1]
            for inner in node.op.graphs.values() if isinstance(node.op, Control) else ():
                for call in trace.calls[inner]:
                    for fault in self._wrong_nodes([(each,) for each in inner.nodes], call, trace):
                        yield Fault((node, *fault.nodes), fault.mismatch)
            if mismatch := self._judge.mismatch(group, found, values, trace.most_iterations):
                yield Fault((node,), mismatch[1])

    def _wrong_fusion(self, trace: Trace, inputs: Sequence[Array]) -> Fault | None:
        if self._fused is None:
            pipeline = self._compilation.pipeline
            results = pipeline.new_results()
            steps = zip(self._compilation.stages, pipeline.profile([x.copy() for x in inputs], results), strict=True)
            timings = [timing for stage, each in steps if stage.backend == self._backend.name for timing in each]
            fused = list(map(self._group, fused_units(self._units, timings)))
            self._fused = [*fused, *neighbours(self._units, fused, self._compilation.results)]
        for group, found in self._benches.run(self._fused, self._backend, trace.values):
            if mismatch := self._judge.mismatch(group, found, trace.values, trace.most_iterations):
                return self._shortened(group.units, trace) or Fault((group.nodes[-1],), _together(*mismatch))
        return None

    def _wrong_way(self, trace: Trace, inputs: Sequence[Array]) -> Fault | None:
        ways = other_ways(self._compilation.pipeline, self._backend) if not self._has_tried_other_ways else ()
        self._has_tried_other_ways = True
        for way, pipeline in ways:
            if fault := self.wrong_whole(trace, self.results_of(pipeline, inputs)):
                return Fault(fault.nodes, f"{way}, {fault.mismatch}")
        return None

    def _shortened(self, units: Sequence[Unit], trace: Trace) -> Fault | None:
        """Bisect for the first unit that makes the group fail. None if the fault does not show again."""

        def mismatch_up_to(last: int) -> str | None:
            group = self._group(units[: last + 1])
            for _, found in self._benches.run([group], self._backend, trace.values, keep=False):
                if mismatch := self._judge.mismatch(group, found, trace.values, trace.most_iterations):
                    return _together(*mismatch)
            return None

        last = bisect.bisect_left(range(len(units)), True, key=lambda last: mismatch_up_to(last) is not None)
        how = mismatch_up_to(last) if last < len(units) else None
        return Fault((units[last][-1],), how) if how else None

    def _group(self, units: Sequence[Unit]) -> Group:
        return Group.of(units, self.nodes, self._compilation.results)


def _stated(backend: Backend, own: Collection[Node[Any]], node: Node[Any]) -> Tolerance:
    return ask_accuracy(backend, node) if node in own else EXACT


def _together(output: Tensor, mismatch: str) -> str:
    return f"once it is delegated too, in output {output.name!r}, {mismatch}"
