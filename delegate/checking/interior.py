"""Checks a whole graph by its intermediate tensors, when its outputs alone are inconclusive.

After twenty nodes that may each be one step off, a correct output is hard to tell from noise. So the graph is run with
every tensor exposed as an output, and each node is checked on the backend's own input values. If the real run gave the
same outputs, it is correct. If not, something changes when tensors are hidden, such as fusion or memory reuse.
Bisection over the hidden tensors finds the first value that changes, which is then checked together with the few nodes
before it.
"""

from __future__ import annotations

import bisect
import functools
from collections.abc import Callable, Iterator, Sequence

from ..graph import Tensor, ops
from ..graph.ops.elementwise import Elementwise
from .differences import differing, mismatch
from .groups import Group, Unit
from .reference import Trace, Values
from .verdicts import Fault, Judge

_MOST_FUSIONS = 4  # a limit on correct fusions that change a value, since finding each takes several compilations
# How many nodes deep a fusion may be. Passes fuse long float patterns, and float errors grow slowly.
_QUANTISED_DEPTH, _FLOAT_DEPTH = 3, 12
_Run = Callable[..., Iterator[tuple[Group, Values]]]


class Interior:
    """Runs the check that this module describes, for one graph."""

    def __init__(self, units: Sequence[Unit], results: Sequence[Tensor], judge: Judge, run: _Run) -> None:
        """`run` is `Benches.run`, bound to the backend."""
        self._units, self._results, self._judge, self._run = units, set(results), judge, run
        self._makers = {tensor: unit for unit in units for tensor in unit[-1].outputs}
        self._may_search = True

    def verdict(self, inputs: Values, results: Values) -> Fault | bool:
        """True if a run with these results is correct, a Fault if it is wrong, and False if this check cannot tell."""
        if not (values := self._hiding(0, inputs)):
            return False
        values = {**results, **inputs, **values}  # a result may be a constant
        for unit in self._units:
            if fault := self._wrong_unit(unit, values):
                return fault
        hiding, hidden = functools.cache(functools.partial(self._hiding, inputs=inputs)), 0
        for _ in range(_MOST_FUSIONS):
            if not (output := _first_change(results, values)) or not self._may_search:
                break
            counts = range(len(self._units) + 1)
            hidden = bisect.bisect_left(counts, True, hidden, key=lambda n: bool(_first_change(hiding(n), values)))
            if hidden not in counts:
                if not hiding(counts[-1]):
                    break
                how = mismatch(results[output], values[output])
                maker = self._makers.get(output, self._units[-1])
                return Fault((maker[-1],), f"{output.name!r} differs from a new compilation of the same graph: {how}")
            tensor = _first_change(hiding(hidden), values)
            assert tensor
            group = Group(self._last_before(tensor), (tensor,))
            if fault := self._fault(group, hiding(hidden), values, "when the tensors before it are not outputs"):
                return fault
            values.update(hiding(hidden))
        is_right = not _first_change(results, values)
        self._may_search &= is_right
        return is_right

    def _wrong_unit(self, unit: Unit, values: Values) -> Fault | None:
        """Check one unit. An elementwise op may still be fused and read unrounded inputs, so retry it in a group."""
        node, when = unit[-1], "among the other nodes"
        fault = self._fault(Group((unit,), node.outputs), values, values, when)
        if fault and isinstance(node.op, Elementwise | ops.Quantize | ops.Dequantize):
            return self._fault(Group(self._last_before(node.output), node.outputs), values, values, when)
        return fault

    def _hiding(self, count: int, inputs: Values) -> Values:
        """Run with the outputs of the first `count` units hidden, unless they are results. Returns all other values."""
        shown = (x for n, unit in enumerate(self._units) for x in unit[-1].outputs if n >= count or x in self._results)
        runs = self._run([Group(tuple(self._units), tuple(shown))], values=inputs, keep=not count)
        return next((found for _, found in runs), {})

    def _last_before(self, tensor: Tensor) -> tuple[Unit, ...]:
        """The unit that computes `tensor`, and the units before it that might be fused into it."""
        near = {self._makers[tensor]}
        for _ in range(_QUANTISED_DEPTH if tensor.quantization else _FLOAT_DEPTH):
            near |= {self._makers[x] for unit in near for node in unit for x in node.inputs if x in self._makers}
        return tuple(unit for unit in self._units if unit in near)

    def _fault(self, group: Group, found: Values, values: Values, when: str) -> Fault | None:
        trace = Trace(group.nodes, {x: values[x] for node in group.nodes for x in node.inputs if x in values})
        wrong = self._judge.mismatch(group, found, trace.values, trace.most_iterations)
        return Fault((group.nodes[-1],), f"{when}, {wrong[1]}") if wrong else None


def _first_change(found: Values, before: Values) -> Tensor | None:
    return next((tensor for tensor, array in found.items() if differing(array, before[tensor]).any()), None)
