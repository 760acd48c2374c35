"""Graphs of ops, and how they are printed."""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ..dtypes import as_dtype
from ..errors import GraphError
from ..text import printable
from .op import Op
from .types import Quantization, Tensor, TensorType

OpT_co = TypeVar("OpT_co", bound=Op, covariant=True)
MAX_NODES = 2**16
_SHOWN_ELEMENTS = 6


@dataclass(frozen=True, eq=False, repr=False)
class Node(Generic[OpT_co]):
    """One application of an op. Nodes compare by identity."""

    op: OpT_co
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    name: str

    @property
    def output(self) -> Tensor:
        """The first output, which for most ops is the only one."""
        return self.outputs[0]

    def __repr__(self) -> str:
        return f"{self.op.name} {self.name!r}"


class Graph:
    """Nodes in an order in which they can run, with named inputs and outputs.

    >>> from delegate import Graph, ops
    >>> graph = Graph()
    >>> x = graph.input("x", (2, 3), "float32")
    >>> graph.apply(ops.Add(), x, graph.constant([1, 2, 3], "float32"), name="y")
    'y': float32[2, 3]
    """

    def __init__(self) -> None:
        self.inputs: dict[str, Tensor] = {}
        self.outputs: dict[str, Tensor] = {}
        self.lengths: dict[str, Tensor] = {}
        self.nodes: list[Node[Any]] = []
        self._variables: set[Tensor] = set()
        self._bounds: dict[Tensor, Tensor] = {}
        """Maps each tensor that is padded with extra rows to the scalar that counts its valid rows."""

    @classmethod
    def of(cls, inputs: Mapping[str, Tensor], nodes: Iterable[Node[Any]], outputs: Mapping[str, Tensor]) -> Graph:
        """A graph over nodes that already exist, such as a part of another graph."""
        graph = cls()
        graph.inputs, graph.nodes, graph.outputs = dict(inputs), list(nodes), dict(outputs)
        graph._variables = {*inputs.values(), *(tensor for node in graph.nodes for tensor in node.outputs)}
        return graph

    def input(
        self, name: str, shape: Iterable[int], dtype: DTypeLike, quantization: Quantization | None = None
    ) -> Tensor:
        """Add an input with this name, and return its tensor."""
        if name in self.inputs:
            raise GraphError(f"the graph already has an input {name!r}")
        return self._add_input(name, Tensor(name, TensorType(shape, dtype, quantization)))

    def constant(
        self,
        values: ArrayLike,
        dtype: DTypeLike | None = None,
        quantization: Quantization | None = None,
        name: str = "constant",
    ) -> Tensor:
        """A tensor that holds a copy of `values`."""
        try:
            data = np.array(values, None if dtype is None else as_dtype(dtype), order="C")
        except (TypeError, ValueError, OverflowError) as error:
            raise GraphError(f"the values of {name!r} do not make an array: {error}") from None
        data.flags.writeable = False
        return Tensor(name, TensorType(data.shape, data.dtype, quantization), data)

    def apply(self, op: Op, *inputs: Tensor, quantization: Quantization | None = None, name: str = "") -> Tensor:
        """Add a node with one output, and return that output.

        A quantised output has its input's quantisation unless `quantization` gives another.
        """
        node = self._infer(op, inputs, [quantization], name)
        if len(node.outputs) != 1:
            raise GraphError(f"{op.name} has {len(node.outputs)} outputs here; use add_node(...).outputs")
        return self._append(node).output

    def add_node(
        self, op: Op, *inputs: Tensor, quantizations: Sequence[Quantization | None] = (), name: str = ""
    ) -> Node[Any]:
        """Like `apply`, for any number of outputs."""
        return self._append(self._infer(op, inputs, quantizations, name))

    def output(self, name: str, tensor: Tensor, length: Tensor | None = None) -> None:
        """Make `tensor` an output. With `length`, an integer scalar, only that many leading rows are returned."""
        if name in self.outputs:
            raise GraphError(f"the graph already has an output {name!r}")
        self._require_own(tensor, f"output {name!r}")
        if length is not None:
            self._require_own(length, f"the length of output {name!r}")
            if length.shape or length.dtype.kind not in "iu" or not tensor.shape:
                raise GraphError(f"{length} cannot count the rows of {tensor}")
            self.lengths[name] = length
        self.outputs[name] = tensor

    def clone(self, node: Node[Any], *inputs: Tensor, name: str = "") -> Node[Any]:
        """Add a copy of `node`, which may come from any graph, with new inputs. Its output shapes are inferred anew.

        If the inputs' element types are unchanged, the outputs keep their quantisation.
        """
        alike = [getattr(x, "dtype", None) for x in inputs] == [x.dtype for x in node.inputs]
        quantizations = [output.quantization for output in node.outputs] if alike else []
        return self.add_node(node.op, *inputs, quantizations=quantizations, name=name or node.name)

    def inline(self, graph: Graph, inputs: Mapping[str, Tensor], prefix: str = "") -> dict[str, Tensor]:
        """Copy all the nodes of `graph` into this graph, reading `inputs` in place of its own. Returns its outputs.

        The nodes' names get `prefix`. Constants are shared.
        """
        if set(inputs) != set(graph.inputs):
            raise GraphError(f"the graph's inputs are {list(graph.inputs)}, but {list(inputs)} were given")
        if graph.lengths:
            raise GraphError(f"the outputs {list(graph.lengths)} have a length, which only a whole graph can apply")
        clones = {tensor: inputs[name] for name, tensor in graph.inputs.items()}
        nodes, variables = list(self.nodes), set(self._variables)
        try:
            for node in list(graph.nodes):
                clone = self.clone(node, *(clones.get(x, x) for x in node.inputs), name=prefix + node.name)
                clones.update(zip(node.outputs, clone.outputs, strict=True))
        except GraphError:
            self.nodes, self._variables = nodes, variables
            raise
        return {name: clones.get(tensor, tensor) for name, tensor in graph.outputs.items()}

    def subgraph(self, inputs: Mapping[str, Tensor], outputs: Mapping[str, Tensor]) -> Graph:
        """The part of this graph that computes `outputs` from `inputs`, as a graph to load or to inline."""
        for name, tensor in (*inputs.items(), *outputs.items()):
            self._require_own(tensor, f"the subgraph's {name!r}")
        given = set(inputs.values())
        if len(given) < len(inputs) or any(tensor.data is not None for tensor in given):
            raise GraphError("the inputs of a subgraph must be distinct, and cannot be constants")
        missing, nodes = set(outputs.values()) - given, []
        for node in reversed(self.nodes):
            if not missing.isdisjoint(node.outputs):
                if not given.isdisjoint(node.outputs):
                    raise GraphError(f"the subgraph needs {node}, so none of that node's outputs can be an input")
                missing.difference_update(node.outputs)
                missing.update(set(node.inputs) - given)
                nodes.append(node)
        if needed := [tensor for tensor in self.inputs.values() if tensor in missing]:
            raise GraphError(f"the subgraph also needs {', '.join(map(str, needed))} among its inputs")
        return Graph.of(inputs, reversed(nodes), outputs)

    def __str__(self) -> str:
        """One line for each node, with the graphs of a loop or a branch indented below it."""
        labels = _Labels()
        lines = [f"input {labels.declare(tensor, name)}" for name, tensor in self.inputs.items()]
        for node in self.nodes:
            graphs = {role: value for role, value in vars(node.op).items() if isinstance(value, Graph)}
            arguments = ", ".join([*map(labels.mention, node.inputs), *_attributes(node.op, besides=graphs)])
            results = ", ".join(labels.declare(tensor, tensor.name) for tensor in node.outputs)
            lines.append(f"{results} = {node.op.name}({arguments})")
            for role, inner in graphs.items():
                lines += f"  {role}:", *(f"    {line}" for line in str(inner).split("\n"))
        for name, tensor in self.outputs.items():
            rows = f"[:{labels.mention(self.lengths[name])}]" if name in self.lengths else ""
            lines.append(f"output {name} = {labels.mention(tensor)}{rows}")
        return "\n".join(map(printable, lines))

    def __repr__(self) -> str:
        return f"<Graph of {len(self.nodes)} nodes from {list(self.inputs)} to {list(self.outputs)}>"

    def _require_own(self, tensor: object, user: str) -> None:
        if not isinstance(tensor, Tensor):
            raise GraphError(f"{user} takes tensors, not {type(tensor).__name__}; wrap values in graph.constant()")
        if tensor.data is None and tensor not in self._variables:
            raise GraphError(f"{user} was given {tensor}, which belongs to another graph")

    def _infer(
        self, op: Op, inputs: tuple[Tensor, ...], quantizations: Sequence[Quantization | None], name: str
    ) -> Node[Any]:
        if not isinstance(op, Op):
            raise GraphError(f"{op!r} is not an op; make one like ops.Add()")
        for tensor in inputs:
            self._require_own(tensor, op.name)
        if len(self.nodes) >= MAX_NODES:
            raise GraphError(f"a graph may have at most {MAX_NODES:,} nodes")
        name = name or f"{op.name}_{len(self.nodes)}"
        try:
            inferred = op.infer(*inputs)
            types = [inferred] if isinstance(inferred, TensorType) else list(inferred)
            for index, quantization in enumerate(quantizations[: len(types)]):
                if quantization is not None:
                    types[index] = TensorType(types[index].shape, types[index].dtype, quantization)
            outputs = tuple(Tensor(f"{name}:{index}" if index else name, type_) for index, type_ in enumerate(types))
            op.check(inputs, outputs)
        except (GraphError, TypeError) as error:  # TypeError: too few or too many inputs
            raise GraphError(f"{op.name} of {', '.join(map(str, inputs)) or 'nothing'}: {error}") from None
        return Node(op, inputs, outputs, name)

    def _add_input(self, name: str, tensor: Tensor) -> Tensor:
        self.inputs[name] = tensor
        self._variables.add(tensor)
        return tensor

    def _extend(self, nodes: Iterable[Node[Any]]) -> None:
        """Add nodes from another graph. Their inputs must already be in this graph."""
        for node in nodes:
            self._append(node)

    def _append(self, node: Node[Any]) -> Node[Any]:
        self.nodes.append(node)
        self._variables.update(node.outputs)
        return node


class _Labels:
    """Gives each tensor a unique label for printing, since tensor names may repeat."""

    def __init__(self) -> None:
        self._labels: dict[Tensor, str] = {}
        self._used: set[str] = set()

    def declare(self, tensor: Tensor, name: str) -> str:
        self._labels[tensor] = f"{name}#{len(self._labels)}" if name in self._used else name
        self._used.add(name)
        return f"{self._labels[tensor]}: {tensor.type}"

    def mention(self, tensor: Tensor) -> str:
        return self._labels.get(tensor) or _constant(tensor)


def _attributes(op: Op, besides: Container[str]) -> list[str]:
    """The op's attributes that differ from their defaults."""
    values = ((field, getattr(op, field.name)) for field in fields(op) if field.name not in besides)
    return [f"{field.name}={value!r}" for field, value in values if repr(value) != repr(field.default)]


def _constant(tensor: Tensor) -> str:
    if tensor.data is None or tensor.size > _SHOWN_ELEMENTS:
        return f"<{tensor.name}: {tensor.type}>"
    values = np.array2string(tensor.data, separator=", ", formatter={"all": str})
    return " ".join(values.split())
