"""Compiles the first stage of a remainder for whatever shapes and values come, and keeps the results."""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ..errors import UnsupportedError
from ..graph import Array, DType, Graph, Tensor, TensorType
from ..runtime.network import Network
from ..runtime.size_folding import constant_of_sizes
from ..runtime.specialization import Inputs, Opener, Specializations
from ..sizes import example
from .scope import LONGEST_SHAPE, Weights
from .stages import Remainder, Stage, next_stage


@dataclass
class Compiler:
    """The backends, as far as the stages of a model need to know them."""

    compile_graph: Callable[[Graph], Network] | None
    """It holds the backends, which are closed once it has become None."""
    has_regions: bool
    open_sizes_on: str | None
    """The first backend, if it takes open sizes."""
    observers: list[Callable[[Graph, Network], None]] = field(default_factory=list)
    """Each is told of every stage that is compiled. Sizes are then never open."""
    networks: weakref.WeakSet[Network] = field(default_factory=weakref.WeakSet)

    def compile(self, graph: Graph) -> Network:
        assert self.compile_graph
        self.networks.add(network := self.compile_graph(graph))
        for observer in self.observers:
            observer(graph, network)
        return network

    def close(self) -> None:
        for network in list(self.networks):
            network.close()
        self.compile_graph = None


class CompiledStage(NamedTuple):
    stage: Stage
    network: Network
    nbytes: int

    def suits_present_values(self) -> bool:
        return True

    def resize(self, results: Sequence[int]) -> None:
        self.network._resize(results)


class Step:
    def __init__(self, remainder: Remainder, first: Mapping[str, Array], weights: Weights, compiler: Compiler) -> None:
        """`first` has the values of some run, for their types."""
        tensors = (name for name in remainder.variables if not isinstance(first[name], tuple))
        self._known, self._shaped = remainder.known, (*tensors, *remainder.known)
        maker = _Maker(remainder, {name: first[name].dtype for name in self._shaped}, weights, compiler)
        opener = maker if compiler.open_sizes_on and not compiler.observers else None
        self._compiled = Specializations(maker.make, opener, exact_compilations=1)

    def select(self, values: Mapping[str, Array]) -> CompiledStage:
        shapes = [values[name].shape for name in self._shaped]
        return self._compiled.select(Inputs(shapes, [_as_key(values[name]) for name in self._known]))


def _as_key(array: Array) -> bytes | tuple[int, ...]:
    """What may be a shape is given as integers, so that it can be open."""
    may_be_a_shape = array.dtype.kind == "i" and array.itemsize >= 4 and array.size <= LONGEST_SHAPE
    return tuple(array.ravel().tolist()) if may_be_a_shape else array.tobytes()


class _Maker(Opener[CompiledStage]):
    def __init__(self, remainder: Remainder, dtypes: Mapping[str, DType], weights: Weights, compiler: Compiler) -> None:
        self._remainder, self._dtypes, self._weights, self._compiler = remainder, dtypes, weights, compiler

    def make(self, inputs: Inputs) -> CompiledStage:
        remainder, compiler = self._remainder, self._compiler
        shapes = dict(zip(self._dtypes, inputs.shapes, strict=True))
        types = {name: TensorType(shapes[name], self._dtypes[name]) for name in remainder.variables if name in shapes}
        known = {
            name: _constant(name, TensorType(map(int, shapes[name]), self._dtypes[name]), value)
            for name, value in zip(remainder.known, inputs.values, strict=True)
        }
        stage = next_stage(remainder, types, known, self._weights, compiler.has_regions)
        network = compiler.compile(stage.graph)
        tensors = {tensor for node in stage.graph.nodes for tensor in node.inputs}
        return CompiledStage(stage, network, sum(math.prod(map(example, x.shape)) * x.dtype.itemsize for x in tensors))

    def compile(self, inputs: Inputs) -> CompiledStage:
        compiled = self.make(inputs)
        if [stage.backend for stage in compiled.network.stages] not in ([], [self._compiler.open_sizes_on]):
            raise UnsupportedError("it is not one partition of the first backend")
        return compiled


def _constant(name: str, type_: TensorType, value: bytes | tuple[int, ...]) -> Tensor:
    if isinstance(value, tuple):
        return constant_of_sizes(name, type_, value)
    return Tensor(name, type_, np.frombuffer(value, type_.dtype).reshape(type_.shape))
