"""The interface for translating one TFLite node: its inputs and options, and the graph being built."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from ...backend import Backend
from ...backend.contract import traits_of
from ...errors import GraphError, UnsupportedError
from ...graph import Array, Graph, Node, Op, Quantization, Shape, Tensor, TensorType
from ...runtime.passes.folding import Allowance, fold
from ...runtime.placement.asymmetry import preferred_form
from ...runtime.shapes.size_folding import constant_of_sizes
from ...sizes import is_open
from ..host.blockwise import blockwise_weights, shaped_blocks
from ..host.context import ABSENT
from ..host.op_codes import CODES
from ..host.option_layouts import LAYOUTS
from ..host.shaped_blocks import ShapedBlocks
from ..host.subgraph import BlockwiseWeights, HostNode, OpenExtents, Subgraph

ResultT = TypeVar("ResultT")
StructT = TypeVar("StructT", bound=ctypes.Structure)
ValueT = TypeVar("ValueT")
_LARGEST_REAL_OPTION = 2.0**30


@dataclass(frozen=True)
class Probe:
    """A graph input that is worked out from the host's tensors before each run. See `Source.measure`."""

    read: Callable[[], tuple[object, Sequence[int]]]
    expected: object

    def present_value(self) -> Array | None:
        """The input's value for the current run, or None if the graph must be compiled again."""
        found, values = self.read()
        return np.array(values, np.int64) if found == self.expected else None


class Scope:
    """The graph being built from some nodes of a subgraph, and the graph tensor for each TFLite tensor.

    A `provisional` pass only asks which nodes can be claimed. It guesses values that are known only at run time, and
    may try `open_extents` for the axes that the model leaves open.
    """

    def __init__(
        self,
        subgraph: Subgraph,
        backends: Sequence[Backend],
        provisional: bool = False,
        open_extents: OpenExtents | None = None,
    ) -> None:
        self.backends, self.options = backends, backends[0].options
        self.subgraph, self.provisional, self.open_extents = subgraph, provisional, open_extents
        self.graph, self.allowance = Graph(), Allowance()
        self.tensors: dict[int, Tensor] = {}
        self.inputs: list[int | Probe] = []
        """For each of the graph's inputs: the index of the host's tensor, or the Probe that computes it."""
        self.updated: list[int] = []
        """The variable tensors that were given a new value."""
        self.lengths: dict[int, Tensor] = {}
        """For each bounded TFLite tensor: how many of its rows are valid. See `bounded`."""
        self.input_shapes: Mapping[int, Shape] = {}
        """By the index of the host's tensor: a shape to use in place of its present one. It may have open sizes."""
        self.enlargements = 0
        """How many times a growing loop has overflowed its buffer, which is then enlarged."""
        self.variables: dict[int, Tensor] = {}
        """The current value of each resource variable, by the index of its handle's tensor."""

    def variable(self, handle: int) -> Tensor:
        if handle not in self.variables:
            type_ = self.subgraph.resources.types[handle]
            self.variables[handle] = self.graph.input(
                f"variable {handle}", type_.shape, type_.dtype, type_.quantization
            )
            self.inputs.append(handle)
        return self.variables[handle]

    def fix_value(self, index: int, sizes: Sequence[int] | None) -> None:
        """Specialise the graph to the current value of a TFLite tensor, or to `sizes` if they are given."""
        name, type_ = self.subgraph.name(index), self.subgraph.type(index, self.input_shapes[index])
        if sizes is None:
            self.tensors[index] = Tensor(name, type_, self.subgraph.array(index).reshape(type_.shape).copy())
        else:
            self.tensors[index] = constant_of_sizes(name, type_, sizes)

    def tensor(self, index: int, preferred: Tensor | None = None) -> Tensor:
        """The graph tensor for a TFLite tensor. A new graph input reuses `preferred` if its type fits."""
        if index not in self.tensors:
            self.tensors[index] = self.subgraph.constant(index) or self._new_input(index, preferred)
        return self.tensors[index]

    def _new_input(self, index: int, preferred: Tensor | None) -> Tensor:
        type_ = self.subgraph.type(index, self.input_shapes.get(index) or self.subgraph.shape(index, self.open_extents))
        name = self.subgraph.name(index)
        unique = name if name not in self.graph.inputs else f"{name} ({index})"
        self.inputs.append(index)
        is_alike = preferred and preferred.data is None and not is_open(*type_.shape) and preferred.type == type_
        if preferred and is_alike and preferred not in self.graph._variables:
            return self.graph._add_input(unique, preferred)
        return self.graph.input(unique, type_.shape, type_.dtype, type_.quantization)


