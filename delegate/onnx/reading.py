"""Parses a model, and translates it as a whole. A warm start imports neither this module nor `onnx`."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Mapping, Sequence

import onnx
from google.protobuf.message import DecodeError, EncodeError

from ..backend import Backend
from ..errors import GraphError, InputError, UnsupportedError
from ..graph import Graph, TensorType, ops
from ..graph.ops.control import Control
from ..runtime.placement.support import ask
from ..text import nearest
from .checks import check
from .edits import Imported
from .files import Files, Span
from .outline import NOISE, Declared, ModelOutline, Remainder
from .places import naming
from .program import Parser, Program
from .scope import Weights
from .segments import next_segment
from .tensors import element_type

_NO_NAMES = ("", "?", "*", "-1", "None")  # what exporters write for an unnamed dimension


def files_of(proto: object) -> Files | None:
    """A copy of a ModelProto as bytes. None if it is past protobuf's limit of 2 GiB."""
    if not isinstance(proto, onnx.ModelProto):
        raise InputError(f"an ONNX model is given as a path or a ModelProto, not as {type(proto).__name__}")
    with contextlib.suppress(EncodeError, ValueError):
        return Files("the ModelProto", None, proto.SerializeToString(deterministic=True))
    return None


def parse(files: Files) -> onnx.ModelProto:
    """Parse a model with its external data. Any of that which `files` lacks is read from disk and added to it."""
    try:
        proto = onnx.load_model_from_string(files.content, format="protobuf")
        external = filter(onnx.external_data_helper.uses_external_data, _tensors([proto.graph], proto.functions))
        for index, tensor in enumerate(external if files.folder is not None else ()):
            if index < len(files.external):
                tensor.raw_data = files.external[index][1]
            else:
                info = onnx.external_data_helper.ExternalDataInfo(tensor)
                # this validates the path
                onnx.external_data_helper.load_external_data_for_tensor(tensor, str(files.folder))
                files.external.append((Span(info.location, info.offset or 0, info.length or -1), tensor.raw_data))
            tensor.data_location = onnx.TensorProto.DEFAULT
    except OSError as error:
        raise InputError(f"{files.origin}: {error.strerror or error}") from None
    except (DecodeError, onnx.checker.ValidationError, ValueError, RuntimeError) as error:
        raise InputError(f"{files.origin}: it is not a whole ONNX model ({error})") from None
    if not proto.graph.output:
        raise InputError(f"{files.origin}: it is not an ONNX model, or it has no outputs")
    return proto


def _tensors(
    graphs: Sequence[onnx.GraphProto], functions: Iterable[onnx.FunctionProto] = ()
) -> Iterator[onnx.TensorProto]:
    for graph in graphs:
        yield from graph.initializer
    nodes = [*(x for graph in graphs for x in graph.node), *(x for function in functions for x in function.node)]
    for attribute in (each for node in nodes for each in node.attribute):
        yield from (attribute.t, *attribute.tensors)
        if attribute.HasField("g"):
            yield from _tensors([attribute.g])


def read_program(proto: onnx.ModelProto, dimensions: Mapping[str, int], shapes: Mapping[str, Sequence[int]]) -> Program:
    """Parse and check a model, and fix the given dimensions and shapes of its inputs."""
    parser = Parser(proto.functions)
    body = parser.model(proto)
    check(body)
    for value in proto.graph.output:
        if value.type.WhichOneof("value") not in (None, "tensor_type"):
            raise UnsupportedError(
                f"output {value.name!r}: only tensors are supported, not sequences, maps or optionals"
            )
    inputs = _narrowed(declared_inputs(proto), dimensions or {}, shapes or {})
    outputs = {value.name: name for value, name in zip(proto.graph.output, body.outputs, strict=True)}
    return Program(body, inputs, outputs, Weights(dict(parser.initializers)), parser.initializers)


def outline_of(program: Program, whole: Imported | str) -> ModelOutline:
    """The model's outline, given the result of `whole_graph`."""
    outline = ModelOutline(program.inputs, program.outputs, program.body.outline._replace(captured=()))
    if isinstance(whole, str):
        return outline._replace(why_open=whole)
    return outline._replace(has_regions=any(isinstance(node.op, Control) for node in whole.graph.nodes))


