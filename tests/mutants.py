"""A backend that is CpuRef but for one planted error."""

import dataclasses

import numpy as np

from delegate import Graph, Tensor
from delegate.graph import Op
from delegate_backends.cpuref import CpuRef


def one_percent(x, zero_point):
    if x.dtype.kind in "biu":
        limits = (0, 1) if x.dtype == bool else (np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
        return np.clip(np.rint((x.astype(np.float64) - zero_point) * 1.01 + zero_point), *limits).astype(x.dtype)
    return (x * 1.01).astype(x.dtype)


def one_step(x, zero_point):
    """For floats, that of an 8-bit quantisation."""
    if x.dtype.kind in "biu":
        return x ^ np.ones((), x.dtype)
    sizes = np.abs(x).astype(np.float64)
    return (x + (sizes[sizes < 1e38].max(initial=0) or 1) / 127).astype(x.dtype)


def last_element(x, zero_point):
    wrong = x.copy()
    if x.size:
        wrong.flat[-1] = np.asarray(one_step(x, zero_point)).flat[-1]
    return wrong


MUTATIONS = [one_percent, one_step, last_element]


@dataclasses.dataclass(frozen=True)
class Spoil(Op):
    change: object

    def reference(self, x):
        return self.change(x)


def followed_by(op_for, is_target, graph):
    """The graph with `op_for(node)` applied to the first result of each node that `is_target(node, graph)` picks."""
    nodes = []
    for node in graph.nodes:
        if is_target(node, graph):
            right = Tensor(node.name, node.output.type)
            nodes.append(dataclasses.replace(node, outputs=(right, *node.outputs[1:])))
            node = dataclasses.replace(node, op=op_for(node), inputs=(right,), outputs=node.outputs[:1])
        nodes.append(node)
    return Graph.of(graph.inputs, nodes, graph.outputs)


def mutant(is_target, mutation):
    """It spoils each node that `is_target(node, graph)` picks. `changed` gets the names of those where that shows."""

    class Mutant(CpuRef):
        name = "Mutant"
        changed = set()  # noqa: RUF012

        def compile(self, graph):
            return super().compile(followed_by(self._spoil, is_target, graph))

        def _spoil(self, node):
            def change(x):
                wrong = np.asarray(
                    mutation(x, node.output.quantization.zero_points[0] if node.output.quantization else 0)
                )
                if ((wrong != x) & (x == x)).any():
                    self.changed.add(node.name)
                return wrong

            return Spoil(change)

    return Mutant
