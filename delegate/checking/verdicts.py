"""Decides whether a group's results are correct, given the reference's inputs for it.

A single node must meet its op's tolerance in every element. Several nodes can amplify each other's rounding errors
without bound, as when a float is quantised. So their limit is found by trials, in which each node is off by its
tolerance.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..errors import DelegateError
from ..graph import Array, Node, Tensor
from ..graph.ops.control import inner_nodes
from ..graph.ops.elementwise import Elementwise
from ..tolerance import EXACT, Tolerance
from .differences import allowance, deviation, distances, finite_magnitudes, is_within, mismatch, widened
from .groups import Group
from .reference import Trial, Values, evaluate, magnitude_of_terms, nudged, value_of
from .tolerances import is_inexact, may_drift_too_far, own_tolerance, rounds

_TRIALS, _NUDGES = 16, 4
_MARGIN = 4  # the allowed error, as a multiple of the worst that a trial has shown
_PER_MAGNITUDE_OF_TERMS = 2**-22
_PLAIN_ROUNDING = Tolerance(of_largest=1e-4)  # a group's error this small passes without trials


class Fault(NamedTuple):
    """A node that computed a wrong result, and a description of the difference."""

    nodes: tuple[Node[Any], ...]
    """The loops and branches that contain the wrong node, outermost first, and then that node."""
    mismatch: str


class Judge:
    """Compares groups' results with the reference's, and remembers the limits that trials have found."""

    def __init__(
        self, stated: Callable[[Node[Any]], Tolerance], relative: float | None, only_finite: Collection[Node[Any]]
    ) -> None:
        """`stated` gives a node's stated accuracy. A result also passes if its relative L2 error is within `relative`.

        The nodes in `only_finite` need not preserve NaN and infinity.
        """
        self._stated, self._relative, self._only_finite = stated, relative, only_finite
        self.left_out: set[Node[Any]] = set()
        """The nodes of `only_finite` that were excused, because a result differed where they met such values."""
        self._limits: dict[tuple[Group, Tensor], Array] = defaultdict(lambda: np.zeros(4))
        """The largest `deviation` that any trial so far has shown, by group and output."""

    def mismatch(self, group: Group, found: Values, right: Values, most_iterations: int) -> tuple[Tensor, str] | None:
        """The first wrong output and a description of its error, or None."""
        wrong = self._mismatch(group, found, right, most_iterations)
        suspects = [node for node in group.nodes if wrong and node in self._only_finite]
        excused = [node for node in suspects if any(map(np.any, _not_finite(node, right)))]
        if not excused:
            return wrong
        self.left_out.update(excused)
        node, *others = group.nodes
        if others or not isinstance(node.op, Elementwise):
            return None
        spoilt = functools.reduce(np.logical_or, _not_finite(node, right))  # the other elements must still be right
        mended = {**found, node.output: np.where(spoilt, right[node.output], found[node.output])}
        return self._mismatch(group, mended, right, most_iterations)

    def _mismatch(self, group: Group, found: Values, right: Values, most_iterations: int) -> tuple[Tensor, str] | None:
        nodes = group.nodes
        suspects = [x for x in group.outputs if not self._plainly_passes(found[x], value_of(x, right), x)]
        if len(nodes) > 1 or nodes[0].op._arithmetic == "recurrence":
            return self._beyond_trials(group, suspects, found, right, most_iterations)
        mismatches = ((x, self._beyond_tolerance(nodes[0], x, found[x], right)) for x in suspects)
        return next(((tensor, how) for tensor, how in mismatches if how), None)

    def _plainly_passes(self, actual: Array, expected: Array, tensor: Tensor) -> bool:
        if np.array_equal(actual, expected):
            return True
        return self._relative is not None and is_within(actual, expected, self._relative, bool(tensor.quantization))

    def _beyond_tolerance(self, node: Node[Any], tensor: Tensor, actual: Array, right: Values) -> str | None:
        expected, arguments = value_of(tensor, right), [value_of(x, right) for x in node.inputs]
        if tensor not in node.outputs:
            return mismatch(actual, expected)
        if may_drift_too_far(node):
            expected = evaluate(node, arguments)[node.outputs.index(tensor)]
        allowed = allowance(expected, tensor, own_tolerance(node) + self._stated(node))
        for extra in itertools.chain([0], _conditioning(node, tensor, arguments)):
            if not (how := mismatch(actual, expected, allowed + extra)):
                break
        return how

    def _beyond_trials(
        self, group: Group, suspects: Sequence[Tensor], found: Values, right: Values, most_iterations: int
    ) -> tuple[Tensor, str] | None:
        loose = self._behind_rounding(group.nodes) if suspects else set()
        deviations = {}
        for tensor in suspects:
            actual, expected = found[tensor], value_of(tensor, right)
            allowed = allowance(expected, tensor, _PLAIN_ROUNDING if tensor in loose else EXACT)
            if how := mismatch(actual, expected, allowed):
                if tensor not in loose:
                    return tensor, how
                deviations[tensor] = deviation(actual, expected, tensor)
        for number in range(_TRIALS + 1):
            deviations = {x: each for x, each in deviations.items() if not self._is_explained(group, x, each)}
            if not deviations or number == _TRIALS:
                break
            # the perturbation may cause an error, such as an index out of range
            with contextlib.suppress(DelegateError):
                tried = Trial(number, self._stated, most_iterations).run(group.nodes, right)
                for tensor in deviations:
                    seen = deviation(tried[tensor], right[tensor], tensor)
                    self._limits[group, tensor] = np.fmax(self._limits[group, tensor], seen)
        for tensor in deviations:
            actual, expected, limit = found[tensor], right[tensor], _MARGIN * self._limits[group, tensor][0]
            # prefer to report the elements beyond the limit
            if how := mismatch(actual, expected, limit) or mismatch(actual, expected):
                return tensor, how
        return None

    def _is_explained(self, group: Group, tensor: Tensor, seen: Array) -> bool:
        # one value off by one step is too rare for trials to show reliably
        is_one_flip = tensor.quantization is not None and seen[1] <= 1
        return bool(is_one_flip or (seen <= _MARGIN * self._limits[group, tensor]).all())

    def _behind_rounding(self, nodes: Sequence[Node[Any]]) -> set[Tensor]:
        loose: set[Tensor] = set()
        for node in nodes:
            errs = any(rounds(each) or self._stated(each) != EXACT for each in (node, *inner_nodes(node)))
            if errs or not loose.isdisjoint(node.inputs):
                loose.update(node.outputs)
        return loose


def _not_finite(node: Node[Any], right: Values) -> list[Array]:
    """For each input and result, a mask of NaN and infinity. TFLite's clamped infinity counts too, in a result."""
    inputs, results = ([widened(value_of(x, right)) for x in side] for side in (node.inputs, node.outputs))
    return [~np.isfinite(x) for x in inputs] + [np.abs(x) != finite_magnitudes(x) for x in results]


def _conditioning(node: Node[Any], tensor: Tensor, arguments: Sequence[Array]) -> Iterator[Array]:
    """Successively better estimates of how far each result moves when these inputs change in their last bits."""
    if own_tolerance(node) == EXACT or not is_inexact(tensor) or node.op._arithmetic == "selection":
        return
    with contextlib.suppress(DelegateError):
        if node.op._arithmetic == "sum":
            yield _PER_MAGNITUDE_OF_TERMS * finite_magnitudes(magnitude_of_terms(node, arguments))
        elif all(map(is_inexact, node.inputs)):  # with integer weights, a nudge would move an input by a whole step
            position, generator = node.outputs.index(tensor), np.random.default_rng(0)
            plain, spread = evaluate(node, arguments)[position], np.zeros(())
            for _ in range(_NUDGES):
                moved = evaluate(node, [nudged(array, generator) for array in arguments])[position]
                spread = np.maximum(spread, finite_magnitudes(distances(moved, plain)))
                yield _MARGIN * spread
