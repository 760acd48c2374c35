"""Runs a model whose shapes only a run shows, as one network for each stage."""

from __future__ import annotations

import itertools
import os
import secrets
import threading
import weakref
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
from numpy.typing import ArrayLike

from ..backend import Timing
from ..errors import ExecutionError, GraphError
from ..graph import Array, Node, Tensor
from ..runtime import compilation
from ..runtime.drawing import Box
from ..runtime.network import Network, as_array
from ..runtime.placement import Placement
from .files import Declared
from .places import naming
from .program import Body, Call
from .scope import NOISE, Weights
from .sequences import SEQUENCE_OPS
from .stages import Remainder
from .steps import Compiler, Step
from .tensors import element_type

Values = dict[str, Any]
"""Arrays, and for sequences tuples of them."""
Execute = Callable[[Network, Sequence[Array], Sequence[Array]], object]


class Program(NamedTuple):
    """A model, read and checked."""

    body: Body
    inputs: Mapping[str, Declared]
    outputs: Mapping[str, str]
    """The name in `body` of each output."""
    weights: Weights
    initializers: Mapping[str, Tensor]


class _Runner:
    """Runs the bodies of a model for one choice of the initialisers that are fed."""

    def __init__(self, weights: Weights, compiler: Compiler) -> None:
        self._weights, self._compiler = weights, compiler
        self._steps: dict[Remainder, Step] = {}
        self._following: weakref.WeakKeyDictionary[Network, Step] = weakref.WeakKeyDictionary()
        self._first_steps: dict[Body, Step] = {}
        self._key, self._draws = secrets.randbits(64), itertools.count()
        self.used: dict[Network, None] = {}

    def run(self, body: Body, values: Values, execute: Execute) -> list[Array]:
        """`values` has the body's inputs and what it captures. It is used up."""
        if body not in self._first_steps:
            self._first_steps[body] = self._step(Remainder(body.calls, body.outputs, tuple(values)), values)
        step = self._first_steps[body]
        while True:
            stage, network, _ = step.select(values)
            self.used[network] = None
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
    """What `delegate.load` makes of a model with open shapes. Its `stages` are those of the last run."""

    def __init__(self, program: Program, compiler: Compiler) -> None:
        self.totals, self.compiler, self._program = None, compiler, program
        self._required = frozenset(name for name, each in program.inputs.items() if not each.has_default)
        self._runners: dict[frozenset[str], _Runner] = {}
        self._used: dict[Network, None] = {}
        self._locks: dict[int, threading.Lock] = {}

    @property
    def stages(self) -> list[compilation.Stage]:  # type: ignore[override]
        return [stage for network in self._used for stage in network.stages]

    @property
    def placements(self) -> dict[Node[Any], Placement]:  # type: ignore[override]
        return {node: placement for network in self._used for node, placement in network.placements.items()}

    def close(self) -> None:
        for network in self.compiler.networks:
            network.close()

    def boxes(self) -> list[Box]:
        return [box for network in self._used for box in network.boxes()]

    def run(self, inputs: Mapping[str, ArrayLike]) -> dict[str, Array]:
        return self._run(inputs, self._execute)

    def profile(self, inputs: Mapping[str, ArrayLike]) -> list[tuple[compilation.Stage, list[Timing]]]:
        timings: list[tuple[compilation.Stage, list[Timing]]] = []
        self._run(inputs, lambda network, *arrays: timings.extend(network._time_steps(*arrays)))
        return timings

    def _execute(self, network: Network, inputs: Sequence[Array], results: Sequence[Array]) -> None:
        network.totals = self.totals or network.totals
        network.execute(inputs, results)

    def _run(self, inputs: Mapping[str, ArrayLike], execute: Execute) -> dict[str, Array]:
        values = self._checked_values(inputs)
        given = {id(array) for array in values.values()}
        with self._locks.setdefault(os.getpid(), threading.Lock()):  # a forked child must not wait for its parent
            runner = self._runners.get(frozenset(values)) or self._new_runner(frozenset(values))
            runner.used = {}
            try:
                results = runner.run(self._program.body, values, execute)
            except GraphError as error:
                shapes = ", ".join(f"{name} {list(values[name].shape)}" for name in inputs)
                raise ExecutionError(f"the model cannot run on {shapes}: {error}") from None
            self._used = runner.used
        outputs = {}
        for name, array in zip(self._program.outputs, results, strict=True):
            if isinstance(array, tuple):
                raise ExecutionError(f"output {name!r} is a sequence, and only tensors are supported")
            outputs[name] = array.copy() if id(array) in given else array
            given.add(id(array))
        return outputs

    def _new_runner(self, fed: frozenset[str]) -> _Runner:
        weights = self._program.weights
        if fed != self._required:
            weights = Weights({name: x for name, x in self._program.initializers.items() if name not in fed})
        return self._runners.setdefault(fed, _Runner(weights, self.compiler))

    def _checked_values(self, given: Mapping[str, ArrayLike]) -> Values:
        declared = self._program.inputs
        if not isinstance(given, Mapping) or not self._required <= given.keys() <= declared.keys():
            required = [name for name in declared if name in self._required]
            found = f"{list(given)} were given" if isinstance(given, Mapping) else "they are given by name, in a dict"
            raise ExecutionError(f"the model's inputs are {required}, but {found}")
        values = {name: as_array(array, declared[name].dtype, name) for name, array in given.items()}
        for name, array in values.items():
            if array.dtype != declared[name].dtype or not declared[name].takes(array.shape):
                raise ExecutionError(f"input {name!r}: {declared[name]} was given {array.dtype}{list(array.shape)}")
        return values


class WithDefaults(Network):
    """The network of a fixed graph. A run that feeds an initialiser, which is a constant there, takes the open one."""

    def __init__(self, fixed: Network, open_network: OpenNetwork, defaults: Collection[str]) -> None:
        vars(self).update(vars(fixed))
        self._open, self._defaults = open_network, defaults

    def run(self, inputs: Mapping[str, ArrayLike]) -> dict[str, Array]:
        overrides = isinstance(inputs, Mapping) and not inputs.keys().isdisjoint(self._defaults)
        return self._open.run(inputs) if overrides else super().run(inputs)

    def close(self) -> None:
        super().close()
        self._open.close()
