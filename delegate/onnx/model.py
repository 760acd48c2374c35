"""From a model to a Graph."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ..backend import Backend
from ..errors import GraphError, InputError, UnsupportedError
from ..graph import Graph, TensorType, ops
from ..graph.ops.control import Control
from ..runtime.network import Network, OpenGraph
from ..runtime.placement.support import ask
from ..runtime.store import Store
from .checks import check
from .edits import Imported, split
from .files import ModelSource, declared_inputs, narrowed, read_model
from .network import OpenNetwork
from .places import naming
from .program import Parser, Program
from .scope import NOISE, Weights
from .stages import Remainder, next_stage
from .steps import Compiler
from .tensors import element_type


def load(
    model: ModelSource,
    dimensions: Mapping[str, int] | None = None,
    *,
    shapes: Mapping[str, Sequence[int]] | None = None,
) -> Graph:
    """Translate a .onnx file or a ModelProto. Whatever cannot be translated raises a DelegateError naming the node.

    `dimensions` fixes symbolic dimensions by name, as `{"batch": 1}`, and `shapes` fixes whole inputs. The others stay
    open, and the network takes any extents for them. A graph with open shapes has no nodes to look at or to change.
    """
    proto = read_model(model)
    parser = Parser(proto.functions)
    body = parser.model(proto)
    check(body)
    for value in proto.graph.output:
        if value.type.WhichOneof("value") not in (None, "tensor_type"):
            raise UnsupportedError(
                f"output {value.name!r}: only tensors are supported, not sequences, maps or optionals"
            )
    inputs = narrowed(declared_inputs(proto), dimensions or {}, shapes or {})
    outputs = {value.name: name for value, name in zip(proto.graph.output, body.outputs, strict=True)}
    return ImportedGraph(Program(body, inputs, outputs, Weights(dict(parser.initializers)), parser.initializers))


class ImportedGraph(OpenGraph):
    """It is an ordinary graph too, if the model is one stage of known shapes."""

    def __init__(self, program: Program) -> None:
        self._program = program
        whole = _whole_graph(program)
        self.why_open = whole if isinstance(whole, str) else ""
        self._imported = None if isinstance(whole, str) else whole
        if self._imported:
            graph = self._imported.graph
            vars(self).update(vars(Graph.of(graph.inputs, graph.nodes, graph.outputs)))

    def __getattr__(self, name: str) -> Any:
        if name in vars(Graph()):
            raise InputError(f"the graph can be loaded and run, but has no fixed {name}: {self.why_open}")
        raise AttributeError(name)

    def __repr__(self) -> str:
        return f"<Graph to {list(self._program.outputs)}; {self.why_open}>" if self.why_open else super().__repr__()

    def __str__(self) -> str:
        return repr(self) if self.why_open else super().__str__()

    def network(self, backends: Sequence[Backend], compile_graph: Callable[[Graph], Network]) -> Network:
        has_regions = _takes_regions(backends[0])
        compiler = Compiler(compile_graph, has_regions, Store(None, backends))
        if not self._imported:
            return OpenNetwork(self._program, compiler, None, None)
        needs_host = not has_regions and any(isinstance(node.op, Control) for node in self._imported.graph.nodes)
        whole = None if needs_host else compile_graph(self)
        if whole and not any(each.has_default for each in self._program.inputs.values()):
            return whole
        program, edit = split(self._program, self._imported, self)
        return OpenNetwork(program, compiler, edit, whole)


def _whole_graph(program: Program) -> Imported | str:
    """The model as one graph, or why it is none."""
    types = {}
    for name, declared in program.inputs.items():
        if not declared.has_default:
            if declared.fixed_shape is None:
                return f"input {name!r} is {declared}; `dimensions` or `shapes` would fix it"
            with naming(f"input {name!r}"):
                types[name] = TensorType(declared.fixed_shape, declared.dtype)
    body = program.body
    names = (*body.inputs, *body.outputs, *(name for call in body.calls for name in call.outputs if name))
    stage = next_stage(Remainder(body.calls, names, tuple(types)), types, {}, program.weights, has_regions=True)
    if stage.remainder:
        return f"the shapes from {stage.postponed} on depend on the data"
    if NOISE in stage.graph.inputs:
        return "each run draws other random numbers"
    graph, tensors = stage.graph, {**program.weights.by_name, **stage.graph.inputs, **stage.graph.outputs}
    graph.outputs = {name: tensors[own] for name, own in program.outputs.items()}
    for (name, tensor), type_ in zip(graph.outputs.items(), body.output_types, strict=False):
        with naming(f"output {name!r}"):
            if type_.elem_type and element_type(type_.elem_type) != tensor.dtype:
                raise GraphError(f"it is {tensor.dtype}, but the model declares {element_type(type_.elem_type)}")
    return Imported(graph, {name: tensors[name] for name in names})


def _takes_regions(backend: Backend) -> bool:
    branch, graph = Graph(), Graph()
    branch.output("x", branch.input("x", (), bool))
    x = graph.input("x", (), bool)
    return bool(ask(backend, graph.add_node(ops.If(branch, branch), x, x)))
