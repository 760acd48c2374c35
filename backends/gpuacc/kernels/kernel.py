"""What all kernels have in common."""

from __future__ import annotations

import dataclasses
import math
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

from delegate.backend import TooLargeError
from delegate.graph import DType
from delegate.lowering import Call, Constant, Expr, Primitive, Storage, View, loads, walk
from delegate.lowering.expr import Function
from delegate.lowering.primitives import Reduction, identity

from ..codegen.functions import choose, literal, spell, type_name
from ..codegen.source import Launch, Source
from ..target import PARAMETER_LIMIT, Target

PrimitiveT = TypeVar("PrimitiveT", bound=Primitive)
ScheduleT = TypeVar("ScheduleT")
COMBINING_FUNCTIONS: dict[Reduction, Function] = {
    "sum": "add",
    "product": "multiply",
    "minimum": "minimum",
    "maximum": "maximum",
}


class Kernel(ABC, Generic[PrimitiveT, ScheduleT]):
    """Generates one primitive's code. A schedule is a dataclass of tile sizes, and never changes integer results."""

    name: ClassVar[str]

    def __init__(self, primitive: PrimitiveT, target: Target, halves: frozenset[Storage]) -> None:
        self.primitive, self.target, self.halves = primitive, target, halves
        self.is_heavy = self.work() >= target.heavy_work

    @property
    def is_specialised(self) -> bool:
        """Whether extents and strides are compiled in."""
        return self.is_heavy

    def work(self) -> int:
        """A rough count of operations."""
        return self.primitive.macs or self.primitive.output.size

    @abstractmethod
    def default(self) -> ScheduleT:
        """The schedule to use without tuning."""

    def alternatives(self) -> Iterable[ScheduleT]:
        """Other valid schedules, for tuning."""
        return ()

    @abstractmethod
    def write(self, source: Source, schedule: ScheduleT) -> Launch:
        """Fill in the template for this schedule."""

    def schedules(self) -> list[ScheduleT]:
        """The default, and then the alternatives from the most promising to the least."""
        default = self.default()
        return list(dict.fromkeys([default, *sorted(self.alternatives(), key=lambda s: self.rank(s, default))]))

    def rank(self, schedule: Any, default: Any) -> float:
        """Lower is more promising. Unless a subclass has a cost model, that is the distance from the default."""
        pairs = zip(dataclasses.astuple(schedule), dataclasses.astuple(default), strict=True)
        return sum(abs(math.log2(a / b)) for a, b in pairs)

    def launch(self, schedule: ScheduleT) -> Launch:
        """Generate the kernel. If its arguments would exceed the size limit, compile the numbers in."""
        launch = self.write(Source(self.target, self.halves, self.is_specialised), schedule)
        if launch.parameter_bytes > PARAMETER_LIMIT:
            launch = self.write(Source(self.target, self.halves, specialised=True, few_arguments=True), schedule)
        if launch.parameter_bytes > PARAMETER_LIMIT:
            raise TooLargeError(f"a {self.name} kernel would take more than {PARAMETER_LIMIT} bytes of arguments")
        return dataclasses.replace(launch, work=self.work())

    @property
    def problem(self) -> str:
        """The key under which a tuned schedule is stored. It has whatever strongly affects which is fastest."""
        primitive = self.primitive

        def describe(view: View) -> str:
            return f"{'float16' if view.storage in self.halves else view.dtype}{list(view.shape)}".replace(" ", "")

        views = " ".join(map(describe, (*primitive.operands, primitive.output)))
        return f"{self.name} {views} work {self.work()} terms {len(list(walk(*primitive.expressions)))}"

    @property
    def stored_views(self) -> list[View]:
        """The output, and the views that the epilogue reads."""
        return [self.primitive.output, *(load.view for load in loads(self.primitive.value))]


class StripPlan(NamedTuple):
    """How one work-group runs a chain's member on a strip of pixels."""

    schedule: Any
    cycles: float
    steps: int
    """The loop steps of each work-item."""


class ChainableKernel(Kernel[PrimitiveT, ScheduleT]):
    """A kernel that can also be a member of a chain. With STRIP defined, its template is a function for one strip."""

    template: ClassVar[str]

    @property
    def can_be_chained(self) -> bool:
        """Only heavy kernels are chained. Light ones share compiled code, which saves more time than a chain would."""
        return self.is_heavy

    @property
    def shared_views(self) -> list[View]:
        """The operands from which one output pixel reads other pixels' data too."""
        return self.primitive.operands

    @abstractmethod
    def cycles(self) -> float:
        """The estimated cycles of running it as a separate launch."""

    @abstractmethod
    def plan(self, strip: int, group_size: int) -> StripPlan | None:
        """The best way for one group to compute `strip` pixels, or None if there is none."""

    @abstractmethod
    def define(self, source: Source, schedule: ScheduleT) -> None:
        """Define the macros and functions that the template needs."""


def unroll(wholly: bool) -> str:
    """The pragma that unrolls a loop completely, or not at all."""
    return '_Pragma("unroll")' if wholly else '_Pragma("unroll 1")'


def centered(x: Expr, dtype: DType, zero_point: int) -> Expr:
    """x as `dtype`, minus its zero point."""
    return x.cast(dtype) - zero_point if zero_point else x.cast(dtype)


def define_reduction(source: Source, kind: Reduction, dtype: DType, lanes: int) -> None:
    """Define SUM, the accumulator's type, its vector SUMS, IDENTITY, and COMBINE(total, next).

    A minimum or a maximum ignores a NaN in `next`.

    """
    step, scalar = Call(COMBINING_FUNCTIONS[kind], dtype), type_name(dtype)
    vectors, scalars = (spell(step, ["(next)", "(total)"], width, source.target) for width in (lanes, 1))
    source.define(
        **{
            "COMBINE_SCALARS(total, next)": f"(({scalar})({scalars}))",
            "CHOOSE(condition, a, b)": choose("(condition)", "(a)", "(b)", dtype),
            "COMBINE(total, next)": f"({vectors})" if lanes > 1 else "COMBINE_SCALARS(total, next)",
        },
        SUM=scalar,
        SUMS=type_name(dtype, lanes),
        IDENTITY=literal(Constant(identity(kind, dtype), dtype)),
    )
