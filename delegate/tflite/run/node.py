"""Python's side of a node of `native/delegate_node.c`, which calls it for new shapes and for workloads in Python."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from ctypes import POINTER, Structure, c_bool, c_char_p, c_int64, c_size_t, c_void_p

import numpy as np

from ... import native
from ...backend import NativeEntry
from ...backend.contract import StatefulWorkload
from ...backend.records import record
from ...errors import DelegateError, ExecutionError
from ...runtime.diagnostics import Profile, log
from ...runtime.store import Inputs, Variant, Variants, as_input_value
from ...runtime.store.variants import OUT_OF_ROOM
from ..claim.record import Partition
from ..host.context import HostSubgraph
from .callbacks import CalledFromC


class _Binding(Structure):
    """A variant, as the C node is to run it."""

    _fields_ = (
        ("record", c_char_p),
        ("record_size", c_size_t),
        ("constants", c_void_p),  # the address and the size of each
        ("constant_count", c_size_t),
        ("entry", c_void_p),
        ("context", c_void_p),
        ("runs_in_python", c_bool),  # by `run`, and not by the native entry
        ("is_dynamic", c_bool),  # the outputs are resized in each run, and not when the node is prepared
        ("needs_values", c_bool),  # `select` must look at the inputs before each run
    )


_bind = native.declare("bind", c_bool, c_void_p, POINTER(_Binding), native.PROBLEM)
_make_dynamic = native.declare("make_dynamic", None, c_void_p, c_int64)


class DelegateNode(CalledFromC):
    """Each method that C calls gets one integer."""

    def __init__(
        self,
        address: int,
        subgraph: HostSubgraph,
        partition: Partition,
        variants: Variants,
        profile: Profile | None,
        homes: Sequence[int],
    ) -> None:
        """`address` is that of the C node. `homes` are the tensors that hold our resource variables."""
        self.subgraph, self.partition, self.variants = subgraph, partition, variants
        self._address, self._profile, self._homes = address, profile, homes
        self.current: Variant | None = None
        """The one that is bound, for `_inputs`."""
        self._inputs: Inputs | None = None
        self._entry: NativeEntry | None = None
        self._lent_to_c: object = None
        self._enlargements = 0
        self._has_logged_python = False
        self._on_device: Sequence[int] = ()
        """The variables whose values are now on the device."""

    def prepare(self, _unused: int) -> None:
        if not self.partition.is_dynamic:
            self.select(0)
            return
        self._unbind()
        for index in self.partition.outputs:
            _make_dynamic(self.subgraph.address, index)

    def select(self, _unused: int) -> None:
        """Bind the variant for the present inputs."""
        subgraph, partition, current = self.subgraph, self.partition, self.current
        shapes = [subgraph.present_shape(index) for index in partition.inputs]
        inputs = Inputs(shapes, [as_input_value(subgraph.array(x)) for x in partition.by_value], self._enlargements)
        is_bound = partition.is_dynamic and current and inputs == self._inputs
        if not (is_bound and current and (not current.still_suits or current.still_suits())):
            self._unbind()
            self._bind(self.variants.select(inputs), inputs)

    def run(self, addresses: int) -> None:
        assert self.current
        pipeline, probes = self.current.pipeline, self.current.sources.probes if self.current.still_suits else {}
        slots = pipeline.slots[: pipeline.results.stop]
        starts = np.frombuffer(native.memory_at(addresses, 8 * len(slots)), np.uint64).tolist()
        arrays = [slot.array_in(native.memory_at(x, slot.nbytes)) for slot, x in zip(slots, starts, strict=True)]
        for index, probe in probes.items():
            arrays[index][...] = probe.present_value()
        try:
            pipeline.execute(arrays[: pipeline.input_count], arrays[pipeline.input_count :], self._profile)
        except ExecutionError as error:
            self._enlarge_or_raise(error)

    def on_failure(self, status: int) -> None:
        """Of the native entry."""
        assert self.current
        assert self._entry
        error = ExecutionError(self._entry.explain(ctypes.c_int32(status).value))
        self._enlarge_or_raise(self.current.pipeline.calls[0].blamed_for(error))

    def _enlarge_or_raise(self, error: Exception) -> None:
        """Nothing runs before a growing loop in its partition, so the inputs are as they were, and C can run again."""
        if OUT_OF_ROOM not in str(error):
            raise error
        log.info("%s is compiled again, since its loop has outgrown its room", self._name)
        self._enlargements += 1
        self._unbind()

    @property
    def _name(self) -> str:
        return f"the partition at node {self.subgraph.number}/{self.partition.nodes[0]}"

    def _bind(self, variant: Variant, inputs: Inputs) -> None:
        pipeline, needs_values = variant.pipeline, bool(self.partition.by_value or variant.still_suits)
        is_native = pipeline.is_one_call and not (self._profile or pipeline.is_observed or variant.still_suits)
        self.current, self._entry = variant, None
        if is_native and pipeline.calls:
            self._move_variables_to_device(variant)
            self._entry = pipeline.calls[0].workload.native
            is_native = self._entry is not None
        if not (is_native or self._profile or self._has_logged_python):
            cause = "its shapes depend on the data" if variant.still_suits else "it is not one native workload"
            log.info("%s runs through Python, since %s", self._name, cause)
            self._has_logged_python = True
        content, constants = record(*variant.fields_for_a_run(inputs.shapes)), variant.constants
        spans = np.array([(array.ctypes.data, array.nbytes) for array in constants], np.int64)
        self._lent_to_c = content, constants
        entry = (self._entry.function, self._entry.context) if self._entry else (None, None)
        flags = not is_native, self.partition.is_dynamic, needs_values
        binding = _Binding(content, len(content), spans.ctypes.data, len(constants), *entry, *flags)
        if not _bind(self._address, binding, problem := native.Problem()):
            raise DelegateError(f"{self._name} cannot be run: {problem}")
        self._inputs = inputs

    def _unbind(self) -> None:
        self._inputs = None
        _bind(self._address, None, None)
        if self._on_device and self.current:
            workload = self.current.pipeline.calls[0].workload
            assert isinstance(workload, StatefulWorkload)
            workload.return_state([self.subgraph.array(x) for x in self._on_device])
            self._on_device = ()

    def _move_variables_to_device(self, variant: Variant) -> None:
        """The host cannot see a resource variable, so a device may keep it from one run to the next."""
        (call,), tensors = variant.pipeline.calls, variant.ports.tensors
        read, written = ({tensors[slot]: at for at, slot in enumerate(side)} for side in (call.inputs, call.outputs))
        homes = [home for home in self._homes if home in read and home in written]
        successors = {read[home]: written[home] for home in homes}
        values = (self.subgraph.array(home) for home in homes)
        if homes and isinstance(call.workload, StatefulWorkload) and call.workload.keep_state(successors, [*values]):
            self._on_device = homes
