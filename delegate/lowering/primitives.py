"""The primitives: all that a backend must implement to run every op that can be lowered."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeVar

import numpy as np

from ..backend import Lifetime
from ..caching import cached_property
from ..fields import dataclass, describe_fields
from ..graph import DType, Shape
from ..graph.ops import Window
from ..sizes import is_open
from .expr import Accumulator, Expr, loads, map_views, walk
from .view import Storage, View

Reduction = Literal["sum", "product", "minimum", "maximum"]
PrimitiveT = TypeVar("PrimitiveT", bound="Primitive")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Primitive:
    """Stores `value` at each position of `output`, which is never empty and has any strides.

    The loads in `value` have the output's shape. Except in Map and Scatter, `value` is an epilogue around the
    Accumulator. No primitive reads an element that it writes. Only a Scatter writes an element a second time, and
    never after it was read.
    """

    output: View
    value: Expr
    nodes: tuple[str, ...] = ()
    """The names of the graph's nodes that this primitive serves."""

    __repr__ = describe_fields

    @cached_property
    def expressions(self) -> list[Expr]:
        return [field for field in self._fields().values() if isinstance(field, Expr)]

    @cached_property
    def operands(self) -> list[View]:
        """The views that the primitive reads by a rule of its own, and not through loads."""
        return [field for name, field in self._fields().items() if isinstance(field, View) and name != "output"]

    @cached_property
    def reads(self) -> list[View]:
        """Every view that the primitive reads."""
        return [*self.operands, *(load.view for load in loads(*self.expressions))]

    @property
    def accumulator_type(self) -> DType:
        """The type of the raw result that `value` reads."""
        return next(expr.dtype for expr in walk(self.value) if isinstance(expr, Accumulator))

    @property
    def macs(self) -> int:
        """Multiply-accumulates."""
        return 0

    def replace(self: PrimitiveT, **changes: Any) -> PrimitiveT:
        """A copy with these fields changed."""
        return dataclasses.replace(self, **changes)

    def map_expressions(self: PrimitiveT, change: Callable[[Expr], Expr]) -> PrimitiveT:
        """A copy with `change` applied to each field that is an expression."""
        return self.replace(**{name: change(f) for name, f in self._fields().items() if isinstance(f, Expr)})

    def map_views(self: PrimitiveT, change: Callable[[View], View]) -> PrimitiveT:
        """Change the output, the operands and every load."""
        views = {name: change(field) for name, field in self._fields().items() if isinstance(field, View)}
        return self.map_expressions(lambda expr: map_views(expr, change)).replace(**views)

    def _fields(self) -> dict[str, object]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Map(Primitive):
    """Elementwise arithmetic; with strides, any copy; with offset loads, any gather."""


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Scatter(Primitive):
    """A Map whose store is moved by `offset` (int32, in elements), into storage that already has contents.

    If `add` is set the value is added, and positions that differ only along axis 0 may name the same element:
    these are added in order. Otherwise, positions may name the same element only if nothing ever reads it.
    """

    offset: Expr
    add: bool = False


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Reduce(Primitive):
    """Combines `body`, whose loads have the shape output.shape + extents, over `extents`, none of which is 0.

    A minimum or a maximum ignores NaN, and starts from `identity`. Sums and products may be taken in any order unless
    `ordered` is set. The type is never bool.
    """

    kind: Reduction
    extents: Shape
    body: Expr
    ordered: bool = False


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Pool(Primitive):
    """Combines each window of `input` [N, H, W, C] in the accumulator's type, leaving out the padding."""

    kind: Reduction
    input: View
    windows: tuple[Window, ...]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Contraction(Primitive):
    """Sums (input - input_zero_point) * (weights - weight_zero_point) in the accumulator's type.

    That is float32 for float32 operands, int32 for 8-bit ones, and int32 or int64 for an int16 input. Weights are
    mostly constant, but need not be. The sum is never empty.
    """

    input: View
    weights: View
    input_zero_point: int = 0
    weight_zero_point: int = 0


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Conv(Contraction):
    """[N, H, W, C] by [O, height, width, C / groups]. Padding adds nothing. The input's last stride is 1."""

    windows: tuple[Window, ...]

    @cached_property
    def must_skip_padding(self) -> bool:
        """Whether padding with zeros would be wrong, since a weight may be infinite or NaN."""
        return meets_padding_unsafely(self.input, self.weights, self.windows)

    @property
    def groups(self) -> int:
        """The number of groups of channels that are convolved separately."""
        return self.input.shape[3] // self.weights.shape[3]

    @property
    def macs(self) -> int:
        return self.output.size * math.prod(self.weights.shape[1:])


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class DepthwiseConv(Contraction):
    """[N, H, W, C] by [height, width, C]. Padding adds nothing. The input's last stride is 1."""

    windows: tuple[Window, ...]

    @cached_property
    def must_skip_padding(self) -> bool:
        return meets_padding_unsafely(self.input, self.weights, self.windows)

    @property
    def macs(self) -> int:
        return self.output.size * math.prod(self.weights.shape[:2])


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class MatMul(Contraction):
    """[..., M, K] by [..., K, N]. All three views have the same leading extents, and any strides."""

    @property
    def macs(self) -> int:
        return self.output.size * self.input.shape[-1]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Scan(Primitive):
    """The running sum, in order, along the last axis of `input`. Its `value` is the bare accumulator."""

    input: View


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class TopK(Primitive):
    """The int32 indices [..., k] of the k greatest in each row of `input` [..., n], which holds no NaN.

    The greatest comes first, and of equals the earlier. Its `value` is the bare accumulator.
    """

    input: View


def meets_padding_unsafely(image: View, weights: View, windows: Sequence[Window]) -> bool:
    """Whether a possibly non-finite weight may multiply padding. The windows apply to axes 1 and up."""
    if weights.dtype.kind != "f" or not any(
        is_open(w.before, w.after(n)) or w.before or w.after(n) for w, n in zip(windows, image.shape[1:], strict=False)
    ):
        return False
    return not (weights.is_constant and np.isfinite(weights.array()).all())


def identity(kind: Reduction, dtype: DType) -> Any:
    """The value that a reduction starts from."""
    low, high = (-np.inf, np.inf) if dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return dtype.type({"sum": 0, "product": 1, "minimum": high, "maximum": low}[kind])


@dataclass(frozen=True)
class Program:
    """Primitives in the order in which they run. Inputs and outputs are dense, in the order of the graph's."""

    inputs: tuple[Storage, ...]
    outputs: tuple[Storage, ...]
    primitives: tuple[Primitive, ...]

    def temporaries(self) -> dict[Storage, Lifetime]:
        """The storage that is neither input, output nor constant, ready for `plan_memory`."""
        first: dict[Storage, int] = {}
        last: dict[Storage, int] = {}
        for step, primitive in enumerate(self.primitives):
            for view in (primitive.output, *primitive.reads):
                first.setdefault(view.storage, step)
                last[view.storage] = step
        external = {*self.inputs, *self.outputs}
        return {
            storage: Lifetime(storage.nbytes, first[storage], last[storage])
            for storage in first
            if storage.data is None and storage not in external
        }
