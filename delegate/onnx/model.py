"""From a model to a Graph."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, Mapping, Sequence

import onnx
import onnx.inliner
from google.protobuf.message import DecodeError

from ..errors import DelegateError, GraphError, InputError, UnsupportedError
from ..graph import Graph, Shape, Tensor
from ..runtime.folding import Allowance
from ..text import nearest
from . import importers  # noqa: F401  (fills the table of translations)
from .source import ROWS, Source
from .tensors import element_type, read_tensor

NEWEST_OPSET = 29
"""Each translation was read against the definitions up to this opset. A later one may change what an op means."""
_STANDARD_DOMAINS = ("", "ai.onnx")

ModelSource = str | os.PathLike[str] | onnx.ModelProto
DeclaredShape = tuple[int | str | None, ...]
"""Each extent is a number, the name of a symbolic dimension, or None if it is open and has no name."""


def load(
    model: ModelSource,
    dimensions: Mapping[str, int] | None = None,
    *,
    shapes: Mapping[str, Sequence[int]] | None = None,
) -> Graph:
    """Translate a .onnx file or a ModelProto. Whatever cannot be translated raises a DelegateError naming the node.

    Shapes are fixed here. `dimensions` gives the extents of symbolic dimensions by name, as `{"batch": 1}`, and
    `shapes` gives whole shapes by the name of the input.
    """
    proto = read_model(model)
    graph, allowance = Graph(), Allowance()
    tensors = {}
    for initializer in proto.graph.initializer:
        with _naming(f"initialiser {initializer.name!r}"):
            tensors[initializer.name] = graph.constant(read_tensor(initializer), name=initializer.name)
    for value, shape in zip(model_inputs(proto), _input_shapes(proto, dimensions or {}, shapes or {}), strict=True):
        with _naming(f"input {value.name!r}"):
            tensors[value.name] = graph.input(value.name, shape, element_type(value.type.tensor_type.elem_type))
    opsets = [each.version for each in proto.opset_import if each.domain in _STANDARD_DOMAINS]
    for index, node in enumerate(proto.graph.node):
        with _naming(f"node {index}, {node.op_type} {node.name or next(iter(node.output), '')!r}"):
            _check(node, max(opsets, default=0))
            inputs = [_find(tensors, name) if name else None for name in node.input]
            tensors.update(Source(graph, allowance, node, inputs, max(opsets)).translate())
    for value in proto.graph.output:
        with _naming(f"output {value.name!r}"):
            tensor, declared = _find(tensors, value.name), value.type.tensor_type.elem_type
            if declared and element_type(declared) != tensor.dtype:
                raise GraphError(f"it is {tensor.dtype}, but the model declares {element_type(declared)}")
            graph.output(value.name, tensor)
    return graph


def read_model(model: ModelSource) -> onnx.ModelProto:
    """With its external data, and with its own functions inlined."""
    if not isinstance(model, str | os.PathLike | onnx.ModelProto):
        raise InputError(f"an ONNX model is given as a path or a ModelProto, not as {type(model).__name__}")
    origin = "the ModelProto" if isinstance(model, onnx.ModelProto) else os.fspath(model)
    try:
        proto = model if isinstance(model, onnx.ModelProto) else onnx.load(model, format="protobuf")
        proto = onnx.inliner.inline_local_functions(proto) if proto.functions else proto
    except OSError as error:
        raise InputError(f"{origin}: {error.strerror or error}") from None
    except (DecodeError, onnx.checker.ValidationError, ValueError, RuntimeError) as error:
        raise InputError(f"{origin}: it is not a whole ONNX model ({error})") from None
    if not proto.graph.output:
        raise InputError(f"{origin}: it is not an ONNX model, or it has no outputs")
    if proto.graph.sparse_initializer:
        raise UnsupportedError(f"{origin}: sparse initialisers are not supported")
    return proto


def model_inputs(proto: onnx.ModelProto) -> list[onnx.ValueInfoProto]:
    """Old exporters list the weights among the inputs too."""
    initialized = {initializer.name for initializer in proto.graph.initializer}
    return [value for value in proto.graph.input if value.name not in initialized]


def declared_shape(value: onnx.ValueInfoProto) -> DeclaredShape | None:
    """None if not even the rank is known."""
    if not value.type.tensor_type.HasField("shape"):
        return None
    return tuple(
        axis.dim_value if axis.HasField("dim_value") and axis.dim_value >= 0 else axis.dim_param or None
        for axis in value.type.tensor_type.shape.dim
    )


def _input_shapes(
    proto: onnx.ModelProto, dimensions: Mapping[str, int], shapes: Mapping[str, Sequence[int]]
) -> Iterator[Shape]:
    declared = {value.name: declared_shape(value) for value in model_inputs(proto)}
    symbols = {axis for shape in declared.values() for axis in shape or () if isinstance(axis, str)}
    for kind, given, known in (("dimension", dimensions, symbols), ("input", shapes, declared)):
        for name in given:
            if name not in known:
                hint = f"did you mean {nearest(name, known)!r}?" if known else "it has none"
                raise InputError(f"the model has no {kind} {name!r}; {hint}")
    extents = dict(dimensions)
    for name, shape in shapes.items():
        _bind(name, tuple(shape), declared[name], extents)
    for value in model_inputs(proto):
        own = declared[value.name]
        if not value.type.HasField("tensor_type"):
            raise UnsupportedError(
                f"input {value.name!r}: only tensors are supported, not sequences, maps or optionals"
            )
        if value.name in shapes:
            yield tuple(shapes[value.name])
        elif own is None or None in own:
            raise InputError(f"the shape of input {value.name!r} is open; pass shapes={{{value.name!r}: [...]}}")
        elif missing := {axis: 1 for axis in own if isinstance(axis, str) and axis not in extents}:
            raise InputError(f"input {value.name!r} has symbolic dimensions; give them, as in dimensions={missing}")
        else:
            yield tuple(extents[axis] if isinstance(axis, str) else axis or 0 for axis in own)


def _bind(name: str, shape: Shape, declared: DeclaredShape | None, extents: dict[str, int]) -> None:
    """Learn the symbolic dimensions from a shape that was given."""
    if declared is None:
        return
    expected = [
        extents.setdefault(axis, extent) if isinstance(axis, str) else extent if axis is None else axis
        for axis, extent in zip(declared, shape, strict=False)
    ]
    if len(declared) != len(shape) or expected != list(shape):
        raise InputError(f"input {name!r} is declared as {list(declared)}, which {list(shape)} does not fit")


def _check(node: onnx.NodeProto, opset: int) -> None:
    if node.domain not in _STANDARD_DOMAINS:
        raise UnsupportedError(f"the domain {node.domain!r} is not supported")
    if node.op_type not in ROWS:
        raise UnsupportedError("the op is not supported")
    if not ROWS[node.op_type].since <= opset <= NEWEST_OPSET:
        raise UnsupportedError(f"it is supported in opsets {ROWS[node.op_type].since} to {NEWEST_OPSET}, not {opset}")
    context = onnx.checker.C.CheckerContext()
    context.ir_version, context.opset_imports = onnx.IR_VERSION, dict.fromkeys(_STANDARD_DOMAINS, opset)
    try:
        onnx.checker.check_node(node, context)
    except onnx.checker.ValidationError as error:
        raise GraphError(" ".join(str(error).split())) from None


def _find(tensors: Mapping[str, Tensor], name: str) -> Tensor:
    if name not in tensors:
        raise GraphError(f"nothing before it produces {name!r}")
    return tensors[name]


@contextlib.contextmanager
def _naming(place: str) -> Iterator[None]:
    try:
        yield
    except DelegateError as error:
        raise type(error)(f"{place}: {error}") from None
    except (ValueError, IndexError, ArithmeticError) as error:  # lengths and values that the checker cannot see
        raise GraphError(f"{place}: it is not valid ({error})") from error
