"""Loops and branches."""

from __future__ import annotations

from collections.abc import Sequence

from ...errors import UnsupportedError
from ...graph import Graph, Node, ops
from ..builder import LOWERINGS, Builder, lowers, may_have_elements
from ..expr import Load
from ..regions import Branch, Carried, Loop, Part
from ..view import View


@lowers(ops.While)
def while_(builder: Builder, node: Node[ops.While]) -> None:
    body, values = node.op.body, list(map(builder.view, node.inputs))
    carried: dict[int, Carried] = {}
    for position, (given, result) in enumerate(zip(body.inputs.values(), body.outputs.values(), strict=True)):
        if result is not given:
            values[position] = builder.compute(given.shape, Load(values[position]))
            carried[position] = Carried(values[position], View.empty(given.shape, given.dtype))
    goes_on = View.empty((), bool)
    test = _call(node.op.condition, values, {0: goes_on})
    iteration = _call(body, values, {position: pair.following for position, pair in carried.items()})
    builder.emit(Loop(output=goes_on, value=Load(goes_on), parts=(test, iteration), carried=tuple(carried.values())))
    for tensor, view in zip(node.outputs, values, strict=True):
        builder.bind(tensor, view)


@lowers(ops.If)
def if_(builder: Builder, node: Node[ops.If]) -> None:
    given, *operands = map(builder.view, node.inputs)
    choice = builder.compute((), Load(builder.reshape(given, ())))
    results = dict(enumerate(map(builder.view, node.outputs)))
    parts = _call(node.op.then, operands, results), _call(node.op.otherwise, operands, results)
    builder.emit(Branch(output=choice, value=Load(choice), parts=parts))


def _call(graph: Graph, inputs: Sequence[View], results: dict[int, View]) -> Part:
    """Lower an inner graph. `results` maps the positions of its outputs to the views that receive them."""
    builder, outputs = Builder(), list(graph.outputs.values())
    for tensor, view in zip(graph.inputs.values(), inputs, strict=True):
        builder.bind(tensor, view)
    for node in graph.nodes:
        if type(node.op) not in LOWERINGS or any(x.dtype.itemsize > 8 for x in (*node.inputs, *node.outputs)):
            raise UnsupportedError(f"no kernel for {node}")
        if may_have_elements(*node.outputs):
            builder.node_names = (node.name,)
            LOWERINGS[type(node.op)](builder, node)
    builder.node_names = ()
    for position, view in results.items():
        builder.store(view, Load(builder.reshape(builder.view(outputs[position]), view.shape)))
    return tuple(builder.primitives)
