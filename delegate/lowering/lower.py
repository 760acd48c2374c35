"""From nodes to a program."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..backend import Support
from ..errors import UnsupportedError
from ..graph import Graph, Node
from . import ops  # noqa: F401  (fills LOWERINGS)
from .builder import LOWERINGS, Builder
from .fusion import fuse
from .primitives import Primitive, Program
from .repeats import share_repeats
from .view import View


def support(node: Node[Any], accepts: Callable[[Primitive], Support] = lambda _: Support.yes()) -> Support:
    """Whether the node can be lowered, to primitives that the backend `accepts`."""
    builder = Builder()
    try:
        _lower_node(builder, node)
    except UnsupportedError as error:
        return Support.no(str(error))
    return next((answer for answer in map(accepts, builder.primitives) if not answer), Support.yes())


def lower(graph: Graph) -> Program:
    """The fused program of a graph of supported nodes."""
    builder = Builder()
    inputs = [builder.view(tensor) for tensor in graph.inputs.values()]
    for node in graph.nodes:
        _lower_node(builder, node)
    builder.node_names = ()
    outputs = [View.empty(tensor.shape, tensor.dtype) for tensor in graph.outputs.values()]
    for output, tensor in zip(outputs, graph.outputs.values(), strict=True):
        builder.store(output, builder.load(tensor))
    program = Program(tuple(x.storage for x in inputs), tuple(x.storage for x in outputs), tuple(builder.primitives))
    return fuse(share_repeats(program))


def _lower_node(builder: Builder, node: Node[Any]) -> None:
    if type(node.op) not in LOWERINGS:
        raise UnsupportedError(f"no kernel for {node.op.name}")
    if any(tensor.dtype.itemsize > 8 for tensor in (*node.inputs, *node.outputs)):
        raise UnsupportedError("no kernel for elements wider than 64 bits")
    if any(tensor.size for tensor in node.outputs):
        builder.node_names = (node.name,)
        LOWERINGS[type(node.op)](builder, node)