def whole_graph(program: Program) -> Imported | str:
    """Translate the model as a single graph, or return the reason why it cannot be one."""
    types = {}
    for name, declared in program.inputs.items():
        if not declared.has_default:
            if declared.fixed_shape is None:
                return f"input {name!r} is {declared}; `dimensions` or `shapes` would fix it"
            with naming(f"input {name!r}"):
                types[name] = TensorType(declared.fixed_shape, declared.dtype)
    body = program.body
    names = (*body.inputs, *body.outputs, *(name for call in body.calls for name in call.outputs if name))
    segment = next_segment(body.calls, Remainder((), names, tuple(types)), types, {}, program.weights, has_regions=True)
    if segment.continuation.remainder:
        return f"the shapes from {segment.postponed} on depend on the data"
    if NOISE in segment.graph.inputs:
        return "each run draws other random numbers"
    graph, tensors = segment.graph, {**program.weights.by_name, **segment.graph.inputs, **segment.graph.outputs}
    graph.outputs = {name: tensors[own] for name, own in program.outputs.items()}
    for (name, tensor), type_ in zip(graph.outputs.items(), body.output_types, strict=False):
        with naming(f"output {name!r}"):
            if type_.elem_type and element_type(type_.elem_type) != tensor.dtype:
                raise GraphError(f"it is {tensor.dtype}, but the model declares {element_type(type_.elem_type)}")
    return Imported(graph, {name: tensors[name] for name in names})


def takes_regions(backend: Backend) -> bool:
    """Whether the backend supports loops and branches, judging by a trivial If."""
    branch, graph = Graph(), Graph()
    branch.output("x", branch.input("x", (), bool))
    x = graph.input("x", (), bool)
    return bool(ask(backend, graph.add_node(ops.If(branch, branch), x, x)))


def declared_inputs(proto: onnx.ModelProto) -> dict[str, Declared]:
    """The model's inputs by name."""
    initialized, inputs = {initializer.name for initializer in proto.graph.initializer}, {}
    for value in proto.graph.input:
        with naming(f"input {value.name!r}"):
            if not value.type.HasField("tensor_type"):
                raise UnsupportedError("only tensors are supported, not sequences, maps or optionals")
            tensor = value.type.tensor_type
            shape = tuple(map(_extent, tensor.shape.dim)) if tensor.HasField("shape") else None
            inputs[value.name] = Declared(element_type(tensor.elem_type), shape, value.name in initialized)
    return inputs


def _extent(axis: onnx.TensorShapeProto.Dimension) -> int | str | None:
    if axis.HasField("dim_value") and axis.dim_value >= 0:
        return axis.dim_value
    return None if axis.dim_param in _NO_NAMES else axis.dim_param


def _narrowed(
    inputs: Mapping[str, Declared], dimensions: Mapping[str, int], shapes: Mapping[str, Sequence[int]]
) -> dict[str, Declared]:
    """The inputs with some dimensions and shapes fixed. A shape also fixes the named dimensions in it."""
    symbols = {axis for each in inputs.values() for axis in each.shape or () if isinstance(axis, str)}
    for kind, given, known in (("dimension", dimensions, symbols), ("input", shapes, inputs)):
        for name in given:
            if name not in known:
                hint = f"did you mean {nearest(name, known)!r}?" if known else "it has none"
                raise InputError(f"the model has no {kind} {name!r}; {hint}")

    def with_extents(declared: Declared, extents: Mapping[str, int]) -> Declared:
        shape = declared.shape and tuple(extents.get(x, x) if isinstance(x, str) else x for x in declared.shape)
        return declared._replace(shape=shape)

    inputs = {name: with_extents(each, {k: int(n) for k, n in dimensions.items()}) for name, each in inputs.items()}
    learnt: dict[str, int] = {}
    for name, shape in shapes.items():
        if not inputs[name].takes(tuple(shape)):
            raise InputError(f"input {name!r} is declared as {inputs[name]}, which {list(shape)} does not fit")
        learnt |= {x: int(n) for x, n in zip(inputs[name].shape or (), shape, strict=False) if isinstance(x, str)}
        inputs[name] = inputs[name]._replace(shape=tuple(map(int, shape)))
    return {name: with_extents(each, learnt) for name, each in inputs.items()}
