"""Runs a model that cannot be a single graph: segment by segment, with Python in between."""

from __future__ import annotations

import functools
import itertools
import os
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ..dtypes import as_dtype
from ..errors import ExecutionError, GraphError
from ..graph import Array, DType, Graph, Shape, Tensor, TensorType
from ..runtime.loader import GraphVariants, LoadedGraph, Loader
from ..runtime.network import Network, RunGraph, as_array, network_of
from ..runtime.pipeline import HasRunLock
from ..runtime.store import Inputs, Store, as_input_value
from .outline import CONSTANT, NOISE, BodyOutline, Continuation, ModelOutline, PythonNode, Remainder
from .places import naming
from .sequences import SEQUENCE_OPS

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from .edits import Edit
    from .program import Program
    from .segments import Segmenter

Values = dict[str, Any]
"""Arrays, and for sequences tuples of them."""


class _Resumption:
    """Selects the compiled first segment of a Remainder, for the current shapes and values."""

    def __init__(self, variants: GraphVariants, shaped: Sequence[str], known: Sequence[str]) -> None:
        self._variants, self._shaped, self._known = variants, shaped, known

    def select(self, values: Values) -> LoadedGraph:
        shapes = [values[name].shape for name in self._shaped]
        return self._variants.select(Inputs(shapes, [as_input_value(values[name]) for name in self._known]))


class _Runner:
    """Runs a model's bodies, for one set of initialisers that are fed as inputs."""

    def __init__(self, fed: frozenset[str], segmenter: Callable[[], Segmenter], loader: Loader, store: Store) -> None:
        self._fed, self._segmenter, self._loader, self._store = sorted(fed), segmenter, loader, store
        self._resumptions: dict[Remainder, _Resumption] = {}
        self._starts: dict[int, tuple[BodyOutline, _Resumption]] = {}
        """Keyed by each body's `id`, since a body with many nodes is slow to hash."""
        self._key, self._draws = int.from_bytes(os.urandom(8), "little"), itertools.count()

    def run(self, body: BodyOutline, values: Values, run_graph: RunGraph) -> list[Array]:
        """Run a body. `values` has its inputs and the outer values that it reads, and the run adds to it."""
        if id(body) not in self._starts:
            self._starts[id(body)] = body, self._resumption(Remainder(body.nodes, body.outputs, tuple(values)), values)
        resumption = self._starts[id(body)][1]
        while True:
            loaded = resumption.select(values)
            if NOISE in loaded.input_names:
                values[NOISE] = np.array([self._key, next(self._draws) << 32], np.uint64)
            results = run_graph(loaded, [values[name] for name in loaded.input_names])
            values.update(zip(loaded.output_names, results, strict=True))
            if not isinstance(loaded.notes, _Following):
                loaded.notes = _Following(Continuation.from_json(loaded.notes))
            following = loaded.notes
            for node in following.in_python:
                with naming(node.place):
                    values.update(zip(node.outputs, self._in_python(node, values, run_graph), strict=False))
            if following.remainder is None:
                return [_value(name, values) for name in body.outputs]
            resumption = following.resumption = following.resumption or self._resumption(following.remainder, values)

    def _resumption(self, remainder: Remainder, values: Values) -> _Resumption:
        """The resumption for a remainder. `values`, from any run, supply only the element types."""
        if remainder not in self._resumptions:
            tensors = (name for name in remainder.variables if not isinstance(values[name], tuple))
            dtypes = {name: values[name].dtype for name in (*tensors, *remainder.known)}
            build = functools.partial(_build, self._segmenter, remainder, dtypes)
            variants = GraphVariants(self._loader, self._store, (self._fed, remainder, dtypes), build)
            self._resumptions[remainder] = _Resumption(variants, list(dtypes), remainder.known)
        return self._resumptions[remainder]

    def _in_python(self, node: PythonNode, values: Values, run_graph: RunGraph) -> list[Array]:
        if node.op in SEQUENCE_OPS:
            operands = (_value(name, values) for name in node.inputs if name)
            return [SEQUENCE_OPS[node.op](*operands, **node.attributes)]
        if node.op == "If":
            body = node.attributes["then_branch" if _value(node.inputs[0], values) else "else_branch"]
            return self.run(body, {name: values[name] for name in body.captured if name in values}, run_graph)
        # otherwise it is an Identity
        return self._loop(node, values, run_graph) if node.op == "Loop" else [values[node.inputs[0]]]

    def _loop(self, node: PythonNode, values: Values, run_graph: RunGraph) -> list[Array]:
        """Run a Loop in Python, because its shapes change or the backend has no loops."""
        body: BodyOutline = node.attributes["body"]
        limit, condition = (_value(name, values) if name else None for name in (*node.inputs, "", "")[:2])
        state = [np.array(True) if condition is None else condition, *(_value(x, values) for x in node.inputs[2:])]
        captured = {name: values[name] for name in body.captured if name in values}
        rows: list[list[Array]] = [[] for _ in body.outputs[len(state) :]]
        for iteration in itertools.count() if limit is None else range(limit.item()):
            if condition is not None and not state[0].item():
                break
            given = dict(zip(body.inputs, (np.array(iteration, np.int64), *state), strict=True))
            results = self.run(body, given | captured, run_graph)
            state = results[: len(state)]
            for sequence, row in zip(rows, results[len(state) :], strict=True):
                sequence.append(row)
        gathered = (
            np.stack(x) if x else np.empty((0, *shape), as_dtype(dtype))
            for x, (shape, dtype) in zip(rows, node.row_types, strict=True)
        )
        return [*state[1:], *gathered]


