"""Cuts a model into segments: graphs of fixed shapes, each of which ends where a shape depends on the data."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import onnx

from ..errors import UnsupportedError
from ..graph import DType, Graph, Tensor, TensorType
from ..runtime.shapes.size_folding import constant_of_sizes
from ..runtime.store.inputs import LONGEST_SHAPE, Inputs
from . import importers  # noqa: F401  (fills the table of translations)
from .outline import CONSTANT, Continuation, PythonNode, Remainder
from .program import Body, OpCall, Program, calls_for
from .scope import Postponed, Scope, Weights
from .sequences import SEQUENCE_OPS
from .source import translate
from .tensors import element_type


class Segment(NamedTuple):
    """A graph, and what runs after it."""

    graph: Graph
    """Its inputs and outputs have the names of the model's values."""
    continuation: Continuation
    postponed: str
    """The place in the model of the first node that had to wait."""


class Segmenter:
    """Makes a model's segments, for one set of initialisers that are fed as inputs."""

    def __init__(self, program: Program, fed: Collection[str], has_regions: bool) -> None:
        self._calls = {call.number: call for call in program.body.all_calls()}
        self._weights, self._has_regions = program.weights, has_regions
        if fed:
            self._weights = Weights({name: x for name, x in program.initializers.items() if name not in fed})

    def first_of(self, remainder: Remainder, dtypes: Mapping[str, DType], inputs: Inputs) -> Segment:
        """The first segment of `remainder`. `dtypes` has its tensor variables and known values, in `inputs`' order."""
        shapes = dict(zip(dtypes, inputs.shapes, strict=True))
        types = {name: TensorType(shapes[name], dtypes[name]) for name in remainder.variables if name in shapes}
        known = {
            name: _constant(name, TensorType(map(int, shapes[name]), dtypes[name]), value)
            for name, value in zip(remainder.known, inputs.values, strict=True)
        }
        calls = [self._calls[number] for number in remainder.nodes]
        self._compute_weights(Body((*remainder.variables, *known), tuple(calls), remainder.outputs).captured)
        return next_segment(calls, remainder, types, known, self._weights, self._has_regions)

    def _compute_weights(self, names: Sequence[str]) -> None:
        """Fold the constants that earlier segments would have left behind, had they not come from the cache."""
        for call in calls_for(list(self._calls.values()), names, self._weights.by_name):
            translate(Scope(self._weights, self._has_regions), call)


def _constant(name: str, type_: TensorType, value: bytes | tuple[int, ...]) -> Tensor:
    if isinstance(value, tuple):
        return constant_of_sizes(name, type_, value)
    return Tensor(name, type_, np.frombuffer(value, type_.dtype).reshape(type_.shape))


def next_segment(
    calls: Sequence[OpCall],
    remainder: Remainder,
    types: Mapping[str, TensorType],
    constants: Mapping[str, Tensor],
    weights: Weights,
    has_regions: bool,
) -> Segment:
    """Translate every call that can be translated from the variables' types and the known values.

    A variable without a type is a sequence.
    """
    sequences = [name for name in remainder.variables if name not in types]
    scope = Scope(weights, has_regions)
    scope.tensors |= {name: scope.graph.input(name, types[name].shape, types[name].dtype) for name in types}
    scope.tensors |= constants
    given, missing = set(scope.tensors), set[str]()
    left, in_python, awaited, kept = list[OpCall](), list[OpCall](), set[Tensor | None](), list[str]()
    for call in calls:
        if not missing.isdisjoint(call.reads):
            left.append(call)
        elif _has_sequence_ops(call) or any(name in call.reads for name in sequences):
            if call.op not in (*SEQUENCE_OPS, "Identity", "If", "Loop"):
                raise UnsupportedError(f"{call.place}: it is not supported with sequences")
            in_python.append(call)
        else:
            try:
                scope.begin(next(filter(None, call.outputs), ""))
                translate(scope, call)
                continue
            except Postponed as postponed:
                if postponed.tensor is None and call.op not in ("If", "Loop"):
                    raise UnsupportedError(f"{call.place}: it holds a Loop that only Python could run") from None
                awaited.add(postponed.tensor)
                kept += scope.kept if postponed.tensor else []
                (left if postponed.tensor else in_python).append(call)
        missing.update(call.outputs)

    later = dict.fromkeys((*(name for call in left for name in call.reads), *kept, *remainder.outputs))
    for name in (*later, *(name for call in in_python for name in call.reads)):
        if name in scope.tensors and name not in given and name not in missing:
            scope.graph.outputs[name] = scope.tensors[name]
    for name in [name for call in in_python for name in call.inputs] if missing else remainder.outputs:
        if name not in scope.tensors and name in weights.by_name:
            scope.graph.outputs[CONSTANT + name] = weights.by_name[name]
    if not missing:
        return Segment(scope.graph, Continuation(), "")

    def is_known(name: str) -> bool:
        tensor = scope[name]
        return (
            tensor in awaited or name in remainder.known or (tensor.data is not None and tensor.size <= LONGEST_SHAPE)
        )

    ready = [name for name in later if name in scope.tensors and name not in missing]
    known = tuple(filter(is_known, ready))
    from_python = (
        *(name for name in sequences if name in later),
        *(x for call in in_python for x in call.outputs if x),
    )
    variables = (*(name for name in ready if name not in known), *from_python)
    following = Remainder(tuple(call.number for call in left), remainder.outputs, variables, known)
    continuation = Continuation(tuple(map(_for_python, in_python)), following)
    return Segment(scope.graph, continuation, (in_python or left)[0].place)


def _for_python(call: OpCall) -> PythonNode:
    attributes = {name: x.outline if isinstance(x, Body) else x for name, x in call.attributes.items()}
    body = call.attributes.get("body")
    rows = tuple(
        (tuple(axis.dim_value for axis in row.shape.dim), element_type(row.elem_type or onnx.TensorProto.FLOAT).name)
        for row in (body.output_types[len(body.inputs) - 1 :] if body else ())
    )
    return PythonNode(call.op, call.place, call.inputs, call.outputs, attributes, rows)


def _has_sequence_ops(call: OpCall) -> bool:
    return call.op in SEQUENCE_OPS or any(x.op in SEQUENCE_OPS for body in call.bodies for x in body.all_calls())
