"""A graph as text, one line for each node."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING

import numpy as np

from ..text import printable
from .op import Op
from .types import Tensor

if TYPE_CHECKING:
    from .graph import Graph

_SHOWN_ELEMENTS = 6


def format_graph(graph: Graph) -> str:
    labels: dict[Tensor, str] = {}
    used: set[str] = set()

    def declare(tensor: Tensor, name: str) -> str:
        """Names need not be distinct, but labels are."""
        labels[tensor] = f"{name}#{len(labels)}" if name in used else name
        used.add(name)
        return f"{labels[tensor]}: {tensor.type}"

    def mention(tensor: Tensor) -> str:
        return labels.get(tensor) or _constant(tensor)

    lines = [f"input {declare(tensor, name)}" for name, tensor in graph.inputs.items()]
    for node in graph.nodes:
        arguments = ", ".join([*map(mention, node.inputs), *_attributes(node.op)])
        lines.append(f"{', '.join(declare(x, x.name) for x in node.outputs)} = {node.op.name}({arguments})")
        for role, inner in _graphs(node.op).items():
            lines += f"  {role}:", *(f"    {line}" for line in format_graph(inner).split("\n"))
    for name, tensor in graph.outputs.items():
        rows = f"[:{mention(graph.lengths[name])}]" if name in graph.lengths else ""
        lines.append(f"output {name} = {mention(tensor)}{rows}")
    return "\n".join(map(printable, lines))


def _constant(tensor: Tensor) -> str:
    if tensor.data is None or tensor.size > _SHOWN_ELEMENTS:
        return f"<{tensor.name}: {tensor.type}>"
    values = np.array2string(tensor.data, separator=", ", formatter={"all": str})
    return " ".join(values.split())


def _graphs(op: Op) -> dict[str, Graph]:
    """Those that a loop or a branch holds."""
    from .ops.control import Control  # which imports this file

    return op.graphs if isinstance(op, Control) else {}


def _attributes(op: Op) -> list[str]:
    """Those that differ from their defaults."""
    values = ((field, getattr(op, field.name)) for field in dataclasses.fields(op) if field.name not in _graphs(op))
    return [f"{field.name}={value!r}" for field, value in values if repr(value) != repr(field.default)]
