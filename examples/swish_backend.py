"""A backend with one kernel, x * logistic(beta * x), which it uses for a pattern of nodes and for a custom op."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from flatbuffers import flexbuffers

import delegate
from delegate.backend import Backend, CustomOp, Support, Workload
from delegate.graph import Array, Graph, Node, Op, Tensor, TensorType, ops


@dataclass(frozen=True)
class Swish(Op):
    """x * logistic(beta * x)."""

    beta: float = 1.0

    def infer(self, x: Tensor) -> TensorType:
        if x.dtype != "float32":
            raise delegate.GraphError("the input must be float32")
        return x.type

    def reference(self, x: Array) -> Array:
        return np.asarray(x / (1 + np.exp(-self.beta * x.astype(np.float64))), np.float32)


def read_swish(options: bytes, version: int) -> Swish:
    """Parse the custom op's options. Version 2 renamed "beta" to "slope"."""
    return Swish(flexbuffers.Loads(options)["beta" if version == 1 else "slope"])


class SwishUnit(Backend):
    """Runs the custom op "Swish", and fuses x * logistic(x) into the same kernel."""

    name = "SwishUnit"
    contract_version = 1
    custom_ops: ClassVar = {"Swish": CustomOp(read_swish, newest_version=2)}

    def supports(self, node: Node[Any]) -> Support:
        return Support.yes() if isinstance(node.op, Swish) else Support.no("it only computes Swish")

    def match(self, node: Node[Any], producers: Mapping[Tensor, Node[Any]]) -> Sequence[Node[Any]]:
        if isinstance(node.op, ops.Mul) and node.op.activation is ops.Activation.NONE:
            for x, factor in (node.inputs, node.inputs[::-1]):
                gate = producers.get(factor)
                if gate and isinstance(gate.op, ops.Logistic) and gate.inputs == (x,) and x.dtype == "float32":
                    return gate, node
        return ()

    def compile(self, graph: Graph) -> Workload:
        if not isinstance(graph.nodes[0].op, Swish):  # a pattern from `match`, which is compiled on its own
            gate, product = graph.nodes
            fused = Node(Swish(), gate.inputs, product.outputs, product.name)
            graph = Graph.of(graph.inputs, [fused], graph.outputs)
        return Swishes(graph)


class Swishes(Workload):
    """Runs a graph of Swish nodes."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph

    def run(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
        values = dict(zip(self.graph.inputs.values(), inputs, strict=True))
        for node in self.graph.nodes:
            x = values.get(node.inputs[0], node.inputs[0].data)
            values[node.output] = x * (1 + np.tanh(node.op.beta * x / 2)) / 2
        for tensor, output in zip(self.graph.outputs.values(), outputs, strict=True):
            output[...] = values[tensor]


if __name__ == "__main__":
    delegate.register_backend(SwishUnit)
    graph = Graph()
    x = graph.input("x", (3,), "float32")
    graph.output("y", graph.apply(ops.Mul(), x, graph.apply(ops.Logistic(), x)))
    print(delegate.load(graph, ["SwishUnit"]).run({"x": [-1, 0, 1]}))
