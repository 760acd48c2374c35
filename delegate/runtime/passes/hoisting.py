"""Takes the product with a sequence's rows out of the loop that walks through them.

A recurrent layer multiplies `x[i]` by the same weights in each turn. As one product before the loop, those weights are
read once and not in every turn.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

from ...graph import Graph, Node, Tensor, ops
from .pruning import remove_dead_nodes

_MOST_BYTES = 16 << 20  # of all the products, which now exist at once


def hoist_products(graph: Graph) -> Graph:
    result = Graph.of(graph.inputs, (), graph.outputs)
    for node in graph.nodes:
        result._extend([_hoisted(result, node) if isinstance(node.op, ops.While) else node])
    return result


def _hoisted(outer: Graph, loop: Node[ops.While]) -> Node[Any]:
    """The loop with each such product as one more value, whose nodes are added to `outer`."""
    condition, body = loop.op.condition, loop.op.body
    makers = {tensor: node for node in body.nodes for tensor in node.outputs}
    ports = zip(body.inputs.values(), body.outputs.values(), loop.inputs, strict=True)
    unchanged = {inner: value for inner, result, value in ports if inner is result}
    counters, turns = _counters(loop, makers)
    tables: dict[Tensor, Tensor] = {}  # as the body knows them, and as the outer graph does
    nodes = []
    for node in body.nodes:
        pick = makers.get(node.inputs[0]) if isinstance(node.op, ops.FullyConnected) else None
        if pick and pick.op == ops.Gather() and pick.inputs[0] in unchanged and pick.inputs[1] in counters:
            sequence, weights = unchanged[pick.inputs[0]], node.inputs[1:]
            # Rows that the loop never reaches would be wasted work.
            is_worth_it = sequence.shape[0] == turns and 0 < turns * node.output.type.nbytes <= _MOST_BYTES
            if is_worth_it and all(x.data is not None for x in weights):
                products = outer.clone(node, sequence, *weights).output
                table = outer.apply(ops.Reshape((turns, *node.output.shape)), products, name=node.name)
                tables[inner := Tensor(node.name, table.type)] = table
                nodes.append(Node(pick.op, (inner, pick.inputs[1]), node.outputs, node.name))
                continue
        nodes.append(node)
    if not tables:
        return loop
    added = {f"hoisted {position}": inner for position, inner in enumerate(tables, len(loop.inputs))}
    op = ops.While(
        Graph.of({**condition.inputs, **added}, condition.nodes, condition.outputs),
        remove_dead_nodes(Graph.of({**body.inputs, **added}, nodes, {**body.outputs, **added})),
    )
    unused = (Tensor(inner.name, inner.type) for inner in tables)
    return dataclasses.replace(loop, op=op, inputs=(*loop.inputs, *tables.values()), outputs=(*loop.outputs, *unused))


def _counters(loop: Node[ops.While], makers: Mapping[Tensor, Node[Any]]) -> tuple[set[Tensor], int]:
    """The body's inputs that count from 0, and the number of turns if those alone decide it, or else 0."""
    condition, body = loop.op.condition, loop.op.body
    counters = {}
    for tested, inner, result, first in zip(
        condition.inputs.values(), body.inputs.values(), body.outputs.values(), loop.inputs, strict=True
    ):
        step = makers.get(result)
        if (
            step
            and step.op == ops.Add()
            and step.inputs[0] is inner
            and (_integer(first), _integer(step.inputs[1])) == (0, 1)
        ):
            counters[tested] = inner
    tests = {tensor: node for node in condition.nodes for tensor in node.outputs}

    def bounds(answer: Tensor) -> Iterator[int]:
        test = tests.get(answer)
        if test and isinstance(test.op, ops.And):
            yield from (bound for part in test.inputs for bound in bounds(part))
        else:
            yield (
                (_integer(test.inputs[1]) or 0)
                if test and isinstance(test.op, ops.Less) and test.inputs[0] in counters
                else 0
            )

    return set(counters.values()), min(bounds(*condition.outputs.values()))


def _integer(tensor: Tensor) -> int | None:
    is_plain = tensor.dtype.kind == "i" and not tensor.shape and tensor.quantization is None
    return int(tensor.data) if is_plain and tensor.data is not None else None
