"""What was decided about a subgraph, as plain data for the cache and as reports for the user."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ...records import fields_of, integers, record
from ...runtime.store import to_json
from ...text import describe_reasons
from ..host.context import KeptVariable

Move = tuple[str | None, dict[str, str], str]
"""The backend, the reasons and the stated accuracy of a node whose verdict a compilation has changed."""


@dataclass(frozen=True)
class NodeReport:
    """Where one node of a model runs, and why."""

    subgraph: int
    index: int
    """The node's position among its subgraph's operators."""
    op: str
    name: str
    """The name of its first output."""
    backend: str | None
    """None if the node stays with the interpreter."""
    reasons: dict[str, str] = field(default_factory=dict)
    """For each backend that declined the node, why."""
    folded: bool = False
    """Whether its result follows from constants and shapes, so that it is computed once and not in each run."""
    accuracy: str = ""
    """The accuracy that its backend states, such as "within 1 step". Empty if the op's own tolerance holds."""

    @property
    def number(self) -> str:
        """The node's number in the form that `exclude-nodes` takes."""
        return f"{self.subgraph}/{self.index}" if self.subgraph else str(self.index)

    def __str__(self) -> str:
        where = (self.backend or "TFLite") + (", folded" if self.folded else "")
        where += f", {self.accuracy}" if self.accuracy else ""
        why = f" ({describe_reasons(self.reasons)})" if self.reasons else ""
        return f"node {self.index} of subgraph {self.subgraph}, {self.op} {self.name!r}: {where}{why}"


class Partition(NamedTuple):
    """Nodes that TFLite replaces with one delegate node. `inputs`, `outputs` and `by_value` are tensor indices."""

    nodes: Sequence[int]
    inputs: Sequence[int]
    """The inputs that are not constant."""
    outputs: Sequence[int]
    by_value: Sequence[int]
    """The inputs whose values decide a shape."""
    is_sized_by_run: bool
    """Whether the output shapes are known only after a run, even given the values of the `by_value` inputs."""
    for_host: Sequence[int]
    """The nodes that TFLite's kernels run as a fallback, in order: its own, and those that compute their constants."""

    @property
    def is_dynamic(self) -> bool:
        return bool(self.by_value) or self.is_sized_by_run

    def to_record(self, variants: bytes) -> bytes:
        """The record that `multidelegate_configure` in `native/delegate_node.c` reads."""
        rest = self.by_value, self.outputs, self.for_host, [self.is_sized_by_run]
        return record(integers(self.inputs), variants, *map(integers, rest))


class ClaimRecord:
    """Which nodes of a subgraph were claimed. It does not refer to the interpreter, and so may outlive it."""

    def __init__(
        self,
        waves: Sequence[Sequence[int]],
        pattern_inputs: Sequence[tuple[int, Sequence[int]]],
        callees: Sequence[tuple[int, bool]],
        unsteady: Sequence[int],
        state: Sequence[KeptVariable],
        shares_state: bool,
        declared_shapes: Mapping[str, Sequence[int]],
        nodes: bytes,
    ) -> None:
        self.waves = waves
        """The claimed nodes, in groups that must not share a partition."""
        self.pattern_inputs = pattern_inputs
        """For each node of a pattern: all the tensors that the pattern reads."""
        self.callees = callees
        """The number of each subgraph that a node calls, and whether we run that call in place of the interpreter."""
        self.unsteady = unsteady
        """The subgraphs of loops that TFLite runs and whose shapes change in each iteration."""
        self.state = state
        """The resource variables that we keep."""
        self.shares_state = shares_state
        """Whether several partitions may use the variables, in which case none may keep them on a device."""
        self.declared_shapes = declared_shapes
        """As in `Subgraph`. A later compilation could no longer read them from the interpreter."""
        self.partitions: dict[int, Partition] = {}
        """Keyed by the index of each partition's first node."""
        self.moves: dict[int, Move] = {}
        self._nodes = nodes

    def nodes(self) -> list[dict[str, Any]]:
        """For each node: its `index`, `op`, `name` and verdict. Parsed on demand, since a warm start needs none."""
        rows: list[dict[str, Any]] = json.loads(self._nodes)
        return rows

    def reports(self, subgraph: int) -> list[NodeReport]:
        def report(row: Mapping[str, Any]) -> NodeReport:
            backend, reasons, accuracy = self.moves.get(row["index"], (row["backend"], row["reasons"], row["accuracy"]))
            return NodeReport(subgraph, row["index"], row["op"], row["name"], backend, reasons, row["folded"], accuracy)

        return list(map(report, self.nodes()))

    def to_bytes(self) -> bytes:
        summary = [
            self.waves,
            self.pattern_inputs,
            self.callees,
            self.unsteady,
            self.state,
            self.shares_state,
            self.declared_shapes,
            list(self.partitions.values()),
        ]
        return record(to_json(summary), self._nodes)

    @classmethod
    def from_bytes(cls, content: bytes) -> ClaimRecord:
        summary, nodes = fields_of(content)
        waves, pattern_inputs, callees, unsteady, state, shares_state, shapes, partitions = json.loads(summary)
        variables = [KeptVariable(*fields) for fields in state]
        claim = cls(waves, pattern_inputs, callees, unsteady, variables, shares_state, shapes, nodes)
        claim.partitions = {fields[0][0]: Partition(*fields) for fields in partitions}
        return claim
