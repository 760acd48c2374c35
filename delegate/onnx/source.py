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
    """How one ONNX op is translated; see `imports`."""

    translate: Translate
    since: int
    widens: int


ROWS: dict[str, Row] = {}


def imports(*names: str, since: int = 1, widens: int = False) -> Callable[[TranslateT], TranslateT]:
    """Register how ONNX ops become graph nodes, from the opset `since`. The function returns the node's outputs.

    With `widens`, the function sees floats narrower than float32 as float32, and its first result is cast back. If
    `widens` is a number, that many results are cast back.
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
    """Translate one call, and add its outputs to the scope."""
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
    """An ONNX node as a translation sees it, with helpers that add ops to the graph.

    It tracks what the translation reads. Any attribute, input or output that is left over raises UnsupportedError.
    """

    def __init__(self, scope: Scope, call: OpCall) -> None:
        self.scope, self.call = scope, call
        self.op, self.opset, self.output_count = call.op, call.opset, len(call.outputs)
        self._inputs = {position: scope[name] for position, name in enumerate(call.inputs) if name}
        self._unread: dict[int | str, None] = dict.fromkeys([*call.attributes, *self._inputs])

    def translate(self) -> dict[str, Tensor]:
        """Run the op's translation, and return the node's outputs by name."""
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
        """Translate a subgraph or a function in place, and return its outputs."""
        self.scope.tensors.update((name, x) for name, x in zip(body.inputs, arguments, strict=True) if x)
        for call in body.calls:
            translate(self.scope, call)
        return [self.scope[name] for name in body.outputs]

    def wants(self, output: int) -> bool:
        """Whether the model uses this optional output."""
        return any(self.call.outputs[output : output + 1])

    def pass_over(self, *names: str) -> None:
        """Mark attributes as read, because they make no difference here."""
        for name in names:
            self._unread.pop(name, None)

    def attribute(self, name: str, default: Any = _REQUIRED) -> Any:
        """An attribute's value, with lists as tuples and text as str."""
        self._unread.pop(name, None)
        value = self.call.attributes.get(name, default)
        if value is _REQUIRED:
            raise GraphError(f"it lacks the attribute {name!r}")
        return tuple(value) if isinstance(value, list) else value.decode() if isinstance(value, bytes) else value

    def choice(self, name: str, default: object, choices: Mapping[Any, ValueT]) -> ValueT:
        """Look an attribute's value up in `choices`. Raises UnsupportedError for any other value."""
        value = self.attribute(name, default)
        if value not in choices:
            raise UnsupportedError(f"{name} = {value!r} is not supported, only {', '.join(map(repr, choices))}")
        return choices[value]

    def expect(self, name: str, value: object) -> None:
        """Raise UnsupportedError unless the attribute is absent or equals `value`."""
        self.choice(name, value, {value: None})

    def axis(self, rank: int, default: int = _REQUIRED) -> int:
        """The attribute `axis`, made non-negative."""
        return normalize_axis(self.attribute("axis", default), rank)

    def optional(self, position: int) -> Tensor | None:
        """An input, or None if it is left out."""
        self._unread.pop(position, None)
        return self._inputs.get(position)

    def input(self, position: int) -> Tensor:
        """A required input."""
        if (tensor := self.optional(position)) is None:
            raise GraphError(f"it lacks input {position}")
        return tensor

    def inputs(self) -> list[Tensor]:
        """All the inputs, none of which may be left out."""
        return [self.input(position) for position in range(max(self._inputs, default=0) + 1)]

    def value(self, position: int) -> Array:
        """The values of an input that must be known when compiling. If they are not, the call is postponed."""
        return self.scope.known(self.input(position))

    def integers(self, position: int, attribute: str = "", default: Any = _REQUIRED) -> Any:
        """Like `value`, as a tuple of integers. Older opsets give them as `attribute` instead."""
        if position not in self._inputs and (attribute or default is not _REQUIRED):
            return self.attribute(attribute, default)
        if self.input(position).dtype.kind not in "iu":
            raise GraphError(f"input {position} must hold integers")
        return tuple(self.value(position).ravel().tolist())

    def constant(self, values: ArrayLike, dtype: DTypeLike | None = None) -> Tensor:
        """A constant tensor."""
        return self.scope.constant(values, dtype, self.call.name)

    def reserve(self, type_: TensorType) -> None:
        """Call this before making a constant that may be far larger than the model. It raises if that is too large."""
        if not self.scope.allowance.grants(type_.nbytes):
            raise UnsupportedError(f"{type_} is too large to compute while loading")

    def apply(self, op: Op, *operands: Tensor | float | Array) -> Tensor:
        """Add a node and return its output. Numbers and arrays take the type of the last tensor operand."""
        dtype = [x.dtype for x in operands if isinstance(x, Tensor)][-1]
        if dtype.kind in "biu" and any(isinstance(x, float) and not x.is_integer() for x in operands):
            raise UnsupportedError(f"a fractional attribute is not supported with {dtype}")
        return self.add(op, *(x if isinstance(x, Tensor) else self.constant(x, dtype) for x in operands))[0]

    def apply_channels_last(self, op: Op, x: Tensor, *others: Tensor) -> Tensor:
        """Apply a channels-last op between two transpositions, which graph passes cancel against their neighbours."""
        return self.move_axis(self.apply(op, self.move_axis(x, 1, -1), *others), -1, 1)

    def add(self, op: Op, *inputs: Tensor) -> tuple[Tensor, ...]:
        """Add a node and return all its outputs, which are constants if its inputs are."""
        return self.scope.add(op, inputs, self.call.name)

    def cast(self, x: Tensor, dtype: DTypeLike) -> Tensor:
        """`x` as `dtype`. Like the other helpers here, it adds no node if nothing would change."""
        return x if x.dtype == dtype else self.apply(ops.Cast(np.dtype(dtype).name), x)

    def widened(self, x: Tensor) -> Tensor:
        """`x` as float32 if it is a narrower float, and otherwise unchanged."""
        return self.cast(x, "float32") if x.dtype.name in NARROW_FLOATS else x

    def reshape(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        """Like `numpy.reshape`."""
        return x if _are_same(x.shape, tuple(shape)) else self.apply(ops.Reshape(tuple(shape)), x)

    def move_axis(self, x: Tensor, source: int, destination: int) -> Tensor:
        """Like `numpy.moveaxis`."""
        order = list(range(x.rank))
        order.insert(normalize_axis(destination, x.rank), order.pop(normalize_axis(source, x.rank)))
        return self.transpose(x, order)

    def transpose(self, x: Tensor, order: Sequence[int]) -> Tensor:
        """Like `numpy.transpose`."""
        return x if list(order) == sorted(order) else self.apply(ops.Transpose(tuple(order)), x)

    def broadcast(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        """Like `numpy.broadcast_to`."""
        return x if _are_same(x.shape, tuple(shape)) else self.apply(ops.BroadcastTo(tuple(shape)), x)

    def zeros(self, shape: Sequence[int], dtype: DTypeLike) -> Tensor:
        """Like `numpy.zeros`."""
        return self.broadcast(self.constant(0, dtype), shape)

    def positions(self, count: int, dtype: DTypeLike = "int32") -> Tensor:
        """Like `numpy.arange`. It is built from ops, so that `count` may be an open size."""
        ones = self.broadcast(self.constant(1, "int32"), [count])
        return self.cast(self.apply(ops.CumSum(exclusive=True), ones), dtype)

    def join(self, parts: Sequence[Tensor], axis: int = 0) -> Tensor:
        """Like `numpy.concatenate`."""
        return parts[0] if len(parts) == 1 else self.apply(ops.Concatenate(axis), *parts)

    def stack(self, parts: Sequence[Tensor], axis: int = 0) -> Tensor:
        """Like `numpy.stack`."""
        axis = normalize_axis(axis, parts[0].rank + 1)
        return self.join([self.reshape(x, (*x.shape[:axis], 1, *x.shape[axis:])) for x in parts], axis)

    def along(self, vector: Tensor, axis: int, rank: int) -> Tensor:
        """A vector, shaped to broadcast along one axis of a tensor."""
        return self.reshape(vector, (vector.size, *[1] * (rank - 1 - axis)))

    def slice(self, x: Tensor, spans: Mapping[int, Span]) -> Tensor:
        """Slice `x` by a Span for each of some axes. Axis numbers must not be negative."""
        every = [spans.get(axis, Span(0, extent)) for axis, extent in enumerate(x.shape)]
        if _are_same(every, [Span(0, extent) for extent in x.shape]):
            return x
        return self.apply(ops.Slice(*zip(*every, strict=True)), x)

    def split(self, x: Tensor, axis: int, count: int) -> list[Tensor]:
        """Split into `count` equal parts."""
        axis, length = axis % x.rank, x.shape[axis] // count
        return [self.slice(x, {axis: Span(part * length, length)}) for part in range(count)]

    def take(self, x: Tensor, axis: int, index: int) -> Tensor:
        """The slice at `index` along `axis`, without that axis."""
        axis %= x.rank
        return self.reshape(self.slice(x, {axis: Span(index, 1)}), x.shape[:axis] + x.shape[axis + 1 :])

    def reverse(self, x: Tensor, axis: int) -> Tensor:
        """Like `numpy.flip`."""
        return self.slice(x, {axis % x.rank: Span(x.shape[axis] - 1, x.shape[axis], -1)})

    def first_rows(self, rows: Tensor, count: Tensor) -> Tensor:
        """The first `count` rows. Only a run knows `count`, so this ends the segment."""
        return self.slice(self.scope.keep(rows), {0: Span(0, self.scope.known(count).item())})
