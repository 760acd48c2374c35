"""Splits an imported graph that a program has edited into the part that is still the model, and the added tail.

A model sometimes has to be translated again: when an initialiser is fed, or the backend has no loops and branches. The
new graphs lack the edits. So the model computes the values that the edits read, and a graph of the edits runs after it.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from ..graph import Graph, Node, Tensor
from .outline import Declared
from .program import Body, Program, calls_for
from .scope import Weights


class Imported(NamedTuple):
    """A model as one graph, before any edit."""

    graph: Graph
    values: Mapping[str, Tensor]
    """The tensors by their names in the model. If several names share a tensor, inputs and outputs come first."""


class Edit(NamedTuple):
    """The part of an edited graph that runs after the model."""

    tail: Graph
    """The added nodes. They read the edited graph's inputs, and outputs of the model."""
    inputs: Mapping[str, Declared]
    """The edited graph's inputs, and the initialisers that may be fed."""
    outputs: Sequence[str]
    """The edited graph's outputs. Each comes from the tail, or else from the model."""


def split(program: Program, imported: Imported, graph: Graph) -> tuple[Program, Edit | None]:
    """The part of the model that `graph` still uses, and the edit that follows it, or None if it is unedited."""
    original = imported.graph
    if _contents(graph) == _contents(original):
        return program, None
    defaults = {name: each for name, each in program.inputs.items() if each.has_default and name not in graph.inputs}
    kept_inputs = {name: program.inputs[name] for name, x in original.inputs.items() if graph.inputs.get(name) is x}
    names = _shared_values(program, imported, graph, kept_inputs, defaults)

    outputs = {
        name: own
        for name, own in program.outputs.items()
        if graph.outputs.get(name) is original.outputs[name] and graph.outputs[name] in names
        if name not in graph.lengths and name not in graph.inputs
    }
    added = {name: x for name, x in graph.outputs.items() if name not in outputs}
    tail, read = _tail(graph, added, names, program.weights)
    outputs |= read

    calls = calls_for(program.body.calls, outputs.values())
    head = program._replace(
        body=Body(program.body.inputs, calls, tuple(outputs.values())), inputs=kept_inputs | defaults, outputs=outputs
    )
    inputs = {name: Declared(x.dtype, x.shape, False) for name, x in graph.inputs.items()}
    return head, Edit(tail, inputs | defaults, list(graph.outputs))


def _contents(graph: Graph) -> object:
    return list(graph.inputs.items()), graph.nodes, list(graph.outputs.items()), graph.lengths


def _shared_values(
    program: Program, imported: Imported, graph: Graph, kept_inputs: Collection[str], defaults: Collection[str]
) -> dict[Tensor, str]:
    """The tensors that `graph` still computes as the model does, with their names in the model.

    Constants are among them only if feeding an initialiser changes them.
    """
    original, present = imported.graph, set(graph.nodes)
    intact = {original.inputs[name] for name in kept_inputs}
    for node in original.nodes:
        if node in present and all(x in intact or x.data is not None for x in node.inputs):
            intact.update(node.outputs)
    feedable = _dependents(program.body, defaults)
    lost = _dependents(program.body, original.inputs.keys() - kept_inputs)
    return {
        x: name
        for name, x in reversed(list(imported.values.items()))
        if name not in lost and (x in intact if x.data is None else name in feedable)
    }


def _dependents(body: Body, names: Collection[str]) -> set[str]:
    """These values, and all that are computed from them."""
    dependents = set(names)
    for call in body.calls:
        if not dependents.isdisjoint(call.reads):
            dependents.update(call.outputs)
    return dependents


def _nodes_for(graph: Graph, results: Sequence[Tensor], given: Collection[Tensor]) -> list[Node[Any]]:
    """The nodes that compute `results` from the graph's inputs and the `given` tensors."""
    missing, nodes = {x for x in results if x not in given}, []
    for node in reversed(graph.nodes):
        if not missing.isdisjoint(node.outputs):
            missing.update(x for x in node.inputs if x not in given)
            nodes.append(node)
    return nodes[::-1]


def _tail(
    graph: Graph, outputs: Mapping[str, Tensor], names: Mapping[Tensor, str], weights: Weights
) -> tuple[Graph, dict[str, str]]:
    """A graph that computes `outputs`, and the model's name for each of its inputs that the model computes."""
    tail, read = Graph(), {}
    own = {x: tail.input(name, x.shape, x.dtype, x.quantization) for name, x in graph.inputs.items()}
    recipes = {x: recipe for recipe, x in weights.folded.items()}

    def find(x: Tensor) -> Tensor:
        if x in names and x not in own:
            key = f"<{names[x]}>"
            own[x], read[key] = tail.input(key, x.shape, x.dtype), names[x]
        if x in recipes and x not in own:  # a folded constant, which may depend on a fed initialiser
            op, *operands = recipes[x]
            found = list(map(find, operands))
            own[x] = x if found == operands else tail.apply(op, *found)
        return own.get(x, x)

    for node in _nodes_for(graph, [*outputs.values(), *graph.lengths.values()], names):
        own.update(zip(node.outputs, tail.clone(node, *map(find, node.inputs)).outputs, strict=True))
    for name, x in outputs.items():
        tail.output(name, find(x), find(graph.lengths[name]) if name in graph.lengths else None)
    return tail, read
