"""Records enough of an interpreter's runs to replay them on another interpreter of the same model.

| The model has | What is kept |
|---|---|
| No state | An input of the last run, once the program is about to overwrite it |
| State in tensors that can be read | That state before a recent run, and the inputs since |
| State that cannot be read | The inputs of all runs, up to a limit |
"""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np

from ..tflite.host.flatbuffer import FlatModel

Host = Any
"""The native object behind an `Interpreter`."""
Place = tuple[int, int]
"""The number of a subgraph, and the index of a tensor in it."""
Values = dict[int, Any]
"""Contents of tensors, by their indices."""

_MAY_HAVE_VARIABLES = {16, 24, 27, 32, 35, 44, 46, 52}  # the codes of the LSTMs, the RNNs, SVDF and custom ops
_ASSIGN_VARIABLE, _RANDOM_OPS = 144, {146, 148, 149}
_RUNS_PER_CHECKPOINT = 16
_MOST_BYTES, _BYTES_PER_ARRAY = 64 << 20, 400


class History:
    """The inputs and the state that are needed to replay an interpreter's last run."""

    def __init__(self, host: Host, model: FlatModel, entries: Collection[int], has_device: bool) -> None:
        """`entries` are the subgraphs that a program can run. With `has_device`, resource variables are unreadable."""
        self._inputs = {subgraph: model.inputs(subgraph) for subgraph in entries}
        self._state, self._is_state_readable = _find_state(host, model, entries, has_device)
        self._is_stateless = self._is_state_readable and not any(self._state.values())
        self._runs: dict[int | None, list[tuple[int, Values]]] = {}
        """The recorded runs by subgraph, or all under None if subgraphs may share state."""
        self._with_new_state = set(entries)
        self._nbytes = 0
        self.filled: set[Place] = set()
        """The tensors that have been set. Reading a string tensor before it is set would crash the host."""

    def before_run(self, host: Host, subgraph: int) -> None:
        """Record what is needed to replay the run that is about to start."""
        if self._is_stateless:
            self._runs[subgraph] = [(subgraph, {})]
        elif self._nbytes <= _MOST_BYTES:
            runs = self._runs.setdefault(subgraph if self._is_state_readable else None, [])
            indices = self._inputs[subgraph]
            if subgraph in self._with_new_state or (self._is_state_readable and len(runs) == _RUNS_PER_CHECKPOINT):
                self._with_new_state.discard(subgraph)
                indices += self._state[subgraph]
                if self._is_state_readable:
                    runs.clear()
            values = {index: host.GetTensor(index, subgraph) for index in indices}
            runs.append((subgraph, values))
            if not self._is_state_readable:
                self._nbytes += sum(np.asarray(x).nbytes + _BYTES_PER_ARRAY for x in (0, *values.values()))
                if self._nbytes > _MOST_BYTES:
                    runs.clear()

    def before_write(self, host: Host, index: int) -> None:
        """Call this before the program may change a tensor of the main subgraph, to save its value if needed."""
        if index in self._state[0]:
            self._with_new_state.add(0)
        elif self._is_stateless and 0 in self._runs and index in self._inputs[0]:
            _, values = self._runs[0][0]
            if index not in values:
                values[index] = host.GetTensor(index, 0)

    def before_resize(self, host: Host) -> None:
        """Call this before a resize, which may reallocate every input of the main subgraph."""
        for index in self._inputs[0]:
            self.before_write(host, index)

    def forget_state(self, subgraph: int) -> None:
        """The host may have reset the subgraph's state, so the next run saves it again."""
        self._with_new_state.add(subgraph)

    def replay(self, host: Host, other: Host) -> None:
        """Give `other` the results and the state that `host` had after its last run."""
        if self._nbytes > _MOST_BYTES:
            raise ValueError(f"its state is out of reach, and the inputs so far exceed the {_MOST_BYTES >> 20} MB kept")
        for runs in self._runs.values():
            for subgraph, saved in runs:
                unchanged = set(self._inputs[subgraph]) - saved.keys()
                values = self._read(host, subgraph, unchanged) | saved
                _allocate(other, subgraph, {index: np.shape(value) for index, value in values.items()})
                _write(other, subgraph, values)
                with contextlib.suppress(RuntimeError):  # the original run failed too, and the program saw that
                    other.Invoke(subgraph)

    def copy_shapes(self, host: Host, other: Host, subgraph: int) -> None:
        """Resize the inputs and the state of `other` to match `host`."""
        indices = self._inputs[subgraph] + self._state[subgraph]
        _allocate(other, subgraph, {index: host.TensorSize(index, subgraph) for index in indices})

    def copy_values(self, host: Host, other: Host, subgraph: int) -> None:
        """Copy the inputs and the state, which the program may have set for the next run."""
        self.copy_shapes(host, other, subgraph)
        _write(other, subgraph, self._read(host, subgraph, self._inputs[subgraph] + self._state[subgraph]))

    def _read(self, host: Host, subgraph: int, indices: Iterable[int]) -> Values:
        values = {}
        for index in indices:
            if (subgraph, index) in self.filled or host.TensorType(index, subgraph) is not np.bytes_:
                with contextlib.suppress(ValueError):  # resized, and not yet allocated
                    values[index] = host.GetTensor(index, subgraph)
        return values


def _find_state(
    host: Host, model: FlatModel, entries: Collection[int], has_device: bool
) -> tuple[dict[int, tuple[int, ...]], bool]:
    """The tensors that hold state in each subgraph, and whether they are all the state that the model has."""
    state = {x: tuple(model.variables(x)) if model.ops & _MAY_HAVE_VARIABLES else () for x in model.subgraphs}
    is_readable = not model.ops & _RANDOM_OPS and not any(state[x] for x in state if x not in entries)
    is_readable &= not any("Variable" in name or "Random" in name for name in model.custom_ops)  # TensorFlow's ops
    if _ASSIGN_VARIABLE in model.ops:
        # The delegate takes over either all of a signature's resource variables or none. Each one's value can be read
        # from its handle's tensor.
        handles = [] if has_device else [(x, index) for x in entries for index in model.resources(x)]
        ours = [(x, index) for x, index in handles if host.TensorType(index, x) is not np.object_]
        # With several signatures, some may leave the same variables to TFLite.
        is_readable &= bool(ours) and len({x for x, _ in handles}) == 1
        for subgraph, index in ours:
            state[subgraph] += (index,)
    return state, is_readable


def _allocate(host: Host, subgraph: int, shapes: Values) -> None:
    for index, shape in shapes.items():
        if tuple(shape) != tuple(host.TensorSize(index, subgraph)):
            host.ResizeInputTensor(index, np.array(shape, np.int32), False, subgraph)
    host.AllocateTensors(subgraph)


def _write(host: Host, subgraph: int, values: Values) -> None:
    for index, value in values.items():
        host.SetTensor(index, value, subgraph)
