"""A model as plain lists of op calls. It is parsed once, and can then be translated for any shapes.

Local functions are inlined, every value gets a unique name, and a call that repeats an earlier one is dropped.
"""

from __future__ import annotations

import copy
import heapq
import itertools
from collections import ChainMap
from collections.abc import Container, Iterable, Iterator, Mapping, MutableMapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import onnx

from ..caching import cached_property
from ..errors import GraphError, UnsupportedError
from ..graph import Tensor, TensorType
from .outline import BodyOutline, Declared
from .places import naming
from .scope import Weights
from .tensors import WIDENED_TYPES, read_tensor

NEWEST_OPSET = 29
"""The translations were checked against the definitions up to this opset. A later one may change an op's meaning."""
RANDOM_OPS = ("Random", "Multinomial")
"""The prefixes of the random ops' names."""
_TAKE_4_BITS = ("DequantizeLinear", "GatherBlockQuantized")
_MOST_CALLS, _DEEPEST_NESTING = 2**20, 64  # functions that call each other can describe a model of any size


@dataclass(frozen=True, eq=False)
class OpCall:
    """An ONNX node. An input or an output that is left out has the name ""."""

    number: int
    """Unique within the model, and the same in every process."""
    op: str
    """The op's name, prefixed by its domain unless that is the standard one."""
    opset: int
    name: str
    place: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: Mapping[str, Any]
    """A subgraph is given as a Body."""
    proto: onnx.NodeProto
    is_of_model: bool
    """False for a call inside the standard's definition of an op, which is expanded again for each shape."""
    widened: frozenset[str] = frozenset()
    """Its inputs that are 4-bit integers in the model."""

    @property
    def bodies(self) -> list[Body]:
        """The call's subgraphs."""
        return [value for value in self.attributes.values() if isinstance(value, Body)]

    @cached_property
    def reads(self) -> tuple[str, ...]:
        """The call's inputs, and the outer values that its subgraphs read."""
        captured = (name for body in self.bodies for name in body.captured)
        return tuple(dict.fromkeys(filter(None, (*self.inputs, *captured))))


@dataclass(frozen=True, eq=False)
class Body:
    """The model's graph, a subgraph, or an expanded function."""

    inputs: tuple[str, ...]
    calls: tuple[OpCall, ...]
    outputs: tuple[str, ...]
    output_types: tuple[onnx.TypeProto.Tensor, ...] = ()
    """The outputs' types, as far as they are declared."""

    @cached_property
    def captured(self) -> tuple[str, ...]:
        """The values that the body reads from outside, including initialisers."""
        own = {*self.inputs, *(name for call in self.calls for name in call.outputs)}
        read = (*(name for call in self.calls for name in call.reads), *self.outputs)
        return tuple(name for name in dict.fromkeys(read) if name not in own)

    @property
    def outline(self) -> BodyOutline:
        """The body as plain data, for the cache."""
        return BodyOutline(self.inputs, tuple(call.number for call in self.calls), self.outputs, self.captured)

    def all_calls(self) -> Iterator[OpCall]:
        """Yield every call, including those in subgraphs."""
        for call in self.calls:
            yield call
            for body in call.bodies:
                yield from body.all_calls()


class Program(NamedTuple):
    """A model, read and checked."""

    body: Body
    inputs: Mapping[str, Declared]
    outputs: Mapping[str, str]
    """The name in `body` of each output."""
    weights: Weights
    initializers: Mapping[str, Tensor]


def calls_for(calls: Sequence[OpCall], results: Iterable[str], given: Container[str] = ()) -> tuple[OpCall, ...]:
    """The calls that are needed to compute `results` from the `given` values."""
    missing, needed = {name for name in results if name not in given}, []
    for call in reversed(calls):
        if not missing.isdisjoint(call.outputs):
            missing.update(name for name in call.reads if name not in given)
            needed.append(call)
    return tuple(reversed(needed))


@dataclass(frozen=True)
class _Context:
    """What the nodes of a graph or a function refer to."""

    opsets: Mapping[str, int]
    names: MutableMapping[str, str] = field(default_factory=dict)
    arguments: Mapping[str, onnx.AttributeProto] = field(default_factory=dict)
    place: str = ""
    depth: int = 0


