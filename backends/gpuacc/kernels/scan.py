"""The kernel for Scan."""

from __future__ import annotations

from dataclasses import dataclass

from delegate.lowering import Load, Scan, View

from ..codegen.expressions import define_store, define_value
from ..codegen.source import Launch, Source
from .kernel import Kernel, define_reduction


@dataclass(frozen=True)
class Schedule:
    """The work-group size."""

    group_size: int


@dataclass(frozen=True, eq=False, kw_only=True)
class ResumedScan(Scan):
    """A scan whose rows continue from the sums in `start`."""

    start: View


class ScanKernel(Kernel[Scan, Schedule]):
    """Runs a Scan with scan.cl."""

    name = "scan"

    def default(self) -> Schedule:
        return Schedule(1 if self.target.is_cpu else min(32, self.target.group_limit))

    def write(self, source: Source, schedule: Schedule) -> Launch:
        output = self.primitive.output
        rows, indices = output.size // output.shape[-1], {"row": output.rank - 1, "column": 1}
        define_value(source, "INPUT", Load(self.primitive.input), indices)
        define_store(source, output, self.primitive.value, indices)
        if isinstance(self.primitive, ResumedScan):
            define_value(source, "START", Load(self.primitive.start), {"row": output.rank - 1})
        define_reduction(source, "sum", output.dtype, 1)
        source.define(ROWS=source.argument(rows), COLUMNS=source.argument(output.shape[-1]))
        return source.launch("scan", rows, schedule.group_size)
