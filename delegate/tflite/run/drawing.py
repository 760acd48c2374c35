"""The nodes of a delegated subgraph, for a drawing."""

from __future__ import annotations

from collections.abc import Sequence

from ...errors import DelegateError
from ...graph import TensorType
from ...runtime.drawing import Box, Wire
from ...text import describe_reasons
from ..host.context import ABSENT
from .delegation import Delegation


def boxes_of(delegation: Delegation) -> list[Box]:
    """A box for each node that is computed at run time. Constant-folded nodes are left out."""
    subgraph, verdicts = delegation.compiler.subgraph, delegation.compiler.verdicts
    # TFLite does not resize the tensors inside a partition, so take their types from our graphs.
    graphs = delegation.graphs()
    types = {index: tensor.type for each in graphs for index, tensor in each.tensors.items()}
    running = {index for index, verdict in verdicts.items() if not verdict.constant and not verdict.folded}
    folded = {output for index, node in subgraph.nodes.items() if index not in running for output in node.outputs}

    def type_of(index: int) -> TensorType | None:
        try:
            return types.get(index) or subgraph.type(index)
        except DelegateError:  # a string or a resource
            return None

    def wires(indices: Sequence[int]) -> tuple[Wire, ...]:
        return tuple(
            Wire((subgraph.number, index), subgraph.name(index), type_of(index))
            for index in indices
            if index != ABSENT and index not in folded and not subgraph.is_read_only(index)
        )

    boxes = []
    for report in delegation.claim.reports(subgraph.number):
        if report.index in running:
            node, why = subgraph.nodes[report.index], describe_reasons(report.reasons)
            title = f"{report.number} {node.op}"
            boxes.append(Box(title, report.name, report.backend, why, wires(node.inputs), wires(node.outputs)))
    return boxes