class Parser:
    """Turns ONNX's protos into Bodies."""

    def __init__(self, functions: Iterable[onnx.FunctionProto] = (), prefix: str = "") -> None:
        """A `prefix` for every name is given when reading an op's definition rather than the model."""
        self.initializers: dict[str, Tensor] = {}
        self._functions = {(each.domain, each.name, each.overload): each for each in functions}
        self._prefix, self._taken = prefix, set[str]()
        self._widened: set[str] = set()
        self._numbers = itertools.count()

    def model(self, proto: onnx.ModelProto) -> Body:
        """Parse the model's graph. Its inputs keep their names."""
        return self._graph(proto.graph, _Context(_opsets(proto.opset_import)))

    def definition(self, function: onnx.FunctionProto, call: OpCall, defaults: Iterable[onnx.AttributeProto]) -> Body:
        """Parse the function by which the standard defines a call's op."""
        inputs = [name and self._new_name(name) for name in call.inputs]
        calls: list[OpCall] = []
        context = _Context({"": call.opset}, arguments={each.name: each for each in defaults})
        outputs = self._inline(function, call.proto, inputs, context, calls, {})
        return Body(
            tuple(inputs), tuple(calls), tuple(own for own, name in zip(outputs, call.outputs, strict=False) if name)
        )

    def _graph(self, graph: onnx.GraphProto, outer: _Context) -> Body:
        if graph.sparse_initializer:
            raise UnsupportedError("sparse initialisers are not supported")
        own = dict.fromkeys(value.name for value in (*graph.input, *graph.initializer))
        names = ChainMap({name: self._new_name(name) for name in own}, outer.names)
        for initializer in graph.initializer:
            with naming(f"initialiser {initializer.name!r}"):
                data, name = read_tensor(initializer, widen=True), names[initializer.name]
                if initializer.data_type in WIDENED_TYPES:
                    self._widened.add(name)
                self.initializers[name] = Tensor(name, TensorType(data.shape, data.dtype), data)
        calls: list[OpCall] = []
        self._nodes(graph.node, _Context(outer.opsets, names, outer.arguments, "", outer.depth), calls, {})
        outputs = []
        for value in graph.output:
            with naming(f"output {value.name!r}"):
                outputs.append(_find(names, value.name))
                if outputs[-1] in self._widened:
                    raise UnsupportedError("4-bit integers are not supported")
        types = tuple(copy.deepcopy(value.type.tensor_type) for value in graph.output)
        return Body(tuple(names[value.name] for value in graph.input), tuple(calls), tuple(outputs), types)

    def _nodes(
        self, nodes: Sequence[onnx.NodeProto], context: _Context, calls: list[OpCall], earlier: dict[object, OpCall]
    ) -> None:
        for index, written in _in_order(nodes):
            place = f"node {index}, {written.op_type} {written.name or next(iter(written.output), '')!r}"
            with naming(place):
                node = _with_arguments(written, context.arguments)
                inputs = tuple(name and _find(context.names, name) for name in node.input)
                if function := self._functions.get((node.domain, node.op_type, node.overload)):
                    caller = _Context(context.opsets, place=f"{context.place}{place}: ", depth=context.depth)
                    outputs: Sequence[str] = self._inline(function, node, inputs, caller, calls, earlier)
                else:
                    call = self._call(node, inputs, context, context.place + place)
                    first = earlier.setdefault(_identity(call), call)
                    calls += [call] * (first is call)
                    outputs = first.outputs
                context.names.update((own, name) for own, name in zip(node.output, outputs, strict=False) if own)

    def _inline(
        self,
        function: onnx.FunctionProto,
        node: onnx.NodeProto,
        inputs: Sequence[str],
        caller: _Context,
        calls: list[OpCall],
        earlier: dict[object, OpCall],
    ) -> list[str]:
        if caller.depth > _DEEPEST_NESTING:
            raise GraphError(f"the function {function.name!r} calls itself, or is nested too deeply")
        names = dict(zip(function.input, itertools.chain(inputs, itertools.repeat("")), strict=False))
        arguments = {**caller.arguments, **{x.name: x for x in (*function.attribute_proto, *node.attribute)}}
        opsets = {**caller.opsets, **_opsets(function.opset_import)}
        self._nodes(function.node, _Context(opsets, names, arguments, caller.place, caller.depth + 1), calls, earlier)
        return [names.get(name, "") for name in function.output]

    def _call(self, node: onnx.NodeProto, inputs: tuple[str, ...], context: _Context, place: str) -> OpCall:
        if (number := next(self._numbers)) > _MOST_CALLS:
            raise UnsupportedError(f"a model may have at most {_MOST_CALLS:,} nodes")
        widened = frozenset(self._widened.intersection(inputs))
        if widened and node.op_type not in _TAKE_4_BITS:
            raise UnsupportedError(f"4-bit integers are supported only by {' and '.join(_TAKE_4_BITS)}")
        domain = _domain(node.domain)
        attributes = {
            each.name: self._graph(each.g, context) if each.HasField("g") else onnx.helper.get_attribute_value(each)
            for each in node.attribute
        }
        op = f"{domain}.{node.op_type}" if domain else node.op_type
        outputs = tuple(name and self._new_name(name) for name in node.output)
        name = node.name or next(iter(node.output), "")
        opset = context.opsets.get(domain, 0)
        return OpCall(number, op, opset, name, place, inputs, outputs, attributes, node, not self._prefix, widened)

    def _new_name(self, written: str) -> str:
        name = self._prefix + written
        while name in self._taken:
            name = f"{self._prefix}{written}#{next(self._numbers)}"
        self._taken.add(name)
        return name


