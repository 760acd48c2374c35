"""Hoists the product with a sequence's rows out of the loop that iterates over them.

A recurrent layer multiplies `x[i]` by the same weights in each iteration. One product before the loop reads
those weights only once.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ...graph import Graph, Node, Tensor, ops
from ...graph.ops.sizes import SizeValues
from ...graph.rewriting import Links, NewNodes, for_each_node, remove_dead_nodes

_MOST_BYTES = 16 << 20  # for the products of all iterations, which are now in memory at once


@for_each_node
def hoist_products(loop: Node[Any], _: Links) -> Sequence[Node[Any]] | None:
    """Replace a loop by the hoisted products, followed by a loop that takes their results as extra values."""
    if not isinstance(loop.op, ops.While):
        return None
    before = NewNodes()
    condition, body = loop.op.condition, loop.op.body
    producers = Links(body).producers
    ports = zip(body.inputs.values(), body.outputs.values(), loop.inputs, strict=True)
    unchanged = {inner: value for inner, result, value in ports if inner is result}
    counters, iterations = _counters(loop, producers)
    tables: dict[Tensor, Tensor] = {}  # from an input of the body to its value in the outer graph
    nodes = []
    for node in body.nodes:
        pick = producers.get(node.inputs[0]) if isinstance(node.op, ops.FullyConnected) else None
        if pick and pick.op == ops.Gather() and pick.inputs[0] in unchanged and pick.inputs[1] in counters:
            sequence, weights = unchanged[pick.inputs[0]], node.inputs[1:]
            # Rows that the loop never reaches would be wasted work.
            is_worth_it = sequence.shape[0] == iterations and 0 < iterations * node.output.type.nbytes <= _MOST_BYTES
            if is_worth_it and all(x.data is not None for x in weights):
                products = before.apply(node.op, sequence, *weights, name=node.name, like=node.output)
                table = before.apply(ops.Reshape((iterations, *node.output.shape)), products, name=node.name)
                tables[inner := Tensor(node.name, table.type)] = table
                nodes.append(Node(pick.op, (inner, pick.inputs[1]), node.outputs, node.name))
                continue
        nodes.append(node)
    if not tables:
        return None
    added = {f"hoisted {position}": inner for position, inner in enumerate(tables, len(loop.inputs))}
    op = ops.While(
        Graph.of({**condition.inputs, **added}, condition.nodes, condition.outputs),
        remove_dead_nodes(Graph.of({**body.inputs, **added}, nodes, {**body.outputs, **added})),
    )
    unused = (Tensor(inner.name, inner.type) for inner in tables)
    return [*before.nodes, Node(op, (*loop.inputs, *tables.values()), (*loop.outputs, *unused), loop.name)]


def _counters(loop: Node[ops.While], producers: Mapping[Tensor, Node[Any]]) -> tuple[set[Tensor], int]:
    """The body's inputs that count up from 0, and the number of iterations, or 0 if that is unknown."""
    condition, body = loop.op.condition, loop.op.body
    counters = {}
    for tested, inner, result, first in zip(
        condition.inputs.values(), body.inputs.values(), body.outputs.values(), loop.inputs, strict=True
    ):
        step = producers.get(result)
        if (
            step
            and step.op == ops.Add()
            and step.inputs[0] is inner
            and (_integer(first), _integer(step.inputs[1])) == (0, 1)
        ):
            counters[tested] = inner
    tests = Links(condition).producers

    def limit(tensor: Tensor) -> int:
        maker = tests.get(tensor)
        return maker.op.values[0] if maker and isinstance(maker.op, SizeValues) else _integer(tensor) or 0

    def bounds(answer: Tensor) -> Iterator[int]:
        test = tests.get(answer)
        if test and isinstance(test.op, ops.And):
            yield from (bound for part in test.inputs for bound in bounds(part))
        else:
            yield limit(test.inputs[1]) if test and isinstance(test.op, ops.Less) and test.inputs[0] in counters else 0

    return set(counters.values()), min(bounds(*condition.outputs.values()))


def _integer(tensor: Tensor) -> int | None:
    is_plain = tensor.dtype.kind == "i" and not tensor.shape and tensor.quantization is None
    return int(tensor.data) if is_plain and tensor.data is not None else None
