"""Python's side of a node of `native/delegate_node.c`, which calls it for new shapes and for workloads in Python."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from ctypes import POINTER, Structure, c_bool, c_char_p, c_int64, c_size_t, c_void_p

import numpy as np

from ... import native
from ...backend.contract import ResizableWorkload, StatefulWorkload
from ...errors import DelegateError, ExecutionError
from ...records import record
from ...runtime.diagnostics import Profile, log
from ...runtime.store import Inputs, Variant, Variants, as_input_value
from ...runtime.store.variants import OUT_OF_ROOM
from ..claim.record import Partition
from ..host import abi
from ..host.context import HostSubgraph, KeptVariable
from .callbacks import CalledFromC


class NativeNode(Structure):
    """The leading fields of the C node's struct."""

    _fields_ = (("lists", abi.DelegateParams), ("current_id", c_int64))


class _Binding(Structure):
    """What the C node needs in order to run a variant."""

    _fields_ = (
        ("id", c_int64),
        ("record", c_char_p),
        ("record_size", c_size_t),
        ("constants", c_void_p),  # the address and the size of each
        ("constant_count", c_size_t),
        ("run", c_void_p),
        ("resize", c_void_p),
        ("context", c_void_p),
        ("runs_in_python", c_bool),  # through `DelegateNode.run`, not the native entry point
        ("needs_values", c_bool),  # `select` must look at the inputs before each run
    )


_configure = native.declare("configure", c_bool, c_void_p, c_char_p, c_size_t, native.PROBLEM)
_add_variant = native.declare("add_variant", c_bool, c_void_p, POINTER(_Binding), native.PROBLEM)
_drop_variant = native.declare("drop_variant", None, c_void_p, c_int64)


