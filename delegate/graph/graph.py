"""Graphs of ops."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ..errors import GraphError
from .op import Op
from .types import Quantization, Tensor, TensorType

OpT_co = TypeVar("OpT_co", bound=Op, covariant=True)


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
        if name in self.inputs:
            raise GraphError(f"the graph already has an input {name!r}")
        self.inputs[name] = tensor = Tensor(name, TensorType(shape, dtype, quantization))
        self._variables.add(tensor)
        return tensor

    def constant(
        self,
        values: ArrayLike,
        dtype: DTypeLike | None = None,
        quantization: Quantization | None = None,
        name: str = "constant",
    ) -> Tensor:
        """A tensor that holds a copy of `values`."""
        try:
            data = np.array(values, dtype, order="C")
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
        """Name a result. With `length`, an integer scalar, only that many of its first rows are returned."""
        if name in self.outputs:
            raise GraphError(f"the graph already has an output {name!r}")
        self._require_own(tensor, f"output {name!r}")
        if length is not None:
            self._require_own(length, f"the length of output {name!r}")
            if length.shape or length.dtype.kind not in "iu" or not tensor.shape:
                raise GraphError(f"{length} cannot count the rows of {tensor}")
            self.lengths[name] = length
        self.outputs[name] = tensor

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

    def _append(self, node: Node[Any]) -> Node[Any]:
        self.nodes.append(node)
        self._variables.update(node.outputs)
        return node
