"""The node that the host calls in place of a partition."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from ..errors import ExecutionError
from ..runtime.diagnostics import Profile, log
from ..runtime.specialization import OUT_OF_ROOM, Inputs, Specializations
from .claim_record import Partition
from .compiled import CompiledPartition
from .host import HostSubgraph
from .native_calls import NativeState

if TYPE_CHECKING:
    from ..graph import Array
    from .importer import Probe

_MOST_COUNTS = 16  # in an input that may be a shape
_SETTLED_RUNS = 4  # the first few go through Python while helper threads start


class DelegateNode:
    def __init__(
        self,
        subgraph: HostSubgraph,
        partition: Partition,
        specializations: Specializations[CompiledPartition],
        profile: Profile | None,
        homes: Sequence[int] = (),
    ) -> None:
        """`homes` are the tensors that hold our resource variables."""
        self.subgraph, self.partition, self._profile = subgraph, partition, profile
        self._inputs: Inputs | None = None
        self.native = NativeState()
        self.current: CompiledPartition | None = None
        self.specializations = specializations
        self._enlargements = self._runs_in_python = 0
        self._homes = homes
        self._on_device: Sequence[int] = ()
        """The homes whose values are with the current workload. Whatever Python does, it first gets them back."""

    def prepare(self) -> None:
        """Called whenever the inputs' shapes may have changed. Nobody else will size our outputs."""
        self._take_back_state()
        if self.partition.is_dynamic:
            self.native.disable()
            for index in self.partition.outputs:
                self.subgraph.make_dynamic(index)
        else:
            compiled = self._specialize()
            self._resize_outputs(compiled)
            self._bypass_python(compiled)

    def invoke(self) -> None:
        """The way through Python, for when there is no native one or it has failed."""
        while True:
            try:
                self._run()
                break
            except ExecutionError as error:
                if OUT_OF_ROOM not in str(error):
                    raise
            # Nothing runs before such a loop in its partition, so the inputs are still as they were.
            log.info("%s is compiled again, since its loop has outgrown its room", self._name)
            self._enlargements += 1
        self._runs_in_python += not self.native.enabled
        if self._runs_in_python == _SETTLED_RUNS and not (self._profile or self.native.enabled):
            cause = "its shapes depend on the data" if self.partition.is_dynamic else "it is not one native workload"
            log.info("%s runs through Python, since %s", self._name, cause)

    @property
    def _name(self) -> str:
        return f"the partition at node {self.subgraph.number}/{self.partition.nodes[0]}"

    def _run(self) -> None:
        try:
            self.native.raise_failure()
        except ExecutionError as error:
            assert self.current
            raise self.current.pipeline.calls[0].blamed_for(error) from None
        self._take_back_state()
        compiled = self._specialize()
        if self.partition.is_dynamic:
            self._resize_outputs(compiled)
        written = {self.subgraph.raw(index).data for index in compiled.outputs}
        inputs = [self._argument(source, written) for source in compiled.inputs]
        results = [self._result(compiled, position) for position in range(len(compiled.pipeline.results))]
        compiled.pipeline.execute(inputs, results, self._profile)
        for index, length in zip(compiled.trimmed, results[len(compiled.outputs) :], strict=True):
            rows = results[compiled.outputs.index(index)][: int(length)]
            self.subgraph.resize(index, rows.shape)
            self.subgraph.array(index)[...] = rows
        self._bypass_python(compiled)  # a workload may get its native entry after some runs

    def _specialize(self) -> CompiledPartition:
        subgraph, partition = self.subgraph, self.partition
        shapes = [subgraph.present_shape(index) for index in partition.inputs]
        inputs = Inputs(shapes, [_as_value(subgraph.array(index)) for index in partition.by_value], self._enlargements)
        compiled = None
        try:
            compiled = self.specializations.select(inputs)
        finally:
            if compiled is not self.current or inputs != self._inputs:
                self.native.disable()
                self.current, self._inputs = compiled, inputs
        return compiled

    def _bypass_python(self, compiled: CompiledPartition) -> None:
        """Let the host call the workload directly, if it is the only one, is native, and is not being profiled."""
        pipeline = compiled.pipeline
        if self.native.enabled or len(pipeline.calls) != 1 or self._profile or pipeline.is_observed:
            return
        (call,), constants = pipeline.calls, pipeline.constants
        computed = [slot for slot in pipeline.results if slot not in constants]
        if not (self._can_deliver(compiled) if self.partition.is_dynamic else sorted(call.outputs) == sorted(computed)):
            return
        self._hand_over_state(compiled)
        if not (entry := call.workload.native):
            return
        inputs = {index: self.subgraph.present_shape(index) for index in self.partition.inputs}
        if self.partition.is_dynamic:
            sized = self.partition.outputs
            self.native.enable(entry, compiled.arguments(sized), (), inputs, {}, compiled.deliveries(sized))
        else:
            results = zip(compiled.outputs, pipeline.results, strict=True)
            stored = [(index, constants[slot]) for index, slot in results if slot in constants]
            outputs = {index: self.subgraph.present_shape(index) for index in self.partition.outputs}
            self.native.enable(entry, compiled.arguments(), stored, inputs, outputs)

    def _hand_over_state(self, compiled: CompiledPartition) -> None:
        """The host cannot see a resource variable, so a device may keep it from one run to the next."""
        (call,), results = compiled.pipeline.calls, compiled.pipeline.results
        homes, successors = [], {}
        for home in (home for home in self._homes if home in compiled.inputs and home in compiled.outputs):
            before, after = compiled.inputs.index(home), results[compiled.outputs.index(home)]
            if before in call.inputs and after in call.outputs:
                homes.append(home)
                successors[call.inputs.index(before)] = call.outputs.index(after)
        if homes and call.workload._keep_state(successors, [self.subgraph.array(home) for home in homes]):
            self._on_device = homes

    def _take_back_state(self) -> None:
        if self._on_device and self.current:
            self.native.disable()
            self.current.pipeline.calls[0].workload._return_state([self.subgraph.array(x) for x in self._on_device])
            self._on_device = ()

    def _can_deliver(self, compiled: CompiledPartition) -> bool:
        """Whether the code suits any values of the inputs, and its one call writes each result."""
        pipeline, sized = compiled.pipeline, self.partition.outputs
        is_general = not self.partition.by_value and all(isinstance(source, int) for source in compiled.inputs)
        # A variable is written where it lies, so it cannot share its result with another tensor.
        variables = [
            slot for index, slot in zip(compiled.outputs, pipeline.results, strict=False) if index not in sized
        ]
        is_written = set(pipeline.calls[0].outputs) == set(pipeline.results)
        return is_general and is_written and all(pipeline.results.count(slot) == 1 for slot in variables)

    def _argument(self, source: int | Probe, written: set[int | None]) -> Array:
        """`written` has the addresses of the outputs, which a workload's inputs must not share."""
        if not isinstance(source, int):
            return np.asarray(source.present_value())
        array = self.subgraph.array(source)
        return array.copy() if self.subgraph.raw(source).data in written else array

    def _result(self, compiled: CompiledPartition, position: int) -> Array:
        pipeline = compiled.pipeline
        if position >= len(compiled.outputs) or compiled.outputs[position] in compiled.trimmed:
            return pipeline.new_result(position)
        index, slot = compiled.outputs[position], pipeline.slots[pipeline.results[position]]
        array = self.subgraph.array(index)
        if array.nbytes != slot.nbytes:
            name = self.subgraph.name(index)
            raise ExecutionError(f"the interpreter changed an input of {name!r} without preparing the graph again")
        return array.reshape(slot.shape)

    def _resize_outputs(self, compiled: CompiledPartition) -> None:
        for index, slot in zip(self.partition.outputs, compiled.pipeline.results, strict=False):
            if index not in compiled.trimmed:
                self.subgraph.resize(index, compiled.pipeline.slots[slot].shape)


def _as_value(array: Array) -> bytes | tuple[int, ...]:
    may_be_counts = array.dtype.kind == "i" and array.dtype.itemsize >= 4 and array.size <= _MOST_COUNTS
    return tuple(array.ravel().tolist()) if may_be_counts else array.tobytes()
