"""Lets backends claim patterns of several TFLite nodes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ...backend import Backend
from ...graph import Graph, Node
from ...runtime.placement.placement import matched, may_match
from ...runtime.placement.support import find_matches
from ..host.context import ABSENT
from ..host.subgraph import Subgraph
from ..importer.importer import Importer
from .verdict import Verdict


def claim_patterns(
    importer: Importer, verdicts: Mapping[int, Verdict], waves: Mapping[int, int], backends: Sequence[Backend]
) -> None:
    """Let backends claim whole patterns, updating the verdicts that `importer` reached node by node."""
    subgraph, own = importer.subgraph, set(importer.graph.nodes)
    origins = {node: index for index, verdict in verdicts.items() for node in verdict.placements if node in own}
    # The graph lacks two kinds of read: those by untranslated nodes, and those only for a shape or an attribute.
    shown = {(index, tensor) for node, index in origins.items() for tensor in node.inputs}
    reads = ((index, tensor) for index, node in subgraph.nodes.items() for tensor in node.inputs)
    elsewhere = (tensor for index, tensor in reads if (index, importer.tensors.get(tensor)) not in shown)
    exported = {str(i): importer.tensors[i] for i in (*subgraph.outputs, *elsewhere) if i in importer.tensors}

    def is_candidate(node: Node[Any], backend: Backend) -> bool:
        verdict = verdicts[origins[node]]
        return may_match(verdict.placements[node], backend, verdict.barred)

    for match in list(find_matches(Graph.of({}, origins, exported), backends, is_candidate)):
        members = tuple(dict.fromkeys(origins[node] for node in match.nodes))
        placements = (item for index in members for item in verdicts[index].placements.items())
        is_whole = all(placement.backend or node in match.nodes for node, placement in placements)
        if is_whole and len({waves[index] for index in members}) == 1:
            for node in match.nodes:
                verdict = verdicts[origins[node]]
                verdict.place({**verdict.placements, node: matched(verdict.placements[node], match)})
                verdict.pattern = members


def pattern_inputs(subgraph: Subgraph, verdicts: Mapping[int, Verdict]) -> list[tuple[int, Sequence[int]]]:
    """Each node that is part of a pattern, with its own inputs followed by the whole pattern's external inputs."""
    rows: list[tuple[int, Sequence[int]]] = []
    for index in (index for index, verdict in verdicts.items() if verdict.pattern):
        members = [subgraph.nodes[member] for member in verdicts[index].pattern]
        inner = {ABSENT, *(tensor for member in members for tensor in member.outputs)}
        outer = [tensor for member in members for tensor in member.inputs if tensor not in inner]
        rows.append((index, [*subgraph.nodes[index].inputs, *outer]))
    return rows
