"""The object that users pass to an interpreter."""

from __future__ import annotations

import ctypes
import dataclasses
import functools
import threading
import weakref
from collections.abc import Sequence
from typing import TYPE_CHECKING

from ... import native
from ...backend import Options
from ...backend.contract import cpu_target_of
from ...runtime.closing import OpenBackends
from ...runtime.diagnostics import Profile
from ...runtime.opening import open_backends
from ...runtime.store import Archive
from ..claim.record import ClaimRecord, NodeReport
from ..host import abi
from ..host.context import HostSubgraph
from ..host.fingerprint import Fingerprint, fingerprint_of
from ..host.model_pages import release_model_pages
from ..host.offer import LOSES_TENSORS, OfferedSubgraph, loses_preserved_tensors
from .callbacks import CalledFromC
from .delegation import Delegation
from .recorder import Recorder, recorder_for

if TYPE_CHECKING:
    from ...runtime.drawing import Box

DEFAULT_BACKENDS = ("CpuAcc",)  # what it declines stays with TFLite, whose kernels beat NumPy


class Delegate(CalledFromC):
    """Pass it as `Interpreter(..., experimental_delegates=[delegate])`. It may serve several interpreters.

    Each node goes to the first of `backends` that supports it, and the rest stay with the interpreter.
    The keywords are the fields of `Options`.
    """

    _keeps_graphs = False

    def __init__(self, backends: Sequence[str] | str = DEFAULT_BACKENDS, **options: object) -> None:
        native.host_architecture()  # raises on an unsupported platform
        self.options = Options.parse({"backends": backends, **options})
        self._backends = open_backends(self.options)
        if self.options.exclude_ops:
            self._check_excluded_ops()
        self._profile = Profile.if_enabled(self.options, self)
        self._recorder: Recorder | None = None
        if self.options.save_cached_network:
            self._recorder = recorder_for(
                Archive.at(self.options.cached_network_filepath), cpu_target_of(self._backends)
            )
        self._boxes: list[Box] = []
        self._claims: dict[int, ClaimRecord] = {}
        self._latest = threading.local()
        # Without this flag, a graph with any dynamic tensor refuses the delegate. With any other flag, so does
        # a graph with a custom op that the host lacks, even if we claim that node.
        self._struct = abi.Delegate(id(self), native.address_of("offer_to_python"), flags=abi.ALLOW_DYNAMIC_TENSORS)

    def report(self) -> list[NodeReport]:
        """For each node of the newest interpreter: its backend, or each backend's reason for declining it."""
        return [report for number, claim in list(self._claims.items()) for report in claim.reports(number)]

    def __reduce__(self) -> tuple[object, ...]:
        """A delegate pickles as its options, so that each process builds its own."""
        return functools.partial(type(self), **dataclasses.asdict(self.options)), ()

    def _get_native_delegate_pointer(self) -> int:
        """An Interpreter calls this on each object in `experimental_delegates`."""
        return ctypes.addressof(self._struct)

    def _on_offer(self, offer: int) -> None:
        """C calls this for each subgraph that the host offers."""
        self._take(OfferedSubgraph(offer))

    def _stand_in(self, offer: int) -> Delegation:
        """C calls this when a subgraph from a cached network gets a shape that the file has no code for."""
        subgraph = OfferedSubgraph(offer)
        return self._delegation(subgraph, subgraph.fingerprint_in_file())

    def _take(self, subgraph: OfferedSubgraph) -> None:
        if subgraph.number == 0:
            self._claims, self._boxes = {}, []
        is_inlined = self._inlined_before(subgraph)
        if is_inlined.get(subgraph.number):  # the host offers it, but will never run it
            if self._recorder:
                self._recorder.add_inlined(subgraph.number, fingerprint_of(subgraph))
            return
        if subgraph.number in self._latest.unsteady:
            subgraph.refusal = "a loop calls it with ever new shapes, each of which would have to be compiled"
        fingerprint = fingerprint_of(subgraph)
        if fingerprint and loses_preserved_tensors(subgraph, fingerprint.outputs):
            subgraph.refusal = LOSES_TENSORS
        delegation = self._delegation(subgraph, fingerprint)
        self._latest.unsteady.update(delegation.claim.unsteady)
        for number, is_claimed in delegation.claim.callees:
            is_inlined[number] = is_inlined.get(number, True) and is_claimed
        self._claims[subgraph.number] = delegation.claim
        if self.options.serialize_to_dot:
            from ...runtime.drawing import serialize_to_dot
            from .drawing import boxes_of

            self._boxes += boxes_of(delegation)
            serialize_to_dot(self._boxes, self.options.serialize_to_dot)
        delegation.replace_nodes()
        release_model_pages(subgraph)

    def _inlined_before(self, subgraph: HostSubgraph) -> dict[int, bool]:
        """For each callee that this interpreter's earlier subgraphs call: whether we took all those calls."""
        if subgraph.number <= getattr(self._latest, "number", subgraph.number):
            self._latest.inlined, self._latest.unsteady = {}, set()
        self._latest.number = subgraph.number
        inlined: dict[int, bool] = self._latest.inlined
        return inlined

    def _delegation(self, subgraph: OfferedSubgraph, fingerprint: Fingerprint | None) -> Delegation:
        backends = self._backends_for(subgraph)
        # The Delegation keeps this object alive, since TFLite holds a pointer to our struct.
        delegation = Delegation(
            subgraph, fingerprint, backends, self, self._profile, self._recorder, self._keeps_graphs
        )
        self._latest.backends = weakref.ref(backends)
        return delegation

    def _backends_for(self, subgraph: HostSubgraph) -> OpenBackends:
        """The backends for a subgraph. One interpreter's subgraphs share them, and so share one thread pool.

        An interpreter offers its subgraphs in order on one thread, so thread-local state identifies it.
        """
        threads = self.options.number_of_threads or max(subgraph.context.recommended_num_threads, 1)
        earlier: OpenBackends | None = getattr(self._latest, "backends", lambda: None)() if subgraph.number else None
        if earlier and earlier[0].options.number_of_threads == threads:
            return earlier
        options = dataclasses.replace(self.options, number_of_threads=threads)
        return OpenBackends(type(backend)(options) for backend in self._backends)

    def _check_excluded_ops(self) -> None:
        from ...runtime.placement.exclusion import check_excluded_ops
        from ..claim.claim import known_ops

        check_excluded_ops(self.options, [*known_ops(), *(op for each in self._backends for op in each.custom_ops)])