def _domain(written: str) -> str:
    return "" if written == "ai.onnx" else written


def _opsets(imported: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {_domain(each.domain): each.version for each in sorted(imported, key=lambda each: each.version)}


def _find(names: Mapping[str, str], name: str) -> str:
    if name not in names:
        raise GraphError(f"nothing before it produces {name!r}")
    return names[name]


def _in_order(nodes: Sequence[onnx.NodeProto]) -> Iterator[tuple[int, onnx.NodeProto]]:
    """Yield (index, node) in topological order, since converters to float16 append their casts at the end."""
    unmade, waiting = {name for node in nodes for name in node.output if name}, dict[str, list[int]]()
    ready = list(range(len(nodes)))
    while ready:
        index = heapq.heappop(ready)
        if awaited := next((name for name in _names_read(nodes[index]) if name in unmade), None):
            waiting.setdefault(awaited, []).append(index)
            continue
        yield index, nodes[index]
        for name in nodes[index].output:
            unmade.discard(name)
            for reader in waiting.pop(name, ()):
                heapq.heappush(ready, reader)
    # nodes in a cycle, which then raise an error
    yield from ((index, nodes[index]) for index in sorted(itertools.chain(*waiting.values())))


def _names_read(node: onnx.NodeProto) -> Iterator[str]:
    yield from node.input
    for graph in (each.g for each in node.attribute if each.HasField("g")):
        yield from (name for inner in graph.node for name in _names_read(inner))
        yield from (value.name for value in graph.output)


def _with_arguments(node: onnx.NodeProto, arguments: Mapping[str, onnx.AttributeProto]) -> onnx.NodeProto:
    """Replace references to a function's attributes by their values, and drop those that are not given.

    The result is always a copy, since any part of a ModelProto keeps all its weights in memory.
    """
    bound = onnx.helper.make_node(
        node.op_type, node.input, node.output, node.name, domain=node.domain, overload=node.overload
    )
    for each in node.attribute:
        if value := arguments.get(each.ref_attr_name) if each.ref_attr_name else each:
            bound.attribute.append(value)
            bound.attribute[-1].name = each.name
    return bound


def _identity(call: OpCall) -> object:
    """A key that is equal for calls that are sure to give the same results."""
    if call.bodies or call.op.startswith(RANDOM_OPS):
        return call
    attributes = tuple(each.SerializeToString() for each in call.proto.attribute)
    return call.op, call.opset, call.inputs, tuple(map(bool, call.outputs)), attributes
