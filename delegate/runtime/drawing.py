"""Draws where each node runs, in Graphviz's DOT language."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..backend import registered_backends
from ..errors import OptionError
from ..graph import Tensor, TensorType
from ..text import describe_reasons, printable, shortened
from .compilation import Compilation

HOST = "TFLite"
_HOST_COLOUR = "#dddddd"
_COLOURS = ("#a6d8a8", "#ffe49c", "#a9cdf5", "#f5b5c8", "#d3bdf0", "#ffc59c")
_NAME_WIDTH = 36


@dataclass(frozen=True)
class Wire:
    """A tensor that a run computes or is given. Wires with the same key are the same tensor."""

    key: Hashable
    name: str
    type: TensorType | None

    @property
    def label(self) -> str:
        """The text on the edge."""
        return f" {self.type.dtype}{list(self.type.shape)}" if self.type else ""


@dataclass(frozen=True)
class Box:
    """A node. `backend` is None if it stays with the interpreter, and `why` is shown as a tooltip."""

    title: str
    name: str
    backend: str | None
    why: str
    inputs: tuple[Wire, ...]
    outputs: tuple[Wire, ...]


def boxes_of(compilation: Compilation) -> list[Box]:
    """The nodes that a run computes."""

    def wires(tensors: Sequence[Tensor]) -> tuple[Wire, ...]:
        return tuple(Wire(tensor, tensor.name, tensor.type) for tensor in tensors if tensor.data is None)

    why = {node.output: describe_reasons(placement.reasons) for node, placement in compilation.placements.items()}
    return [
        Box(node.op.name, node.name, stage.backend, why[node.output], wires(node.inputs), wires(node.outputs))
        for stage in compilation.stages
        for node in stage.nodes
    ]


def to_dot(boxes: Sequence[Box]) -> str:
    """The DOT source of a drawing of these nodes, coloured by backend."""
    import graphviz  # imported late, because few programs draw

    colours = {name: _COLOURS[index % len(_COLOURS)] for index, name in enumerate(registered_backends())}
    font = {"fontname": "Helvetica", "fontsize": "10"}
    dot = graphviz.Digraph(
        graph_attr={"ranksep": "0.2"}, node_attr={**font, "shape": "box", "style": "rounded,filled"}, edge_attr=font
    )
    sources = {wire.key: f"node{index}" for index, box in enumerate(boxes) for wire in box.outputs}
    read = {wire.key for box in boxes for wire in box.inputs}

    def end(identifier: str, wire: Wire) -> str:
        dot.node(identifier, _lines(shortened(wire.name, _NAME_WIDTH)), shape="oval", style="")
        return identifier

    for index, box in enumerate(boxes):
        label = _lines(f"{box.title} · {box.backend or HOST}", shortened(box.name, _NAME_WIDTH))
        colour = colours.get(box.backend or HOST, _HOST_COLOUR)
        dot.node(f"node{index}", label, fillcolor=colour, tooltip=_lines(box.name, box.why))
        for wire in box.inputs:
            if wire.key not in sources:
                sources[wire.key] = end(f"input{len(sources)}", wire)
            dot.edge(sources[wire.key], f"node{index}", wire.label)
        for position, wire in enumerate(box.outputs):
            if wire.key not in read:
                dot.edge(f"node{index}", end(f"output{index}_{position}", wire), wire.label)
    return str(dot.source)


def serialize_to_dot(boxes: Sequence[Box], path: str) -> None:
    """Write the drawing for the option `serialize-to-dot`."""
    try:
        Path(path).write_text(to_dot(boxes), encoding="utf-8")
    except OSError as error:
        raise OptionError(f"serialize-to-dot: cannot write {path}: {error.strerror}") from None


def _lines(*lines: str) -> str:
    """Escape lines, since Graphviz reads backslashes, entities and angle brackets as markup even in quotes."""
    plain = (printable(line).replace("\\", "\\\\").replace("&", "&amp;").replace("<", "&lt;") for line in lines)
    return "\\n".join(filter(None, plain))