class DelegateNode(CalledFromC):
    """The Python side of one partition. Each method that C calls takes one integer.

    C switches between its variants without telling Python. But Python must know when some variants stop being used:
    those that keep state on a device, are resized by Python, or are reported as handed back. While such a variant is in
    use, C is given no other.
    """

    def __init__(
        self,
        address: int,
        subgraph: HostSubgraph,
        partition: Partition,
        variables: Sequence[KeptVariable],
        variants: Variants,
        profile: Profile | None,
    ) -> None:
        """`address` is that of the C node. No other node uses `variables`, so a device may keep them."""
        self.subgraph, self.partition, self.variants = subgraph, partition, variants
        self.on_selected: Callable[[Variant], None] = lambda _variant: None
        self.current: Variant | None = None
        """The one that was last selected here. C may have switched to another since."""
        self._address, self._profile, self._handles = address, profile, [each.handle for each in variables]
        self._bound: dict[int, tuple[Variant, object]] = {}
        """The variants that C has, by id, each with the memory that C reads and that must stay alive."""
        self._inputs: Inputs | None = None
        self._enlargements = 0
        self._is_alone = self._has_logged_python = False
        self._on_device: Sequence[int] = ()
        """The variables whose values are now on the device."""
        self._record = partition.to_record(b"")
        _configure(address, self._record, len(self._record), native.Problem())

    def select(self, _unused: int) -> None:
        """Make sure that C has a variant for the current inputs."""
        subgraph, partition, current = self.subgraph, self.partition, self.current
        shapes = [subgraph.present_shape(index) for index in partition.inputs]
        inputs = Inputs(shapes, [as_input_value(subgraph.array(x)) for x in partition.by_value], self._enlargements)
        if current and current.still_suits and inputs == self._inputs and current.still_suits():
            return
        if self._is_alone:
            self._drop_all()
        self.current = variant = self.variants.select(inputs)
        self.on_selected(variant)
        self._drop(self._bound.keys() - {id(each) for each in self.variants if each is not variant})
        self._bind(variant, inputs)
        self._inputs = inputs

    def run(self, addresses: int) -> None:
        variant = self._running
        pipeline, probes = variant.pipeline, variant.sources.probes if variant.still_suits else {}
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
        """C calls this when a native entry point returns a failure status."""
        (call,) = self._running.pipeline.calls
        assert call.workload.native
        self._enlarge_or_raise(
            call.blamed_for(ExecutionError(call.workload.native.explain(ctypes.c_int32(status).value)))
        )

    def on_host_failure(self, problem: int) -> None:
        handed_back = self.current.handed_back if self.current else None
        cause = handed_back.cause if handed_back else "a variable has changed its shape"
        raise ExecutionError(f"{cause}; {native.Problem.from_address(problem)}")

    @property
    def _running(self) -> Variant:
        return self._bound[NativeNode.from_address(self._address).current_id][0]

    @property
    def name(self) -> str:
        return f"the partition at node {self.subgraph.number}/{self.partition.nodes[0]}"

    def _enlarge_or_raise(self, error: Exception) -> None:
        """If a growing loop overflowed its buffer, drop the code so that C runs again with a larger one.

        That is safe because the loop comes first in its partition, so the inputs are unchanged. Any other error is
        raised.
        """
        # A backend reports a failed run only as a message, so look in it for the name of the node that overflows.
        if not (self.partition.is_sized_by_run and OUT_OF_ROOM in str(error)):
            raise error
        log.info("%s is compiled again, since its loop has outgrown its room", self.name)
        self._enlargements += 1
        self._drop_all()

    def _bind(self, variant: Variant, inputs: Inputs) -> None:
        pipeline, entry, resize = variant.pipeline, None, None
        is_native = pipeline.is_one_call and not (self._profile or pipeline.is_observed or variant.still_suits)
        if is_native and pipeline.calls:
            workload = pipeline.calls[0].workload
            self._move_variables_to_device(variant)
            entry, resize = workload.native, workload.native_resize if isinstance(workload, ResizableWorkload) else None
            is_native = entry is not None
        if not (is_native or self._profile or self._has_logged_python):
            cause = "its shapes depend on the data" if variant.still_suits else "it is not one native workload"
            log.info("%s runs through Python, since %s", self.name, cause)
            self._has_logged_python = True
        is_resized_here = bool(variant.opening) and not is_native
        self._is_alone = bool(self._on_device or is_resized_here or variant.still_suits or variant.handed_back)
        self._drop(set(self._bound) if self._is_alone else ())

        content, constants = record(*variant.fields_for_a_run(inputs, not is_resized_here)), variant.constants
        spans = np.array([(array.ctypes.data, array.nbytes) for array in constants], np.int64)
        functions = (entry.function, resize, entry.context) if entry else (None, None, None)
        flags = not is_native, bool(variant.still_suits)
        binding = _Binding(id(variant), content, len(content), spans.ctypes.data, len(constants), *functions, *flags)
        self._bound[id(variant)] = variant, (content, constants)
        if not _add_variant(self._address, binding, problem := native.Problem()):
            raise DelegateError(f"{self.name} cannot be run: {problem}")

    def _drop(self, ids: set[int] | tuple[()]) -> None:
        for each in ids:
            _drop_variant(self._address, each)
            del self._bound[each]

    def _drop_all(self) -> None:
        self._inputs = None
        self._drop(set(self._bound))
        if self._on_device and self.current:
            workload = self.current.pipeline.calls[0].workload
            assert isinstance(workload, StatefulWorkload)
            workload.return_state([self.subgraph.array(x) for x in self._on_device])
            self._on_device = ()

    def _move_variables_to_device(self, variant: Variant) -> None:
        """The host cannot see a resource variable, so a device may keep it from one run to the next."""
        (call,), tensors = variant.pipeline.calls, variant.ports.tensors
        read, written = ({tensors[slot]: at for at, slot in enumerate(side)} for side in (call.inputs, call.outputs))
        handles = [handle for handle in self._handles if handle in read and handle in written]
        successors = {read[handle]: written[handle] for handle in handles}
        values = (self.subgraph.array(handle) for handle in handles)
        if handles and isinstance(call.workload, StatefulWorkload) and call.workload.keep_state(successors, [*values]):
            self._on_device = handles
