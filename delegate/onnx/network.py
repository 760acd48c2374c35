"""Runs a model that is no single graph, as one network for each stage."""

from __future__ import annotations

import itertools
import os
import secrets
import threading
import weakref
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike

from ..errors import ExecutionError, GraphError
from ..graph import Array, DType, Node, Shape, Tensor, TensorType
from ..runtime import compilation
from ..runtime.drawing import Box
from ..runtime.network import Execute, Network, as_array
from ..runtime.placement.placement import Placement
from .edits import Edit
from .places import naming
from .program import Body, Call, Program
from .scope import NOISE, Weights
from .sequences import SEQUENCE_OPS
from .stages import Remainder
from .steps import Compiler, Step
from .tensors import element_type

Values = dict[str, Any]
"""Arrays, and for sequences tuples of them."""


class _Runner:
    """Runs the bodies of a model for one choice of the initialisers that are fed."""

    def __init__(self, weights: Weights, compiler: Compiler) -> None:
        self._weights, self._compiler = weights, compiler
        self._steps: dict[Remainder, Step] = {}
        self._following: weakref.WeakKeyDictionary[Network, Step] = weakref.WeakKeyDictionary()
        self._first_steps: dict[Body, Step] = {}
        self._key, self._draws = secrets.randbits(64), itertools.count()

    def run(self, body: Body, values: Values, execute: Execute) -> list[Array]:
        """`values` has the body's inputs and what it captures. It is used up."""
        if body not in self._first_steps:
            self._first_steps[body] = self._step(Remainder(body.calls, body.outputs, tuple(values)), values)
        step = self._first_steps[body]
        while True:
            stage, network = step.select(values)
            if NOISE in network.inputs:
                values[NOISE] = np.array([self._key, next(self._draws) << 32], np.uint64)
            results = network._new_results()
            execute(network, [values[name] for name in network.inputs], results)
            values.update(zip(stage.graph.outputs, results, strict=True))
            for call in stage.for_host:
                with naming(call.place):
                    values.update(zip(call.outputs, self._on_host(call, values, execute), strict=False))
            if stage.remainder is None:
                return [self._value(name, values) for name in body.outputs]
            if network not in self._following:  # a remainder is slow to look up
                self._following[network] = self._step(stage.remainder, values)
            step = self._following[network]

    def _value(self, name: str, values: Values) -> Array:
        return values[name] if name in values else np.array(self._weights.by_name[name].data)

    def _step(self, remainder: Remainder, values: Values) -> Step:
        if remainder not in self._steps:
            self._steps[remainder] = Step(remainder, values, self._weights, self._compiler)
        return self._steps[remainder]

    def _on_host(self, call: Call, values: Values, execute: Execute) -> list[Array]:
        if call.op in SEQUENCE_OPS:
            operands = (self._value(name, values) for name in call.inputs if name)
            return [SEQUENCE_OPS[call.op](*operands, **call.attributes)]
        if call.op == "If":
            body: Body = call.attributes["then_branch" if self._value(call.inputs[0], values) else "else_branch"]
            return self.run(body, {name: values[name] for name in body.captured if name in values}, execute)
        return self._turn(call, values, execute) if call.op == "Loop" else [values[call.inputs[0]]]  # or an Identity

    def _turn(self, call: Call, values: Values, execute: Execute) -> list[Array]:
        """A Loop that is no region: its shapes change, or the backend has no loops."""
        body: Body = call.attributes["body"]
        limit, condition = (self._value(name, values) if name else None for name in (*call.inputs, "", "")[:2])
        state = [np.array(True) if condition is None else condition, *(self._value(x, values) for x in call.inputs[2:])]
        captured = {name: values[name] for name in body.captured if name in values}
        rows: list[list[Array]] = [[] for _ in body.outputs[len(state) :]]
        for turn in itertools.count() if limit is None else range(limit.item()):
            if condition is not None and not state[0].item():
                break
            given = dict(zip(body.inputs, (np.array(turn, np.int64), *state), strict=True))
            results = self.run(body, given | captured, execute)
            state = results[: len(state)]
            for sequence, row in zip(rows, results[len(state) :], strict=True):
                sequence.append(row)
        types = body.output_types[len(state) :]
        return [*state[1:], *(np.stack(x) if x else _no_rows(type_) for x, type_ in zip(rows, types, strict=True))]


def _no_rows(row: onnx.TypeProto.Tensor) -> Array:
    """What a loop that never turns has gathered."""
    return np.empty(
        (0, *(axis.dim_value for axis in row.shape.dim)), element_type(row.elem_type or onnx.TensorProto.FLOAT)
    )


