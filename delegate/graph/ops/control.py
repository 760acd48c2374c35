"""Loops and branches: ops that hold graphs.

The inner graphs' inputs and outputs are matched by position. Apart from constants, they cannot read outer tensors.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from ...fields import dataclass
from ...tolerance import OF_PRODUCTS
from ..graph import Graph, Node
from ..op import Op, require
from ..types import Tensor, TensorType

__all__ = ["If", "While"]


class Control(Op):
    """An op whose fields are all graphs."""

    _tolerance = OF_PRODUCTS
    _arithmetic = "recurrence"

    @property
    def graphs(self) -> dict[str, Graph]:
        """The inner graphs, by field name."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def _require_graphs_of(self, operands: Iterable[Tensor]) -> None:
        given = _types(operands)
        for role, graph in self.graphs.items():
            require(isinstance(graph, Graph) and not graph.lengths, f"`{role}` must be a graph without lengths")
            require(_types(graph.inputs.values()) == given, f"`{role}` takes {_listed(graph.inputs.values())}")


@dataclass(frozen=True, eq=False, repr=False)
class While(Control):
    """`while condition(values): values = body(values)`. The condition returns one bool.

    The values keep their types. A value that the body returns unchanged is not copied, and neither is the untouched
    part of an array that it changes with UpdateSlice.
    """

    condition: Graph
    body: Graph

    def infer(self, first: Tensor, *rest: Tensor) -> tuple[TensorType, ...]:
        self._require_graphs_of(values := (first, *rest))
        answers, results = list(self.condition.outputs.values()), self.body.outputs.values()
        require(len(answers) == 1 and _is_one_bool(answers[0]), "the condition must give one bool")
        require(_types(results) == _types(values), f"the body gives {_listed(results)}")
        return _types(values)


@dataclass(frozen=True, eq=False, repr=False)
class If(Control):
    """`then(operands) if choice else otherwise(operands)`, where `choice` is one bool. Only the chosen graph runs."""

    then: Graph
    otherwise: Graph

    def infer(self, choice: Tensor, *operands: Tensor) -> tuple[TensorType, ...]:
        require(_is_one_bool(choice), "the choice must be one bool")
        self._require_graphs_of(operands)
        first, second = self.then.outputs.values(), self.otherwise.outputs.values()
        require(first, "the branches must have outputs")
        require(_types(first) == _types(second), f"one branch gives {_listed(first)}, and the other {_listed(second)}")
        return _types(first)


def inner_nodes(node: Node[Any]) -> Iterator[Node[Any]]:
    """Yield the nodes inside a loop or a branch, at any depth."""
    for graph in node.op.graphs.values() if isinstance(node.op, Control) else ():
        for inner in graph.nodes:
            yield inner
            yield from inner_nodes(inner)


def with_inner_graphs(node: Node[Any], change: Callable[[Graph], Graph]) -> Node[Any]:
    """Apply `change` to each inner graph of a node. Returns the same node if nothing changed."""
    graphs = node.op.graphs if isinstance(node.op, Control) else {}
    changed = {role: new for role, graph in graphs.items() if (new := change(graph)).nodes != graph.nodes}
    return dataclasses.replace(node, op=dataclasses.replace(node.op, **changed)) if changed else node


def _is_one_bool(tensor: Tensor) -> bool:
    return tensor.dtype == bool and tensor.size == 1


def _types(tensors: Iterable[Tensor]) -> tuple[TensorType, ...]:
    return tuple(tensor.type for tensor in tensors)


def _listed(tensors: Iterable[Tensor]) -> str:
    return ", ".join(map(str, _types(tensors))) or "nothing"
