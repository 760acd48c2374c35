"""Reads a model, and what it declares of its inputs."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import onnx
from google.protobuf.message import DecodeError

from ..errors import InputError, UnsupportedError
from ..graph import DType, Shape
from ..text import nearest
from .places import naming
from .tensors import element_type

ModelSource = str | os.PathLike[str] | onnx.ModelProto
_NO_NAMES = ("", "?", "*", "-1", "None")  # what exporters write for a dimension that they know nothing of


class Declared(NamedTuple):
    """An input of a model."""

    dtype: DType
    shape: tuple[int | str | None, ...] | None
    """Each extent is a number, a dimension's name, or None if it is open and has no name. None if the rank is open."""
    has_default: bool

    @property
    def fixed_shape(self) -> Shape | None:
        extents = tuple(extent for extent in self.shape or () if isinstance(extent, int))
        return extents if extents == self.shape else None

    def takes(self, shape: Shape) -> bool:
        """Dimensions of one name need not agree, since published models often reuse a name."""
        return self.shape is None or (
            len(shape) == len(self.shape)
            and all(own == extent for own, extent in zip(self.shape, shape, strict=True) if isinstance(own, int))
        )

    def __str__(self) -> str:
        extents = ("?" if extent is None else str(extent) for extent in self.shape or ())
        return f"{self.dtype}[{'...' if self.shape is None else ', '.join(extents)}]"


def read_model(model: ModelSource) -> onnx.ModelProto:
    """With its external data."""
    if not isinstance(model, str | os.PathLike | onnx.ModelProto):
        raise InputError(f"an ONNX model is given as a path or a ModelProto, not as {type(model).__name__}")
    origin = "the ModelProto" if isinstance(model, onnx.ModelProto) else os.fspath(model)
    try:
        proto = model if isinstance(model, onnx.ModelProto) else onnx.load(model, format="protobuf")
    except OSError as error:
        raise InputError(f"{origin}: {error.strerror or error}") from None
    except (DecodeError, onnx.checker.ValidationError, ValueError, RuntimeError) as error:
        raise InputError(f"{origin}: it is not a whole ONNX model ({error})") from None
    if not proto.graph.output:
        raise InputError(f"{origin}: it is not an ONNX model, or it has no outputs")
    return proto


def declared_inputs(proto: onnx.ModelProto) -> dict[str, Declared]:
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


def narrowed(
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
