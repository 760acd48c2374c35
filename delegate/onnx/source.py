"""The table of translations, and an ONNX node as a translation sees it."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ..errors import GraphError, UnsupportedError
from ..graph import Array, Op, Tensor, TensorType, ops
from ..graph.op import normalize_axis
from ..graph.ops.elementwise import NARROW_FLOATS
from ..sizes import for_the_general_case
from .places import naming
from .program import Body, OpCall
from .scope import Scope

Translate = Callable[["Source"], Tensor | Sequence[Tensor]]
TranslateT = TypeVar("TranslateT", bound=Translate)
ValueT = TypeVar("ValueT")
_REQUIRED: Any = object()


@dataclass(frozen=True)
class Row:
    translate: Translate
    since: int
    widens: int


ROWS: dict[str, Row] = {}


def imports(*names: str, since: int = 1, widens: int = False) -> Callable[[TranslateT], TranslateT]:
    """Register how ONNX ops become graph nodes, from the opset `since`. The function returns the node's outputs.

    With `widens`, it sees floats narrower than float32 as float32, and its first result is rounded back. A
    number says how many results are.
    """

    def register(translate: TranslateT) -> TranslateT:
        ROWS.update(dict.fromkeys(names, Row(translate, since, widens)))
        return translate

    return register


def imports_as(translations: Mapping[str, Op], since: int = 1) -> None:
    """Register ONNX ops that have no attributes, and are each one op of ours on the same inputs."""
    imports(*translations, since=since)(lambda node: node.apply(translations[node.op], *node.inputs()))


class Span(NamedTuple):
    """Indices along an axis."""

    start: int
    length: int
    step: int = 1


def translate(scope: Scope, call: OpCall) -> None:
    """Give the call's outputs their tensors in the scope."""
    weights = scope.weights.by_name
    reads_only_weights = call.is_of_model and scope.tensors.keys().isdisjoint(call.reads)
    if reads_only_weights and any(name in weights for name in call.outputs):
        return
    with naming(call.place):
        results = Source(scope, call).translate()
    is_weight = reads_only_weights and all(tensor.data is not None for tensor in results.values())
    (weights if is_weight else scope.tensors).update(results)


_are_same = for_the_general_case(operator.eq)


