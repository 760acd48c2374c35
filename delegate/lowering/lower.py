"""Lowers graph nodes to a program of primitives.

`support` answers by lowering the node. It keeps the result, and `lower` reuses that if the node's inputs still have
the same views. So each node is lowered once, unless a rewrite of the graph has changed it.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Container
from typing import Any, NamedTuple

from ..backend import Support
from ..errors import UnsupportedError
from ..graph import Graph, Node, Tensor
from ..sizes import is_open
from . import ops  # noqa: F401  (fills LOWERINGS)
from .builder import LOWERINGS, Builder, may_have_elements
from .expr import Load
from .fusion import fuse
from .optional import expand_primitives
from .primitives import Primitive, Program
from .regions import leaves
from .repeats import share_repeats
from .view import View


class _Lowered(NamedTuple):
    """One node's primitives. It must not refer to a tensor, or the weak dictionaries below would never free it."""

    source: tuple[object, ...]
    """All that the lowering depended on."""
    primitives: list[Primitive]
    outputs: list[View]


_own_views: weakref.WeakKeyDictionary[Tensor, View] = weakref.WeakKeyDictionary()
"""The view of each tensor that has its own storage. `support` and `lower` share these."""
_lowered: weakref.WeakKeyDictionary[Tensor, tuple[_Lowered, int]] = weakref.WeakKeyDictionary()
"""The result of `support` for each output tensor, with the output's position, until `lower` has used it."""


def support(
    node: Node[Any],
    accepts: Callable[[Primitive], Support] = lambda _: Support.yes(),
    keep: Container[type[Primitive]] = (),
) -> Support:
    """Whether the node can be lowered, to primitives that the backend `accepts`. `keep` is as for `lower`.

    `accepts` gets each primitive, and returns `Support.yes()` or `Support.no(reason)`.
    """

    if any(is_open(*tensor.shape) for tensor in (*node.inputs, *node.outputs)) and type(node.op) in LOWERINGS:
        # Lowering records conditions on open sizes, which would remain even if a pass then removed the node. So leave
        # the check to `lower`, which raises.
        return Support.yes()

    def likely_view(tensor: Tensor) -> View:
        producer, position = _lowered.get(tensor, (None, 0))
        return _own_view(tensor) if producer is None else producer.outputs[position]

    try:
        lowered = _lower_once(node, likely_view)
        primitives = expand_primitives(lowered.primitives, keep)
    except UnsupportedError as error:
        return Support.no(str(error))
    _lowered.update({tensor: (lowered, position) for position, tensor in enumerate(node.outputs)})
    answers = map(accepts, leaves(primitives))
    return next((answer for answer in answers if not answer), Support.yes())


def lower(graph: Graph, keep: Container[type[Primitive]] = ()) -> Program:
    """Lower a graph of supported nodes to a fused program. Optional primitives are expanded unless in `keep`."""
    views: dict[Tensor, View] = {}

    def view_of(tensor: Tensor) -> View:
        return views.get(tensor) or _own_view(tensor)

    builder = Builder()
    for node in graph.nodes:
        lowered = _lower_once(node, view_of)
        builder.primitives += expand_primitives(lowered.primitives, keep)
        views.update(zip(node.outputs, lowered.outputs, strict=True))
    for tensor in views:
        _lowered.pop(tensor, None)
    outputs = [View.empty(tensor.shape, tensor.dtype) for tensor in graph.outputs.values()]
    for output, tensor in zip(outputs, graph.outputs.values(), strict=True):
        builder.store(output, Load(view_of(tensor)))
    inputs = tuple(_own_view(tensor).storage for tensor in graph.inputs.values())
    program = Program(inputs, tuple(x.storage for x in outputs), tuple(builder.primitives))
    return fuse(share_repeats(program))


def _own_view(tensor: Tensor) -> View:
    if tensor.dtype.itemsize > 8:
        raise UnsupportedError("no kernel for elements wider than 64 bits")
    return _own_views.get(tensor) or _own_views.setdefault(tensor, Builder().view(tensor))


def _lower_once(node: Node[Any], view_of: Callable[[Tensor], View]) -> _Lowered:
    if type(node.op) not in LOWERINGS:
        raise UnsupportedError(f"no kernel for {node.op.name}")
    views = {tensor: view_of(tensor) for tensor in node.inputs} | {x: _own_view(x) for x in node.outputs}
    source = (id(node.op), node.op, node.name, *map(views.get, node.inputs), *(tensor.type for tensor in views))
    earlier, _ = _lowered.get(node.output, (None, 0))
    if earlier is not None and earlier.source == source:
        return earlier
    builder = Builder()
    builder._views.update(views)
    if may_have_elements(*node.outputs):
        builder.node_names = (node.name,)
        LOWERINGS[type(node.op)](builder, node)
    return _Lowered(source, builder.primitives, list(map(builder.view, node.outputs)))
