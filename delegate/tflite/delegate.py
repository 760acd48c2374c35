"""The object that users pass to an interpreter."""

from __future__ import annotations

import ctypes
import dataclasses
import functools
from collections.abc import Sequence

from ..backend import Options
from ..runtime.diagnostics import Profile
from ..runtime.drawing import Box, serialize_to_dot
from ..runtime.exclusion import check_excluded_ops
from ..runtime.placement import open_backends
from .callbacks import callbacks
from .claim import waves
from .importer import ROWS
from .offer import Offer
from .patterns import held_together
from .report import NodeReport
from .subgraph import Subgraph, builtin_names

DEFAULT_BACKENDS = ("CpuAcc",)  # what it declines stays with TFLite, whose kernels beat NumPy


class Delegate:
    """Pass it as `Interpreter(..., experimental_delegates=[delegate])`. It may serve several interpreters.

    Each node goes to the first of `backends` that supports it, and the rest stay with the interpreter.
    The keywords are the fields of `Options`.
    """

    def __init__(self, backends: Sequence[str] | str = DEFAULT_BACKENDS, **options: object) -> None:
        self.options = Options.parse({"backends": backends, **options})
        self._backends = open_backends(self.options)
        if self.options.exclude_ops:
            custom = (op for backend in self._backends for op in backend.custom_ops)
            check_excluded_ops(self.options, [*builtin_names().values(), *(op for op, _ in ROWS), *custom])
        self._profile = Profile.if_enabled(self.options, self)
        self._boxes: list[Box] = []
        self._reports: dict[tuple[int, int], NodeReport] = {}
        self._callbacks = callbacks()
        self._struct = self._callbacks.new_delegate(self)

    def report(self) -> list[NodeReport]:
        """For each node of the newest interpreter: its backend, or each backend's reason for declining it."""
        return list(self._reports.values())

    def __reduce__(self) -> tuple[object, ...]:
        """A delegate pickles as its options, so that each process builds its own."""
        return functools.partial(type(self), **dataclasses.asdict(self.options)), ()

    def _get_native_delegate_pointer(self) -> int:
        """This is what an Interpreter asks of the objects in `experimental_delegates`."""
        return ctypes.addressof(self._struct)

    def _take(self, subgraph: Subgraph) -> None:
        if subgraph.number == 0:
            self._reports, self._boxes = {}, []
        offer = self._consider(subgraph)
        if self.options.serialize_to_dot:
            self._boxes += offer.boxes()
            serialize_to_dot(self._boxes, self.options.serialize_to_dot)
        if self.options.disable_tflite_runtime_fallback:
            offer.require_every_node()
        for nodes in waves(subgraph, offer.verdicts):
            with held_together(subgraph, offer.verdicts, nodes):
                self._callbacks.replace(subgraph, self._struct, nodes, offer.make_kernel)

    def _consider(self, subgraph: Subgraph) -> Offer:
        threads = self.options.number_of_threads or max(subgraph.context.recommended_num_threads, 1)
        options = dataclasses.replace(self.options, number_of_threads=threads)
        backends = [type(backend)(options) for backend in self._backends]
        return Offer(subgraph, backends, self._reports, self._profile, owner=self)  # the host points into our struct