class _Following:
    """A segment's continuation, with its resumption cached here because a Remainder is slow to look up."""

    def __init__(self, continuation: Continuation) -> None:
        self.in_python, self.remainder = continuation
        self.resumption: _Resumption | None = None


def _build(
    segmenter: Callable[[], Segmenter], remainder: Remainder, dtypes: Mapping[str, DType], inputs: Inputs
) -> tuple[Graph, Continuation]:
    segment = segmenter().first_of(remainder, dtypes, inputs)
    return segment.graph, segment.continuation


def _segmenter(program: Callable[[], Program], fed: frozenset[str], has_regions: bool) -> Segmenter:
    from .segments import Segmenter

    return Segmenter(program(), fed, has_regions)


def _value(name: str, values: Values) -> Any:
    return values[name if name in values else CONSTANT + name]


class SegmentedNetwork(Network, HasRunLock):
    """Runs a model in segments, followed by any edits to its graph. Its attributes describe the last run."""

    def __init__(
        self,
        outline: ModelOutline,
        program: Callable[[], Program],
        loader: Loader,
        store: Store,
        has_regions: bool,
        edit: Edit | None,
        whole: Network | None,
    ) -> None:
        """`whole` has the initialisers as constants, and serves every run that feeds none of them."""
        HasRunLock.__init__(self)
        self.totals, self._loader, self._has_regions = None, loader, has_regions
        self._outline, self._program, self._edit, self._unfed = outline, program, edit, whole
        self._store: Store | None = store
        """None once the network is closed."""
        self._defaults = frozenset(name for name, each in outline.inputs.items() if each.has_default)
        self._declared = edit.inputs if edit else outline.inputs
        self._required = [name for name in self._declared if name not in self._defaults]
        self._runners: dict[frozenset[str], _Runner] = {}
        self._tail: Network | None = None
        self._used = whole._used if whole else []
        self._input_shapes: dict[str, Shape] = {}
        self._result_types: list[tuple[str, Shape, DType]] = []
        self._shortcut: tuple[LoadedGraph, list[tuple[str, int]]] | None = None
        """If the last run was just one graph: that graph, and the position of each output among its results."""

    @property
    def inputs(self) -> dict[str, Tensor]:
        """The inputs that a run requires. Before the first run, each open extent is 1."""
        if self._unfed:
            return self._unfed.inputs

        def type_of(name: str) -> TensorType:
            dtype, declared, _ = self._declared[name]
            first = [extent if isinstance(extent, int) else 1 for extent in declared or ()]
            return TensorType(self._input_shapes.get(name, first), dtype)

        return {name: Tensor(name, type_of(name)) for name in self._required}

    @property
    def results(self) -> tuple[Tensor, ...]:
        if self._unfed:
            return self._unfed.results
        return tuple(Tensor(name, TensorType(shape, dtype)) for name, shape, dtype in self._result_types)

    @property
    def _whole(self) -> Network | None:
        return self._unfed

    def run(self, inputs: Mapping[str, ArrayLike]) -> dict[str, Array]:
        with self.lock:
            if self._shortcut and (arrays := self._shortcut[0].ready_arrays(inputs)):
                loaded, positions = self._shortcut
                results = loaded.run(arrays, self.totals)
                return {name: results[position] for name, position in positions}
        return self._run(inputs, lambda loaded, arrays: loaded.run(arrays, self.totals))

    def execute(self, inputs: Sequence[Array], results: Sequence[Array]) -> None:
        if self._unfed:
            self._unfed._loaded.pipeline.execute(inputs, results, self.totals)
            return
        outputs = self.run(dict(zip(self._required, inputs, strict=True)))
        for result, output in zip(results, outputs.values(), strict=True):
            np.copyto(result, output)

    def close(self) -> None:
        with self.lock:
            self._store = self._shortcut = None
            self._runners.clear()
            self._loader.close()

    def _run(self, inputs: Mapping[str, ArrayLike], run_graph: RunGraph) -> dict[str, Array]:
        used: dict[LoadedGraph, None] = {}

        def run_and_note(loaded: LoadedGraph, arrays: Sequence[Array]) -> list[Array]:
            used[loaded] = None
            return run_graph(loaded, arrays)

        with self.lock:
            if self._store is None:
                raise ExecutionError("the network was closed")
            self._shortcut = None
            if self._unfed and (not isinstance(inputs, Mapping) or self._defaults.isdisjoint(inputs)):
                outputs = self._unfed._run(inputs, run_and_note)
                computed = {name: name for name in outputs}
            else:
                given = self._checked_values(inputs)
                outputs = self._run_model(given, self._store, run_and_note)
                if self._edit:
                    outputs = self._run_edit(self._edit, given, outputs, run_and_note)
                self._input_shapes = {name: array.shape for name, array in given.items()}
                self._result_types = [(name, array.shape, array.dtype) for name, array in outputs.items()]
                computed = dict(self._outline.outputs)
            self._used = list(used)
            if len(used) == 1 and not self._edit:
                self._shortcut = _shortcut(self._used[0], computed)
        return outputs

    def _run_model(self, given: Values, store: Store, run_graph: RunGraph) -> dict[str, Array]:
        values = {name: given[name] for name in self._outline.inputs if name in given}
        fed, taken = self._defaults.intersection(values), set(map(id, given.values()))
        if fed not in self._runners:
            segmenter = functools.cache(functools.partial(_segmenter, self._program, fed, self._has_regions))
            self._runners[fed] = _Runner(fed, segmenter, self._loader, store)
        try:
            results = self._runners[fed].run(self._outline.body, values, run_graph)
        except GraphError as error:
            shapes = ", ".join(f"{name} {list(array.shape)}" for name, array in given.items())
            raise ExecutionError(f"the model cannot run on {shapes}: {error}") from None
        outputs = {}
        for name, array in zip(self._outline.outputs, results, strict=True):
            if isinstance(array, tuple):
                raise ExecutionError(f"output {name!r} is a sequence, and only tensors are supported")
            outputs[name] = array.copy() if id(array) in taken else array
            taken.add(id(array))
        return outputs

    def _run_edit(self, edit: Edit, given: Values, computed: Values, run_graph: RunGraph) -> dict[str, Array]:
        self._tail = self._tail or network_of(edit.tail, self._loader, is_whole=False)
        values = given | computed
        values |= self._tail._run({name: values[name] for name in edit.tail.inputs}, run_graph)
        return {name: values[name] for name in edit.outputs}

    def _checked_values(self, given: Mapping[str, ArrayLike]) -> Values:
        declared = self._declared
        if not isinstance(given, Mapping) or not set(self._required) <= given.keys() <= declared.keys():
            found = f"{list(given)} were given" if isinstance(given, Mapping) else "they are given by name, in a dict"
            raise ExecutionError(f"the model's inputs are {self._required}, but {found}")
        values = {name: as_array(array, declared[name].dtype, name) for name, array in given.items()}
        for name, array in values.items():
            if array.dtype != declared[name].dtype or not declared[name].takes(array.shape):
                raise ExecutionError(f"input {name!r}: {declared[name]} was given {array.dtype}{list(array.shape)}")
        return values


def _shortcut(loaded: LoadedGraph, outputs: Mapping[str, str]) -> tuple[LoadedGraph, list[tuple[str, int]]] | None:
    """The fast path's data, or None unless the graph needs only the model's inputs and gives every output itself."""
    positions = {name: position for position, name in enumerate(loaded.output_names)}
    if NOISE in loaded.input_names or len(positions.keys() & outputs.values()) < len(outputs):
        return None
    return loaded, [(name, positions[own]) for name, own in outputs.items()]
