"""Compiles the first stage of a remainder for whatever shapes and values come, and keeps the results."""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np

from ..graph import Array, DType, Graph, Tensor, TensorType
from ..runtime.network import Network
from ..runtime.shapes.size_folding import constant_of_sizes
from ..runtime.store import Inputs, Store, Variant, Variants, as_input_value
from ..sizes import example
from .scope import Weights
from .stages import Remainder, Stage, next_stage


@dataclass
class Compiler:
    """The backends, as far as the stages of a model need to know them."""

    compile_graph: Callable[[Graph], Network] | None
    """It holds the backends, which are closed once it has become None."""
    has_regions: bool
    store: Store | None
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
        self.compile_graph = self.store = None


class Step:
    def __init__(self, remainder: Remainder, first: Mapping[str, Array], weights: Weights, compiler: Compiler) -> None:
        """`first` has the values of some run, for their types."""
        tensors = (name for name in remainder.variables if not isinstance(first[name], tuple))
        self._known, self._shaped = remainder.known, (*tensors, *remainder.known)
        maker = _Maker(remainder, {name: first[name].dtype for name in self._shaped}, weights, compiler)
        assert compiler.store
        self._variants = Variants(compiler.store, None, maker.make, exact_compilations=1)
        self._variants.may_open &= not compiler.observers

    def select(self, values: Mapping[str, Array]) -> tuple[Stage, Network]:
        shapes = [values[name].shape for name in self._shaped]
        stage, network = self._variants.select(Inputs(shapes, [as_input_value(values[x]) for x in self._known])).sources
        return stage, network


class _Maker:
    def __init__(self, remainder: Remainder, dtypes: Mapping[str, DType], weights: Weights, compiler: Compiler) -> None:
        self._remainder, self._dtypes, self._weights, self._compiler = remainder, dtypes, weights, compiler

    def make(self, inputs: Inputs) -> Variant:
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
        nbytes = sum(math.prod(map(example, x.shape)) * x.dtype.itemsize for x in tensors)
        return Variant(network._pipeline, nbytes, sources=(stage, network))


def _constant(name: str, type_: TensorType, value: bytes | tuple[int, ...]) -> Tensor:
    if isinstance(value, tuple):
        return constant_of_sizes(name, type_, value)
    return Tensor(name, type_, np.frombuffer(value, type_.dtype).reshape(type_.shape))
