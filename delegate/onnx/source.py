"""The table of translations, and an ONNX node as a translation sees it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike

from ..errors import GraphError, UnsupportedError
from ..graph import Array, Graph, Op, Tensor, TensorType, ops
from ..graph.op import normalize_axis
from ..graph.ops.elementwise import NARROW_FLOATS
from ..runtime.folding import Allowance, fold

Translate = Callable[["Source"], Tensor | Sequence[Tensor]]
TranslateT = TypeVar("TranslateT", bound=Translate)
ValueT = TypeVar("ValueT")
_REQUIRED: Any = object()


@dataclass(frozen=True)
class Row:
    translate: Translate
    since: int
    widens: bool


ROWS: dict[str, Row] = {}


def imports(*names: str, since: int = 1, widens: bool = False) -> Callable[[TranslateT], TranslateT]:
    """Register how ONNX ops become graph nodes, from the opset `since`. The function returns the node's outputs.

    With `widens`, it sees floats narrower than float32 as float32, and its first result is rounded back.
    """

    def register(translate: TranslateT) -> TranslateT:
        ROWS.update(dict.fromkeys(names, Row(translate, since, widens)))
        return translate

    return register


def imports_as(translations: Mapping[str, Op], since: int = 1) -> None:
    """Register ONNX ops that have no attributes, and are each one op of ours on the same inputs."""
    imports(*translations, since=since)(lambda node: node.apply(translations[node.op], *node.inputs()))


class Source:
    """It notes what the translation reads, so that no attribute, input or output can be passed over in silence."""

    def __init__(
        self, graph: Graph, allowance: Allowance, node: onnx.NodeProto, inputs: Sequence[Tensor | None], opset: int
    ) -> None:
        self.op, self.opset, self.output_count = node.op_type, opset, len(node.output)
        self._graph, self._outputs, self._name = graph, list(node.output), node.name or node.output[0]
        self._allowance = allowance
        self._inputs = {position: tensor for position, tensor in enumerate(inputs) if tensor is not None}
        self._attributes = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
        self._unread: dict[int | str, None] = dict.fromkeys([*self._attributes, *self._inputs])

    def translate(self) -> dict[str, Tensor]:
        """The node's outputs by name."""
        row, first = ROWS[self.op], self._inputs.get(0)
        if row.widens:
            self._inputs |= {i: self.cast(x, "float32") for i, x in self._inputs.items() if x.dtype in NARROW_FLOATS}
        translated = row.translate(self)
        results = [translated] if isinstance(translated, Tensor) else list(translated)
        if row.widens and first is not None:
            results[0] = self.cast(results[0], first.dtype)
        for key in self._unread:
            raise UnsupportedError(f"{'input' if isinstance(key, int) else 'the attribute'} {key!r} is not supported")
        for position, name in enumerate(self._outputs):
            if name and position >= len(results):
                raise UnsupportedError(f"output {position} is not supported")
        return {name: tensor for name, tensor in zip(self._outputs, results, strict=False) if name}

    def attribute(self, name: str, default: Any = _REQUIRED) -> Any:
        """Lists are given as tuples, and text as str."""
        self._unread.pop(name, None)
        value = self._attributes.get(name, default)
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
        tensor = self.input(position)
        if tensor.data is None:
            raise UnsupportedError(f"input {position} ({tensor}) must follow from initialisers and shapes alone")
        return tensor.data

    def integers(self, position: int, attribute: str = "", default: Any = _REQUIRED) -> Any:
        """`value` as a tuple. Older opsets have it as `attribute`."""
        if position not in self._inputs and (attribute or default is not _REQUIRED):
            return self.attribute(attribute, default)
        values = self.value(position)
        if values.dtype.kind not in "iu":
            raise GraphError(f"input {position} must hold integers")
        return tuple(values.ravel().tolist())

    def constant(self, values: ArrayLike, dtype: DTypeLike | None = None) -> Tensor:
        return self._graph.constant(values, dtype, name=self._name)

    def reserve(self, type_: TensorType) -> None:
        """Before making a constant that may be far larger than what describes it."""
        if not self._allowance.grants(type_.nbytes):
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
        node = self._graph.add_node(op, *inputs, name=self._name)
        if (constants := fold(node, self._allowance)) is None:
            return node.outputs
        self._graph.nodes.pop()
        return constants

    def cast(self, x: Tensor, dtype: DTypeLike) -> Tensor:
        return x if x.dtype == dtype else self.apply(ops.Cast(np.dtype(dtype).name), x)

    def reshape(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        return x if x.shape == tuple(shape) else self.apply(ops.Reshape(tuple(shape)), x)

    def move_axis(self, x: Tensor, source: int, destination: int) -> Tensor:
        order = list(range(x.rank))
        order.insert(normalize_axis(destination, x.rank), order.pop(normalize_axis(source, x.rank)))
        return x if order == sorted(order) else self.apply(ops.Transpose(tuple(order)), x)

    def along(self, vector: Tensor, axis: int, rank: int) -> Tensor:
        """A vector, shaped to broadcast along one axis of a tensor."""
        return self.reshape(vector, (vector.size, *[1] * (rank - 1 - axis)))

    def slice(self, x: Tensor, ranges: Mapping[int, range]) -> Tensor:
        """The elements at these indices along some axes, which are counted from the first."""
        every = [ranges.get(axis, range(extent)) for axis, extent in enumerate(x.shape)]
        if every == list(map(range, x.shape)):
            return x
        starts, steps = tuple(r.start if r else 0 for r in every), tuple(r.step if len(r) > 1 else 1 for r in every)
        return self.apply(ops.Slice(starts, tuple(map(len, every)), steps), x)
