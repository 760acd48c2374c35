"""The object that users pass to an interpreter."""

from __future__ import annotations

import ctypes
import dataclasses
import functools
from collections.abc import Sequence

from ..backend import Options
from ..errors import UnsupportedError
from ..runtime.placement import open_backends
from .callbacks import callbacks
from .claim import judge, node_report, waves
from .kernel import Kernel
from .report import NodeReport
from .subgraph import Subgraph

DEFAULT_BACKENDS = ("CpuAcc",)  # what it declines stays with TFLite, whose kernels beat NumPy


class Delegate:
    """Pass it as `Interpreter(..., experimental_delegates=[delegate])`. It may serve several interpreters.

    Each node goes to the first of `backends` that supports it, and the rest stay with the interpreter.
    The keywords are the fields of `Options`.
    """

    def __init__(self, backends: Sequence[str] | str = DEFAULT_BACKENDS, **options: object) -> None:
        self.options = Options.parse({"backends": backends, **options})
        self._backends = open_backends(self.options)
        self._reports: dict[tuple[int, int], NodeReport] = {}
        self._callbacks = callbacks()
        self._struct = self._callbacks.new_delegate(self._take)

    def report(self) -> list[NodeReport]:
        """For each node of the newest interpreter: its backend, or each backend's reason for declining it."""
        return list(self._reports.values())

    def _get_native_delegate_pointer(self) -> int:
        """This is what an Interpreter asks of the objects in `experimental_delegates`."""
        return ctypes.addressof(self._struct)

    def _take(self, subgraph: Subgraph) -> None:
        threads = self.options.number_of_threads or max(subgraph.context.recommended_num_threads, 1)
        options = dataclasses.replace(self.options, number_of_threads=threads)
        backends = [type(backend)(options) for backend in self._backends]
        verdicts = judge(subgraph, backends)
        if subgraph.number == 0:
            self._reports = {}
        reports = self._reports

        def record(index: int) -> None:
            # This function also keeps `self`, and so the struct, alive for as long as a kernel is.
            assert self._struct
            reports[subgraph.number, index] = node_report(subgraph, subgraph.nodes[index], verdicts[index])

        for index in verdicts:
            record(index)
        declined = [index for index, verdict in verdicts.items() if not verdict.backend and not verdict.constant]
        if declined and options.disable_tflite_runtime_fallback:
            first = reports[subgraph.number, declined[0]]
            raise UnsupportedError(f"fallback is disabled, but {len(declined)} node(s) were declined, first {first}")
        make_kernel = functools.partial(Kernel, subgraph, verdicts, backends, on_placed=record)
        for nodes in waves(subgraph, verdicts):
            self._callbacks.replace(subgraph, self._struct, nodes, make_kernel)
