"""Decides which nodes of a subgraph the delegate takes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..backend import Backend
from ..errors import DelegateError, GraphError
from ..graph import Node
from ..runtime.placement import Placement, place
from . import importers  # noqa: F401  (fills the table of translations)
from .importer import Importer, Source
from .report import NodeReport
from .subgraph import ABSENT, HostNode, Subgraph

# Open axes are stored as 1, which a window may not fit. Nodes that fail are tried again with these extents.
_TRIAL_EXTENTS = (64, 240)


@dataclass
class Verdict:
    backend: str | None = None
    reasons: dict[str, str] = field(default_factory=dict)
    folded: bool = False
    constant: bool = False
    """Folded from the model's constants alone, whatever the shapes."""
    invalid: bool = False
    trimmed: bool = False
    read: set[int] = field(default_factory=set)
    static: set[int] = field(default_factory=set)


def judge(subgraph: Subgraph, backends: Sequence[Backend]) -> dict[int, Verdict]:
    """A verdict for each node, by its index."""
    verdicts = _trial(subgraph, backends, None)
    for extent in _TRIAL_EXTENTS:
        invalid = [index for index, verdict in verdicts.items() if verdict.invalid]
        if not invalid or not _has_open_axes(subgraph):
            break
        again = _trial(subgraph, backends, extent)
        verdicts.update({index: again[index] for index in invalid if not again[index].invalid})
    _leave_constants_that_the_host_reads(subgraph, verdicts, backends)
    return verdicts


def waves(subgraph: Subgraph, verdicts: Mapping[int, Verdict]) -> list[list[int]]:
    """The claimed nodes, in groups that must not share a partition.

    A partition's shapes are settled before it runs. So a node whose shape hangs on a value that the run computes
    belongs to a later wave than the node that computes it.
    """
    shape_known: dict[int, int] = defaultdict(int)  # by tensor: the first wave that can know its shape
    value_known: dict[int, int] = defaultdict(int)
    groups: dict[int, list[int]] = defaultdict(list)
    for index, node in subgraph.nodes.items():
        verdict = verdicts[index]
        wave = max([0, *(shape_known[i] for i in node.inputs), *(value_known[i] for i in verdict.static)])
        for output in node.outputs:
            shape_known[output] = wave + verdict.trimmed
            value_known[output] = wave + (not verdict.folded)
        if verdict.backend:
            groups[wave].append(index)
    return [groups[wave] for wave in sorted(groups)]


def node_report(subgraph: Subgraph, node: HostNode, verdict: Verdict) -> NodeReport:
    name = subgraph.name(node.outputs[0]) if node.outputs and node.outputs[0] != ABSENT else ""
    return NodeReport(subgraph.number, node.index, node.op, name, verdict.backend, verdict.reasons, verdict.folded)


def combine(placements: Sequence[Placement]) -> tuple[str | None, dict[str, str]]:
    """The backend and the reasons for a TFLite node that became one or more graph nodes."""
    reasons = {who: reason for placement in placements for who, reason in placement.reasons.items()}
    names = [placement.backend.name for placement in placements if placement.backend]
    return (names[-1] if len(names) == len(placements) else None), reasons


def _trial(subgraph: Subgraph, backends: Sequence[Backend], unknown_extent: int | None) -> dict[int, Verdict]:
    importer = Importer(subgraph, provisional=True, unknown_extent=unknown_extent)
    verdicts: dict[int, Verdict] = {}
    sources: dict[int, Source] = {}
    for index, node in subgraph.nodes.items():
        try:
            source = sources[index] = importer.add(node)
        except DelegateError as error:
            reasons = {backend.name: str(error) for backend in backends}
            verdicts[index] = Verdict(reasons=reasons, invalid=isinstance(error, GraphError))
            continue
        folded = all(importer.tensors[output].data is not None for output in node.outputs) and not source.nodes
        constant = folded and all(i == ABSENT or i in subgraph.constants for i in node.inputs)
        trimmed = any(output in importer.lengths for output in node.outputs)
        verdicts[index] = Verdict(
            folded=folded, constant=constant and not trimmed, trimmed=trimmed, read=source.read, static=source.static
        )
        if verdicts[index].constant:
            subgraph.constants.update({output: importer.tensors[output] for output in node.outputs})
    placements: Mapping[Node[Any], Placement] = place(importer.graph, backends)
    for index, source in sources.items():
        own = [placements[node] for node in source.nodes] or [Placement(backends[0], {})]
        verdicts[index].backend, verdicts[index].reasons = combine(own)
    return verdicts


def _has_open_axes(subgraph: Subgraph) -> bool:
    indices = {index for node in subgraph.nodes.values() for index in node.inputs if index != ABSENT}
    return any(-1 in subgraph.shape(index, unknown_extent=-1) for index in indices)


def _leave_constants_that_the_host_reads(
    subgraph: Subgraph, verdicts: dict[int, Verdict], backends: Sequence[Backend]
) -> None:
    """The host's kernels treat weights that the host itself unpacks as constants, and ours would hide them."""
    host_reads: set[int] = set()
    for index, node in reversed(subgraph.nodes.items()):
        if verdicts[index].constant and not host_reads.isdisjoint(node.outputs):
            reason = "it makes a constant for a node that stays with the interpreter"
            verdicts[index] = Verdict(reasons={backend.name: reason for backend in backends}, constant=True)
        if not verdicts[index].backend:
            host_reads.update(node.inputs)