class Source:
    """A TFLite node, as its translation sees it. Inputs and outputs are named by position."""

    def __init__(self, scope: Scope, host: HostNode) -> None:
        self.host = host
        self.name = scope.subgraph.name(host.outputs[0]) if host.outputs else host.op
        self.nodes: list[Node[Any]] = []
        """What the translation added to the graph. Nodes that were folded are not among them."""
        self.read: set[int] = set()
        """The host's tensors whose elements matter, and not just their shape."""
        self.static: set[int] = set()
        """The tensors in `read` whose value became an attribute."""
        self.measured: set[int] = set()
        """The tensors in `read` that were given to `measure`."""
        self.seen: dict[int, Tensor] = {}
        """The graph tensor for each TFLite tensor, at the time that the translation read it."""
        self.results: dict[int, Tensor] = {}
        """The graph tensor for each TFLite tensor that it wrote: the outputs, and the variables in `updated`."""
        self.updated: list[int] = []
        self.lengths: dict[int, Tensor] = {}
        self.carried: set[int] = set()
        """The bounded inputs that it takes with their padding, so that it needs no later partition."""
        self.saw_lengths = not scope.lengths.keys().isdisjoint(host.inputs)
        self.has_guessed = False
        """Whether the translation needed a value that is known only at run time."""
        self.scope = scope

    def options(self, layout: type[StructT]) -> StructT:
        """The node's option struct. Read a field added since TFLite 2.14 only if `host.version` proves it exists."""
        if not self.host.options_address:
            raise GraphError(f"{self.host.op} has no options")
        assert layout is LAYOUTS[CODES[self.host.op]], "the cache's key must cover all that is read"
        options = layout.from_address(self.host.options_address)
        for name, kind, *_ in layout._fields_:
            if kind is ctypes.c_float and not abs(value := getattr(options, name)) <= _LARGEST_REAL_OPTION:
                raise UnsupportedError(f"the {name} of {self.host.op}, {value:g}, is past the limit of 2^30")
        return options

    def custom_option(self, key: str, convert: Callable[[Any], ValueT], default: ValueT | None = None) -> ValueT:
        """An entry of a custom op's FlexBuffers map. It is required unless there is a `default`."""
        from flatbuffers import flexbuffers

        try:
            options = flexbuffers.Loads(self.host.custom_options)
            return default if default is not None and options.get(key) is None else convert(options[key])
        except Exception:  # the decoder has no error type of its own
            raise GraphError(f"{self.host.op} has no valid option {key!r}") from None

    def has_input(self, position: int) -> bool:
        return position < len(self.host.inputs) and self.host.inputs[position] != ABSENT

    def is_model_constant(self, position: int) -> bool:
        """Whether the model fixes this input. A value that is folded from shapes does not count."""
        return self.scope.subgraph.constant(self._index(position)) is not None

    def is_sparse(self, position: int) -> bool:
        """Whether the model stores this input sparsely. `input` still returns a dense tensor."""
        return bool(self.scope.subgraph.raw(self._index(position)).sparsity)

    def blockwise(self, position: int) -> BlockwiseWeights | None:
        """The input as blockwise weights, or None if it has no scale per block. `input` rejects such weights."""
        return blockwise_weights(self.scope.subgraph, self._index(position))

    def shaped_blocks(self, position: int) -> ShapedBlocks | None:
        """The input as ShapedBlocks, or None if its quantisation has no `block_shape`."""
        return shaped_blocks(self.scope.subgraph, self._index(position))

    def widened_input(self, position: int) -> Tensor:
        """Like `input`, but also accepts a uint4 constant, which it widens to uint8."""
        return self.scope.subgraph.widened_constant(self._index(position)) or self.input(position)

    def quant_spec(self) -> bytes:
        return self.scope.subgraph.quant_spec(self.host, self._index(1))

    def input(self, position: int) -> Tensor:
        self.read.add(self._index(position))
        return self._tensor(position)

    def inputs(self) -> list[Tensor]:
        """All the inputs, except trailing ones that are absent."""
        count = max((position + 1 for position in range(len(self.host.inputs)) if self.has_input(position)), default=0)
        return [self.input(position) for position in range(count)]

    def input_type(self, position: int) -> TensorType:
        """An input's type, for a translation that does not depend on its elements."""
        return self._tensor(position).type

    def value(self, position: int, guess: Callable[[], ArrayLike]) -> Array:
        """A shape-like input that becomes an attribute.

        If the model computes it, the partition is compiled again for each new value. While nodes are being
        claimed it is then unknown, and `guess` supplies any value with which the node is valid.
        """
        tensor = self.input(position)
        self.static.add(self._index(position))
        self.has_guessed |= tensor.data is None
        if tensor.data is None and not self.scope.provisional:
            raise UnsupportedError(f"the value of {tensor} is not known before the run")
        return np.asarray(guess()).astype(tensor.dtype) if tensor.data is None else tensor.data

    def integers(self, position: int, guess: Callable[[], ArrayLike]) -> tuple[int, ...]:
        """Like `value`, but as a flat tuple of integers."""
        values = self.value(position, guess)
        if self.input_type(position).dtype.kind not in "iu":
            raise GraphError(f"input {position} of {self.host.op} must hold integers")
        return tuple(values.ravel().tolist())

    def measure(
        self, function: Callable[..., tuple[ResultT, Sequence[int]]], guesses: Mapping[int, int]
    ) -> tuple[ResultT, Tensor]:
        """Like `value`, where only one property of the inputs is an attribute, such as the distance between bounds.

        `function` gets the values of the inputs at the positions in `guesses`, and returns that property and a vector
        of integers. The partition is compiled again for each new value of the property, while the vector becomes a
        graph input. A backend that takes open sizes simply gets the values, and is compiled once for all of them.
        """
        scope, subgraph = self.scope, self.scope.subgraph
        if traits_of(scope.backends[0]).takes_open_sizes:
            values = (self.value(at, partial(np.full, self.input(at).shape, guess)) for at, guess in guesses.items())
            aspect, vector = function(*values)
            return aspect, self.sizes(vector, np.int64)
        tensors = {position: self.input(position) for position in guesses}
        indices = {position: self._index(position) for position in guesses}
        unknown = [position for position, tensor in tensors.items() if tensor.data is None]
        self.measured.update(indices.values())
        self.has_guessed |= bool(unknown)
        provisional = scope.provisional
        for position in unknown:
            if not provisional and indices[position] not in scope.inputs:
                raise GraphError(f"the value of {tensors[position]} is not known before the run")

        def present(position: int) -> Array:
            tensor = tensors[position]
            if tensor.data is not None:
                return tensor.data
            return np.full(tensor.shape, guesses[position]) if provisional else subgraph.array(indices[position])

        def read() -> tuple[ResultT, Sequence[int]]:
            return function(*map(present, guesses))

        aspect, vector = read()
        if not unknown:
            return aspect, self.sizes(vector, np.int64)
        scope.inputs.append(Probe(read, aspect))
        return aspect, scope.graph.input(f"probe of node {self.host.index}", [len(vector)], np.int64)

    def integer(self, position: int, guess: int) -> int:
        """Like `value`, for an input that holds one integer."""
        values = self.integers(position, lambda: guess)
        if len(values) != 1:
            raise GraphError(f"input {position} of {self.host.op} must hold one integer")
        return values[0]

    def output_type(self, position: int = 0, shape: Shape | None = None) -> TensorType:
        """An output's type as the model declares it. The shape may be out of date, so use it only for guesses."""
        if position >= len(self.host.outputs):
            raise GraphError(f"{self.host.op} lacks output {position}")
        subgraph, index = self.scope.subgraph, self.host.outputs[position]
        return subgraph.type(index, subgraph.shape(index, self.scope.open_extents) if shape is None else shape)

    def declared_shape(self, position: int = 0) -> Shape:
        """An output's shape in the model, for ops that depend on it. Always call it, so that claiming records it."""
        self.output_type(position)  # raises if there is no such output
        return self.scope.subgraph.declared_shape(self.host.outputs[position])

    def intermediate_type(self, position: int) -> TensorType:
        if position >= len(self.host.intermediates):
            raise GraphError(f"{self.host.op} lacks intermediate {position}")
        return self.scope.subgraph.type(self.host.intermediates[position])

    def constant(self, values: ArrayLike, dtype: Any = None) -> Tensor:
        return self.scope.graph.constant(values, dtype, name=self.name)

    def sizes(self, values: Sequence[int], dtype: Any) -> Tensor:
        """A constant vector, whose elements may be open."""
        return constant_of_sizes(self.name, TensorType([len(values)], dtype), values)

    def generated(self, type_: TensorType, make: Callable[[], Array], sources: Sequence[Tensor] = ()) -> Tensor:
        """Compute a constant that may be far larger than the model's data for it, `sources`, within a size limit."""
        allowance = self.scope.allowance
        if self.scope.provisional and not allowance.grants(type_.nbytes, sources):
            raise UnsupportedError(f"{type_} is too large to compute while loading")
        tensor = Tensor(self.name, type_, make())
        allowance.made([tensor])
        return tensor

    def apply(self, op: Op, *inputs: Tensor, only_output: int | None = None) -> tuple[Tensor, ...]:
        """Add the node that computes the TFLite node's outputs, or `only_output`, quantised as the model declares."""
        positions = range(len(self.host.outputs)) if only_output is None else [only_output]
        quantizations = [self.output_type(position).quantization for position in positions]
        return self._keep(self.scope.graph.add_node(op, *inputs, quantizations=quantizations, name=self.name))

    def step(self, op: Op, *inputs: Tensor, quantization: Quantization | None = None) -> Tensor:
        """Add a node for an intermediate result, which is not an output of the TFLite node."""
        return self.steps(op, *inputs, quantization=quantization)[0]

    def steps(self, op: Op, *inputs: Tensor, quantization: Quantization | None = None) -> tuple[Tensor, ...]:
        """Like `step`, but returns all the node's outputs. `quantization` applies to the first."""
        return self._keep(self.scope.graph.add_node(op, *inputs, quantizations=[quantization], name=self.name))

    def update(self, position: int, value: Tensor, may_be_input: bool = False) -> None:
        """Give a new value to the variable tensor at an input. Some kernels also overwrite an input of the model."""
        index = self._index(position)
        is_input = may_be_input and not self.producer(position) and not self.is_model_constant(position)
        if (
            not (is_input or self.scope.subgraph.raw(index).is_variable)
            or value.type.nbytes != self.input(position).type.nbytes
        ):
            raise GraphError(f"input {position} of {self.host.op} must be a variable tensor that fits {value.type}")
        self.results[index] = value
        self.updated.append(index)

    def trim(self, position: int, length: Tensor) -> None:
        """Mark an output as bounded: only its first `length` rows are valid. `length` is an int32 scalar."""
        self.lengths[self.host.outputs[position]] = length

    def producer(self, position: int) -> HostNode | None:
        return self.scope.subgraph.producers.get(self._index(position))

    def _tensor(self, position: int) -> Tensor:
        index = self._index(position)
        return self.results.get(index) or self.seen.setdefault(index, self.scope.tensor(index))

    def _index(self, position: int) -> int:
        if not self.has_input(position):
            raise GraphError(f"{self.host.op} lacks input {position}")
        return self.host.inputs[position]

    def _keep(self, node: Node[Any]) -> tuple[Tensor, ...]:
        if (constants := fold(preferred_form(node, self.scope.options), self.scope.allowance)) is not None:
            self.scope.graph.nodes.pop()
            return constants
        self.nodes.append(node)
        return node.outputs