class Source:
    """It notes what the translation reads, so that no attribute, input or output can be passed over in silence."""

    def __init__(self, scope: Scope, call: OpCall) -> None:
        self.scope, self.call = scope, call
        self.op, self.opset, self.output_count = call.op, call.opset, len(call.outputs)
        self._inputs = {position: scope[name] for position, name in enumerate(call.inputs) if name}
        self._unread: dict[int | str, None] = dict.fromkeys([*call.attributes, *self._inputs])

    def translate(self) -> dict[str, Tensor]:
        """The node's outputs by name."""
        row, first = ROWS[self.op], self._inputs.get(0)
        if row.widens:
            self._inputs |= {i: self.widened(x) for i, x in self._inputs.items()}
        translated = row.translate(self)
        results = [translated] if isinstance(translated, Tensor) else list(translated)
        if first is not None:
            results[: row.widens] = [self.cast(result, first.dtype) for result in results[: row.widens]]
        for key in self._unread:
            raise UnsupportedError(f"{'input' if isinstance(key, int) else 'the attribute'} {key!r} is not supported")
        for position, name in enumerate(self.call.outputs):
            if name and position >= len(results):
                raise UnsupportedError(f"output {position} is not supported")
        return {name: tensor for name, tensor in zip(self.call.outputs, results, strict=False) if name}

    def inline(self, body: Body, arguments: Sequence[Tensor | None] = ()) -> list[Tensor]:
        """The outputs of a subgraph or a function."""
        self.scope.tensors.update((name, x) for name, x in zip(body.inputs, arguments, strict=True) if x)
        for call in body.calls:
            translate(self.scope, call)
        return [self.scope[name] for name in body.outputs]

    def wants(self, output: int) -> bool:
        return any(self.call.outputs[output : output + 1])

    def pass_over(self, *names: str) -> None:
        """Attributes that make no difference here."""
        for name in names:
            self._unread.pop(name, None)

    def attribute(self, name: str, default: Any = _REQUIRED) -> Any:
        """Lists are given as tuples, and text as str."""
        self._unread.pop(name, None)
        value = self.call.attributes.get(name, default)
        if value is _REQUIRED:
            raise GraphError(f"it lacks the attribute {name!r}")
        return tuple(value) if isinstance(value, list) else value.decode() if isinstance(value, bytes) else value

    def choice(self, name: str, default: object, choices: Mapping[Any, ValueT]) -> ValueT:
        """What the attribute's value stands for, if it is among those that are supported."""
        value = self.attribute(name, default)
        if value not in choices:
            raise UnsupportedError(f"{name} = {value!r} is not supported, only {', '.join(map(repr, choices))}")
        return choices[value]

    def expect(self, name: str, value: object) -> None:
        """An attribute of which only the default is supported."""
        self.choice(name, value, {value: None})

    def axis(self, rank: int, default: int = _REQUIRED) -> int:
        return normalize_axis(self.attribute("axis", default), rank)

    def optional(self, position: int) -> Tensor | None:
        self._unread.pop(position, None)
        return self._inputs.get(position)

    def input(self, position: int) -> Tensor:
        if (tensor := self.optional(position)) is None:
            raise GraphError(f"it lacks input {position}")
        return tensor

    def inputs(self) -> list[Tensor]:
        return [self.input(position) for position in range(max(self._inputs, default=0) + 1)]

    def value(self, position: int) -> Array:
        """An input that decides a shape or becomes an attribute."""
        return self.scope.known(self.input(position))

    def integers(self, position: int, attribute: str = "", default: Any = _REQUIRED) -> Any:
        """`value` as a tuple. Older opsets have it as `attribute`."""
        if position not in self._inputs and (attribute or default is not _REQUIRED):
            return self.attribute(attribute, default)
        if self.input(position).dtype.kind not in "iu":
            raise GraphError(f"input {position} must hold integers")
        return tuple(self.value(position).ravel().tolist())

    def constant(self, values: ArrayLike, dtype: DTypeLike | None = None) -> Tensor:
        return self.scope.constant(values, dtype, self.call.name)

    def reserve(self, type_: TensorType) -> None:
        """Before making a constant that may be far larger than what describes it."""
        if not self.scope.allowance.grants(type_.nbytes):
            raise UnsupportedError(f"{type_} is too large to compute while loading")

    def apply(self, op: Op, *operands: Tensor | float | Array) -> Tensor:
        """Numbers and arrays take the type of the last tensor among the operands."""
        dtype = [x.dtype for x in operands if isinstance(x, Tensor)][-1]
        if dtype.kind in "biu" and any(isinstance(x, float) and not x.is_integer() for x in operands):
            raise UnsupportedError(f"a fractional attribute is not supported with {dtype}")
        return self.add(op, *(x if isinstance(x, Tensor) else self.constant(x, dtype) for x in operands))[0]

    def apply_channels_last(self, op: Op, x: Tensor, *others: Tensor) -> Tensor:
        """Between two transpositions, which the graph passes cancel against those of the neighbours."""
        return self.move_axis(self.apply(op, self.move_axis(x, 1, -1), *others), -1, 1)

    def add(self, op: Op, *inputs: Tensor) -> tuple[Tensor, ...]:
        """All the outputs of a new node; or constants, if its inputs are."""
        return self.scope.add(op, inputs, self.call.name)

    def cast(self, x: Tensor, dtype: DTypeLike) -> Tensor:
        return x if x.dtype == dtype else self.apply(ops.Cast(np.dtype(dtype).name), x)

    def widened(self, x: Tensor) -> Tensor:
        return self.cast(x, "float32") if x.dtype.name in NARROW_FLOATS else x

    def reshape(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        return x if _are_same(x.shape, tuple(shape)) else self.apply(ops.Reshape(tuple(shape)), x)

    def move_axis(self, x: Tensor, source: int, destination: int) -> Tensor:
        order = list(range(x.rank))
        order.insert(normalize_axis(destination, x.rank), order.pop(normalize_axis(source, x.rank)))
        return self.transpose(x, order)

    def transpose(self, x: Tensor, order: Sequence[int]) -> Tensor:
        return x if list(order) == sorted(order) else self.apply(ops.Transpose(tuple(order)), x)

    def broadcast(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        return x if _are_same(x.shape, tuple(shape)) else self.apply(ops.BroadcastTo(tuple(shape)), x)

    def zeros(self, shape: Sequence[int], dtype: DTypeLike) -> Tensor:
        return self.broadcast(self.constant(0, dtype), shape)

    def positions(self, count: int, dtype: DTypeLike = "int32") -> Tensor:
        """0, 1, ... as a vector. It is made of ops, so that `count` may be an open size."""
        ones = self.broadcast(self.constant(1, "int32"), [count])
        return self.cast(self.apply(ops.CumSum(exclusive=True), ones), dtype)

    def join(self, parts: Sequence[Tensor], axis: int = 0) -> Tensor:
        return parts[0] if len(parts) == 1 else self.apply(ops.Concatenate(axis), *parts)

    def stack(self, parts: Sequence[Tensor], axis: int = 0) -> Tensor:
        axis = normalize_axis(axis, parts[0].rank + 1)
        return self.join([self.reshape(x, (*x.shape[:axis], 1, *x.shape[axis:])) for x in parts], axis)

    def along(self, vector: Tensor, axis: int, rank: int) -> Tensor:
        """A vector, shaped to broadcast along one axis of a tensor."""
        return self.reshape(vector, (vector.size, *[1] * (rank - 1 - axis)))

    def slice(self, x: Tensor, spans: Mapping[int, Span]) -> Tensor:
        """The elements at these indices along some axes, which are counted from the first."""
        every = [spans.get(axis, Span(0, extent)) for axis, extent in enumerate(x.shape)]
        if _are_same(every, [Span(0, extent) for extent in x.shape]):
            return x
        return self.apply(ops.Slice(*zip(*every, strict=True)), x)

    def split(self, x: Tensor, axis: int, count: int) -> list[Tensor]:
        """Into equal parts."""
        axis, length = axis % x.rank, x.shape[axis] // count
        return [self.slice(x, {axis: Span(part * length, length)}) for part in range(count)]

    def take(self, x: Tensor, axis: int, index: int) -> Tensor:
        """The axis goes away."""
        axis %= x.rank
        return self.reshape(self.slice(x, {axis: Span(index, 1)}), x.shape[:axis] + x.shape[axis + 1 :])

    def reverse(self, x: Tensor, axis: int) -> Tensor:
        return self.slice(x, {axis % x.rank: Span(x.shape[axis] - 1, x.shape[axis], -1)})

    def first_rows(self, rows: Tensor, count: Tensor) -> Tensor:
        """As many as a run says."""
        return self.slice(self.scope.keep(rows), {0: Span(0, self.scope.known(count).item())})
