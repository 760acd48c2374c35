"""A whole backend, for one op."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from delegate.backend import Backend, Support, Workload
from delegate.graph import Array, Graph, Node, ops


class Tiny(Backend):
    name = "Tiny"
    contract_version = 1

    def supports(self, node: Node[Any]) -> Support:
        if not isinstance(node.op, ops.Add):
            return Support.no("it only adds")
        return Support.yes() if node.output.dtype == "float32" else Support.no("it only takes float32")

    def compile(self, graph: Graph) -> Workload:
        return Sums(graph)


class Sums(Workload):
    def __init__(self, graph: Graph) -> None:
        self.graph = graph

    def run(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
        values = dict(zip(self.graph.inputs.values(), inputs, strict=True))
        for node in self.graph.nodes:
            first, *rest = (values[x] if x.data is None else x.data for x in node.inputs)
            with np.errstate(all="ignore"):  # infinity and NaN are results like any other
                values[node.output] = np.clip(sum(rest, first), *node.op.bounds(first.dtype), dtype=np.float32)
        for tensor, output in zip(self.graph.outputs.values(), outputs, strict=True):
            output[...] = values[tensor]
