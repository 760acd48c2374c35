"""A .onnx file as the tools' model. There is no interpreter, so CpuRef takes its place."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import DelegateError, ExecutionError, InputError
from ..graph import Array, Graph, Shape, Tensor
from ..runtime.network import load
from ..runtime.opening import REFERENCE_BACKEND
from ..tflite import Delegate
from ..tflite.inspectable import InspectableDelegate
from .files import File
from .model import Model, Port, Session


class OnnxModel:
    """Its nodes are those of the Graph that it becomes, each with the name of its ONNX node.

    A tensor's index is its place among `computed_tensors`, and the model's outputs count from -1 downwards.
    """

    signature = detected_classes = None
    has_state = False

    def __init__(self, path: File) -> None:
        try:
            from ..onnx.model import declared_shape, model_inputs, read_model
            from ..onnx.tensors import element_type
        except ModuleNotFoundError as error:
            raise InputError(f"{path}: {error}; pip install 'multidelegate[onnx]'") from None
        self.path, self.signatures = Path(path), list[str]()
        self._proto = read_model(path)
        self._exposed: Sequence[int] = ()
        self.inputs: list[Port] = []
        for value in model_inputs(self._proto):
            if (declared := declared_shape(value)) is None:
                raise InputError(f"{path}: input {value.name!r} is not a tensor of a known rank")
            shape = tuple(extent if isinstance(extent, int) else 1 for extent in declared)
            open_axes = tuple(axis for axis, extent in enumerate(declared) if not isinstance(extent, int))
            symbols = tuple((axis, extent) for axis, extent in enumerate(declared) if isinstance(extent, str))
            dtype = element_type(value.type.tensor_type.elem_type)
            self.inputs.append(Port(value.name, value.name, len(self.inputs), shape, dtype, 0.0, 0, open_axes, symbols))
        self.outputs = [_output(value.name, ~position) for position, value in enumerate(self._proto.graph.output)]

    def exposing(self, tensors: Sequence[int]) -> OnnxModel:
        """A copy whose outputs are these of `computed_tensors`, each named by its index."""
        other = copy.copy(self)
        other._exposed, other.outputs = tensors, [_output(str(index), index) for index in tensors]
        return other

    def graph(self, shapes: Mapping[str, Shape]) -> Graph:
        from ..onnx import load as translate

        graph = translate(self._proto, shapes=shapes)
        if self._exposed:
            tensors = computed_tensors(graph)
            graph.outputs = {str(index): tensors[index] for index in self._exposed}
        return graph

    def open(
        self, shapes: Mapping[str, Shape], delegate: Delegate | None, threads: int, resolver: str = "AUTO"
    ) -> OnnxSession:
        if delegate is None and resolver != "BUILTIN_REF":
            raise ExecutionError(f"{self.path} is an ONNX model")
        try:
            return OnnxSession(self.graph(shapes), delegate)
        except DelegateError as error:
            raise type(error)(f"{self.path}: {error}") from None


class OnnxSession:
    """The graph under the delegate's options; without a delegate, on CpuRef."""

    def __init__(self, graph: Graph, delegate: Delegate | None) -> None:
        options: dict[str, Any] = dataclasses.asdict(delegate.options) if delegate else {"backends": ()}
        if not options.get("disable_tflite_runtime_fallback"):
            options["backends"] += (REFERENCE_BACKEND,)
        options["enable_internal_profiling"] = False  # the delegate has the profile
        self._network = load(graph, **options)
        self._inputs: Mapping[str, Array] = {}
        if isinstance(delegate, InspectableDelegate):
            delegate.adopt(graph, self._network)

    def feed(self, inputs: Mapping[str, Array]) -> None:
        self._inputs = inputs

    def invoke(self) -> None:
        self._network.run(self._inputs)

    def run(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        return self._network.run(inputs)


AnyModel = Model | OnnxModel
AnySession = Session | OnnxSession


def open_model(path: File, signature: str | None = None) -> AnyModel:
    if Path(path).suffix.lower() != ".onnx":
        return Model(path, signature)
    if signature is not None:
        raise InputError(f"{path}: an ONNX model has no signatures")
    return OnnxModel(path)


def computed_tensors(graph: Graph) -> list[Tensor]:
    return [tensor for node in graph.nodes for tensor in node.outputs]


def _output(name: str, index: int) -> Port:
    """Only a run shows its shape and type."""
    return Port(name, name, index, (), np.dtype(np.float32), 0.0, 0, ())