class OpenNetwork(Network):
    """Runs a model in stages, and then what was added to its graph. Its members describe the last run."""

    def __init__(self, program: Program, compiler: Compiler, edit: Edit | None, whole: Network | None) -> None:
        """`whole` has the initialisers as constants, and takes each run that feeds none of them."""
        self.totals, self.compiler = None, compiler
        self._program, self._edit, self._unfed = program, edit, whole
        self._defaults = frozenset(name for name, each in program.inputs.items() if each.has_default)
        self._declared = edit.inputs if edit else program.inputs
        self._required = [name for name in self._declared if name not in self._defaults]
        self._runners: dict[frozenset[str], _Runner] = {}
        self._tail: Network | None = None
        self._used = dict.fromkeys([whole] if whole else [])
        self._input_shapes: dict[str, Shape] = {}
        self._result_types: list[tuple[str, Shape, DType]] = []
        self._locks: dict[int, threading.Lock] = {}
        self._is_closed = False

    @property
    def inputs(self) -> dict[str, Tensor]:  # type: ignore[override]
        """Those that a run must be given. Before the first run, each open extent is 1."""
        if self._unfed:
            return self._unfed.inputs

        def type_of(name: str) -> TensorType:
            dtype, declared, _ = self._declared[name]
            first = [extent if isinstance(extent, int) else 1 for extent in declared or ()]
            return TensorType(self._input_shapes.get(name, first), dtype)

        return {name: Tensor(name, type_of(name)) for name in self._required}

    @property
    def results(self) -> tuple[Tensor, ...]:  # type: ignore[override]
        if self._unfed:
            return self._unfed.results
        return tuple(Tensor(name, TensorType(shape, dtype)) for name, shape, dtype in self._result_types)

    @property
    def stages(self) -> list[compilation.Stage]:  # type: ignore[override]
        return [stage for network in self._used for stage in network.stages]

    @property
    def placements(self) -> dict[Node[Any], Placement]:  # type: ignore[override]
        return {node: placement for network in self._used for node, placement in network.placements.items()}

    @property
    def _whole(self) -> Network | None:
        return self._unfed

    def boxes(self) -> list[Box]:
        return [box for network in self._used for box in network.boxes()]

    def execute(self, inputs: Sequence[Array], results: Sequence[Array]) -> None:
        if self._unfed:
            self._unfed.totals = self.totals or self._unfed.totals
            self._unfed.execute(inputs, results)
            return
        outputs = self.run(dict(zip(self._required, inputs, strict=True)))
        for result, output in zip(results, outputs.values(), strict=True):
            np.copyto(result, output)

    def close(self) -> None:
        with self._lock():
            self._is_closed = True
            self.compiler.close()
            self._runners.clear()
            if self._unfed:
                self._unfed.close()

    def _lock(self) -> threading.Lock:
        """One for each process, since a forked child must not wait for its parent."""
        return self._locks.setdefault(os.getpid(), threading.Lock())

    def _run(self, inputs: Mapping[str, ArrayLike], execute: Execute) -> dict[str, Array]:
        used: dict[Network, None] = {}

        def execute_part(network: Network, arguments: Sequence[Array], results: Sequence[Array]) -> None:
            used[network], network.totals = None, self.totals or network.totals
            execute(network, arguments, results)

        with self._lock():
            if self._is_closed:
                raise ExecutionError("the network was closed")
            if self._unfed and (not isinstance(inputs, Mapping) or self._defaults.isdisjoint(inputs)):
                outputs = self._unfed._run(inputs, execute_part)
            else:
                given = self._checked_values(inputs)
                outputs = self._run_model(given, execute_part)
                if self._edit:
                    outputs = self._run_edit(self._edit, given, outputs, execute_part)
                self._input_shapes = {name: array.shape for name, array in given.items()}
                self._result_types = [(name, array.shape, array.dtype) for name, array in outputs.items()]
            self._used = used
        return outputs

    def _run_model(self, given: Values, execute: Execute) -> dict[str, Array]:
        values = {name: array for name, array in given.items() if name in self._program.inputs}
        fed, taken = self._defaults.intersection(values), set(map(id, given.values()))
        runner = self._runners.get(fed) or self._new_runner(fed)
        try:
            results = runner.run(self._program.body, values, execute)
        except GraphError as error:
            shapes = ", ".join(f"{name} {list(array.shape)}" for name, array in given.items())
            raise ExecutionError(f"the model cannot run on {shapes}: {error}") from None
        outputs = {}
        for name, array in zip(self._program.outputs, results, strict=True):
            if isinstance(array, tuple):
                raise ExecutionError(f"output {name!r} is a sequence, and only tensors are supported")
            outputs[name] = array.copy() if id(array) in taken else array
            taken.add(id(array))
        return outputs

    def _run_edit(self, edit: Edit, given: Values, computed: Values, execute: Execute) -> dict[str, Array]:
        self._tail = self._tail or self.compiler.compile(edit.tail)
        values = given | computed
        values |= self._tail._run({name: values[name] for name in edit.tail.inputs}, execute)
        return {name: values[name] for name in edit.outputs}

    def _new_runner(self, fed: frozenset[str]) -> _Runner:
        weights = self._program.weights
        if fed:
            weights = Weights({name: x for name, x in self._program.initializers.items() if name not in fed})
        return self._runners.setdefault(fed, _Runner(weights, self.compiler))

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
