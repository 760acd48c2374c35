"""What all kernels have in common."""

from __future__ import annotations

import dataclasses
import math
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any, ClassVar, Generic, TypeVar

from delegate.graph import DType
from delegate.lowering import Constant, Primitive, Storage, View, loads, walk
from delegate.lowering.primitives import Reduction, identity

from ..functions import literal, type_name
from ..source import PARAMETER_LIMIT, Launch, Source
from ..target import Target

PrimitiveT = TypeVar("PrimitiveT", bound=Primitive)
ScheduleT = TypeVar("ScheduleT")


class Kernel(ABC, Generic[PrimitiveT, ScheduleT]):
    """The ways to run one primitive. A schedule is a dataclass of tile sizes, which never change an integer result."""

    name: ClassVar[str]

    def __init__(self, primitive: PrimitiveT, target: Target, halves: frozenset[Storage]) -> None:
        self.primitive, self.target, self.halves = primitive, target, halves
        self.is_heavy = self.work() >= target.heavy_work

    def work(self) -> int:
        """A rough count of operations."""
        return self.primitive.macs or self.primitive.output.size

    @abstractmethod
    def default(self) -> ScheduleT: ...

    def alternatives(self) -> Iterable[ScheduleT]:
        """Other valid schedules, for tuning."""
        return ()

    @abstractmethod
    def write(self, source: Source, schedule: ScheduleT) -> Launch: ...

    def schedules(self) -> list[ScheduleT]:
        """The default, and then the alternatives from the most promising to the least."""
        default = self.default()
        return list(dict.fromkeys([default, *sorted(self.alternatives(), key=lambda s: self.rank(s, default))]))

    def rank(self, schedule: Any, default: Any) -> float:
        """Lower is more promising. Failing a better idea, that is whatever is nearer to the default."""
        pairs = zip(dataclasses.astuple(schedule), dataclasses.astuple(default), strict=True)
        return sum(abs(math.log2(a / b)) for a, b in pairs)

    def launch(self, schedule: ScheduleT) -> Launch:
        launch = self.write(Source(self.target, self.halves, self.is_heavy), schedule)
        if launch.parameter_bytes > PARAMETER_LIMIT:
            return self.write(Source(self.target, self.halves, specialised=True), schedule)
        return launch

    @property
    def problem(self) -> str:
        """The key of a tuned schedule: all that has much bearing on which one is the fastest."""
        primitive = self.primitive

        def describe(view: View) -> str:
            return f"{'float16' if view.storage in self.halves else view.dtype}{list(view.shape)}".replace(" ", "")

        views = " ".join(map(describe, (*primitive.operands, primitive.output)))
        return f"{self.name} {views} work {self.work()} terms {len(list(walk(*primitive.expressions)))}"

    @property
    def stored_views(self) -> list[View]:
        """The output, and what its value reads."""
        return [self.primitive.output, *(load.view for load in loads(self.primitive.value))]


def define_reduction(source: Source, kind: Reduction, dtype: DType, lanes: int) -> None:
    """SUM is the accumulator's type and SUMS a vector of it. COMBINE(total, next) passes over a NaN in `next`."""
    combine = {
        "sum": "((a) + (b))",
        "product": "((a) * (b))",
        "minimum": "((b) < (a) ? (b) : (a))",
        "maximum": "((b) > (a) ? (b) : (a))",
    }[kind]
    wraps = dtype.kind != "f" and kind in ("sum", "product")
    for name, width in (("COMBINE", lanes), ("COMBINE_SCALARS", 1)):
        text = combine
        if wraps:  # unsigned, since signed overflow is undefined, and at least as wide as C's promotions
            unsigned = "u" + type_name(dtype, width).removeprefix("u")
            to_unsigned = f"as_{unsigned}" if width > 1 else "(ulong)" if dtype.itemsize == 8 else "(uint)"
            back = f"as_{type_name(dtype, width)}" if width > 1 else f"({type_name(dtype)})"
            text = back + combine.replace("(a)", f"{to_unsigned}(a)").replace("(b)", f"{to_unsigned}(b)")
        source.define(**{f"{name}(a, b)": text})
    source.define(
        SUM=type_name(dtype), SUMS=type_name(dtype, lanes), IDENTITY=literal(Constant(identity(kind, dtype), dtype))
    )
