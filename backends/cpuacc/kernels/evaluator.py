"""Writes the vector code of an expression."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from delegate.lowering import Accumulator, Call, Constant, Expr, Load, Require, View, loads, transform, walk
from delegate.lowering.expr import OpenSize
from delegate.sizes import example

from ..codegen import memory
from ..codegen.functions import VECTOR_FUNCTIONS
from ..codegen.instructions import (
    halves,
    has_byte_lookup,
    lookup_bytes,
    lookup_words,
    narrow,
    opaque,
    rescale_neon,
    round_away_to_int32,
    widening_products,
)
from ..codegen.routines import routine
from ..codegen.vector import (
    BINARY_FUNCTIONS,
    BOOL,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    INT16,
    INT32,
    INT64,
    SCALAR,
    STATUS,
    UINT8,
    Code,
    Failure,
    Value,
    join,
    maximum,
    minimum,
    power_of_two,
    select,
)
from ..expressions.recognizers import is_call, is_fixed
from ..expressions.simplify import Lookup, Meanwhile, Narrow, Rescale, Upcoming, simplify
from ..target import Target
from .loop_nest import Axis, Cursor

_INTRINSICS = {
    **{name: name for name in ("floor", "ceil", "sqrt", "exp", "log", "tanh", "sin", "cos")},
    "truncate": "trunc",
    "round_even": "roundeven",
    "round_away": "round",
    "multiply_add": "fmuladd",
    "power": "pow",
}
_STREAM_BYTES, _AHEAD_BYTES = 256 << 10, 4 << 10
_SCALAR_FUNCTIONS = ("atan2", "power", "remainder")  # a call or a division for each lane
_INSTRUCTIONS = {
    "exp": 14,
    "elu": 14,
    "gelu": 22,
    "logistic": 22,
    "tanh": 22,
    "log": 28,
    "erf": 30,
    "sin": 30,
    "cos": 30,
    "divide": 6,
    "sqrt": 8,
    "rsqrt": 14,
    "round_away": 3,
}


class Formula:
    """A simplified expression, and what a kernel needs to know to lay out its loops."""

    def __init__(self, expr: Expr, target: Target) -> None:
        self.has_short_sums = False
        """Whether the accumulator is known to fit int16, so that narrowing it needs no saturation."""
        self.root = simplify(expr, target)
        self.order = list(walk(self.root))
        self.views = list(dict.fromkeys(load.view for load in loads(self.root)))
        self.has_bytes = any(expr.dtype.itemsize == 1 for expr in self.order if expr.dtype != BOOL)
        self.has_floats = any(expr.dtype.kind == "f" or is_call(expr, "rescale_double") for expr in self.order)
        self.has_long_chains = any(is_call(expr, name) for expr in self.order for name in ("logistic", "tanh"))
        """Whether it has a long dependency chain that ends in a division."""
        self.instructions = sum(map(_instructions, self.order))
        """An estimate of the instructions per register of results."""
        self._target = target

    @property
    def zero_point(self) -> int:
        """What is added to the accumulator on its way to 8 bits, if that is its only use."""
        users = [expr for expr in self.order if any(isinstance(arg, Accumulator) for arg in expr.args)]
        return users[0].offset if len(users) == 1 and isinstance(users[0], Narrow) else 0

    def omit_zero_point(self) -> None:
        """Stop adding the zero point, because the accumulator already includes it."""

        def omitted(expr: Expr) -> Expr:
            if isinstance(expr, Narrow) and isinstance(expr.args[0], Accumulator):
                return Narrow(expr.args[0], 0, expr.low, expr.high, expr.dtype)
            return expr

        if self.zero_point:
            self.root = transform(self.root, omitted)
            self.order = list(walk(self.root))

    def varying(self, axis: Axis) -> set[Expr]:
        """The nodes whose value changes along an axis."""
        found: set[Expr] = set()
        for expr in self.order:
            own = isinstance(expr, Accumulator) or (isinstance(expr, Load) and axis.stride(expr.view))
            if own or not found.isdisjoint(expr.args):
                found.add(expr)
        return found

    def lanewise_steps(self, axis: Axis) -> int:
        """How many nodes would go lane by lane, if vectors ran along this axis."""
        varying = self.varying(axis)

        def is_lanewise(expr: Expr) -> bool:
            if isinstance(expr, Load):
                gathers = not varying.isdisjoint(expr.args) and not (
                    isinstance(expr, Lookup) and has_byte_lookup(self._target)
                )
                return gathers or not memory.is_near(axis.stride(expr.view))
            if not isinstance(expr, Call):
                return False
            exact = expr.function in VECTOR_FUNCTIONS and expr.dtype == FLOAT64
            return exact or expr.function in _SCALAR_FUNCTIONS or (expr.function == "divide" and expr.dtype.kind != "f")

        return sum(map(is_lanewise, varying))


def _instructions(expr: Expr) -> int:
    if isinstance(expr, Rescale) or (isinstance(expr, Call) and expr.function == "rescale_double"):
        return 12
    return _INSTRUCTIONS.get(expr.function, 1) if isinstance(expr, Call) else int(not isinstance(expr, Constant))


def lanes_for(count: int, target: Target) -> int:
    """The length of the vector that holds `count` elements."""
    return power_of_two(count) if count < target.lanes else -(-count // target.lanes) * target.lanes


class Evaluator:
    """Computes `count` positions along `axis` from each of the cursors, all side by side in one vector.

    A value that is the same in all lanes is kept in a single one.
    """

    def __init__(self, code: Code, cursors: Sequence[Cursor], axis: Axis, count: int) -> None:
        self.code, self.cursors, self.axis, self.count = code, cursors, axis, int(count)
        self.width = lanes_for(self.count, code.target)
        self.lanes = self.width * len(cursors)
        self.known: dict[Expr, Value] = {}
        self._accumulator: Value | None = None
        self._has_short_sums = False

    def run(self, formula: Formula, accumulator: Value | None = None) -> Value:
        self._accumulator, self._has_short_sums = accumulator, formula.has_short_sums
        self.compute(formula.order)
        return self.known[formula.root].spread(self.lanes)

    def compute(self, order: Iterable[Expr]) -> None:
        for expr in order:
            if expr not in self.known:
                self.known[expr] = self._node(expr, [self.known[arg] for arg in expr.args])

    def prefetch(self, formula: Formula) -> None:
        """Prefetch the large views that are read in order. Heavy arithmetic stops the core from reading far ahead."""
        for view in formula.views if self.code.target.is_recent_zen else ():
            nbytes = example(view.without_repeats().size) * view.dtype.itemsize
            if self.axis.stride(view) == 1 and view.without_repeats().is_dense and nbytes >= _STREAM_BYTES:
                ahead = self.cursors[0][view].moved(_AHEAD_BYTES // view.dtype.itemsize)
                memory.prefetch_run(ahead, self.count, first_cache=True)

    def store(self, view: View, value: Value, offset: Value | None = None) -> None:
        value = value.cast(UINT8) if value.dtype == BOOL else value
        pointers = [cursor[view] for cursor in self.cursors]
        if self._is_one_run(view):
            pointers[0].store(value) if offset is None else pointers[0].moved(offset.index()).store(value)
            return
        for pointer, part in zip(pointers, value.parts(self.width), strict=True):
            moved = pointer if offset is None else pointer.moved(offset.index())
            memory.store_strided(moved, self.axis.stride(view), part, self.count)

    def _is_one_run(self, view: View) -> bool:
        first = self.cursors[0][view]
        follow = all(cursor[view] == first.moved(index * self.count) for index, cursor in enumerate(self.cursors))
        return follow and self.count == self.width and self.axis.stride(view) == 1

    def _node(self, expr: Expr, args: list[Value]) -> Value:
        match expr:
            case Constant():
                return self.code.constant(expr.value, expr.dtype)
            case OpenSize():
                return self.code.constant(expr.size, expr.dtype)
            case Accumulator():
                assert self._accumulator is not None
                return self._accumulator
            case Upcoming():
                for cursor in self.cursors if self.axis.stride(expr.view) == 1 else ():
                    memory.prefetch_run(cursor[expr.view], self.count, first_cache=True)
                return self.code.constant(0, expr.dtype)
            case Meanwhile():
                return args[0]
            case Lookup():
                return lookup_bytes(self.cursors[0][expr.view], args[0])
            case Load():
                value = self._gather(expr, args[0]) if args else self._load(expr.view)
                return value.cast(BOOL) if expr.dtype == BOOL else value
            case Narrow():
                (x,) = expr.args
                is_short = isinstance(x, Accumulator) and self._has_short_sums
                is_short |= self.code.target.is_arm and is_call(x, "cast") and x.args[0].dtype == INT16
                return narrow(
                    args[0].cast(INT16) if is_short else args[0], expr.offset, expr.low, expr.high, expr.dtype
                )
            case Rescale():
                return _rescale(args[0], expr.multiplier, expr.right)
            case Require():
                self._require(args[0], expr.message)
                return args[1]
        assert isinstance(expr, Call)
        return self._call(expr, args)

    def _load(self, view: View, offset: Value | None = None) -> Value:
        if offset is None and self._is_one_run(view):
            return self.cursors[0][view].load(self.lanes)
        pointers = [cursor[view] if offset is None else cursor[view].moved(offset.index()) for cursor in self.cursors]
        stride = self.axis.stride(view)
        if not stride and len({cursor[view] for cursor in self.cursors}) == 1:
            return pointers[0].load(1)
        parts = {
            pointer: memory.load_strided(pointer, stride, self.count, self.width)
            if stride
            else pointer.load(1).spread(self.width)
            for pointer in dict.fromkeys(pointers)
        }
        return join([parts[pointer] for pointer in pointers])

    def _gather(self, load: Load, offset: Value) -> Value:
        view = load.view
        if offset.lanes == 1:
            return self._load(view, offset)
        is_table = is_fixed(load) and view.dtype == INT32 and not view.offset and view.storage.nbytes == 256 * 4
        if is_table and self.code.target.is_recent_zen and self.code.target.has_masks and offset.lanes % 16 == 0:
            return lookup_words(self.cursors[0][view], offset)
        # The spare lanes may hold any offset, so make them repeat the last real lane.
        real = [min(lane, self.count - 1) for lane in range(self.width)]
        parts = []
        for cursor, part in zip(self.cursors, offset.parts(self.width), strict=True):
            offsets = part.shuffle(real)
            if stride := self.axis.stride(view):
                offsets += memory.lane_offsets(cursor[view], stride, self.count, self.width)
            is_listed = type(load.args[0]) is Load and view.dtype.itemsize == 4 and self.code.target.has_masks
            parts.append((memory.gather_nearby if is_listed else memory.gather)(cursor[view], offsets))
        return join(parts)

    def _in_real_lanes(self, value: Value, otherwise: int) -> Value:
        if value.lanes == 1 or self.count == self.width:
            return value
        real = self.code.vector([lane % self.width < self.count for lane in range(self.lanes)], BOOL)
        return select(real, value, otherwise)

    def _require(self, condition: Value, message: str) -> None:
        with self.code.when((~self._in_real_lanes(condition, 1)).anywhere()):
            self.code.address(View(STATUS, INT64, (), ())).store(self.code.parameter(Failure(message)))

    def _call(self, call: Call, args: list[Value]) -> Value:
        function, x = call.function, args[0]
        if function in ("divide", "remainder") and x.dtype.kind != "f":
            return x.apply(function, self._in_real_lanes(args[1], 1))
        if self.code.target.is_arm and _is_plain_clamp(call):
            return x.intrinsic(function, args[1])
        if function in BINARY_FUNCTIONS:
            return x.apply(function, args[1])
        if function == "cast" and self.code.target.is_arm and call.dtype == INT16 and isinstance(call.args[0], Narrow):
            return opaque(x).cast(INT16)  # or LLVM would clamp the words, and not multiply the bytes
        if function == "cast" and (x.dtype, call.dtype) == (INT64, INT32) and x.lanes % self.code.target.lanes == 0:
            pairs = x.bitcast(INT32).parts(2 * self.code.target.lanes)  # LLVM would narrow each register on its own
            return join([pair.shuffle(range(0, pair.lanes, 2)) for pair in pairs])
        if function == "cast" and self.code.target.is_arm and _rounds_to_int32(call):
            return round_away_to_int32(self.known[call.args[0].args[0]])
        if function in ("cast", "bitcast"):
            return x.cast(call.dtype) if function == "cast" else x.bitcast(call.dtype)
        if function in VECTOR_FUNCTIONS and x.dtype == FLOAT32:
            return VECTOR_FUNCTIONS[function](x)
        return x.intrinsic(_INTRINSICS[function], *args[1:]) if function in _INTRINSICS else _OTHERS[function](*args)


def _is_plain_clamp(call: Call) -> bool:
    """Whether Arm's `fmax` or `fmin` can replace comparing and selecting. They differ only between 0 and -0.

    The reference's sums start from 0, so they are never -0, even after another term is added.
    """
    if call.function not in ("minimum", "maximum") or call.dtype not in (FLOAT16, FLOAT32):
        return False
    bound, x = call.args
    has_sum = any(isinstance(term, Accumulator) for term in (x.args if is_call(x, "add") else (x,)))
    return isinstance(bound, Constant) and (abs(bound.value) > 0 or has_sum)


def _rounds_to_int32(cast: Call) -> bool:
    return cast.dtype == INT32 and is_call(cast.args[0], "round_away") and cast.args[0].dtype == FLOAT32


def _negate(x: Value) -> Value:
    return x.code.emit(x.dtype, x.lanes, f"fneg {x}") if x.dtype.kind == "f" else x.like(0) - x


def _abs(x: Value) -> Value:
    if x.dtype.kind == "f":
        return x.intrinsic("fabs")
    return x.intrinsic("abs", flags="i1 false") if x.dtype.kind == "i" else x


def _from_c_library(function: str, *operands: Value) -> Value:
    """A call for each lane, for a function that some releases of LLVM have no intrinsic for."""
    code, dtype, count = operands[0].code, operands[0].dtype, max(x.lanes for x in operands)
    name = f"{function}f" if dtype == FLOAT32 else function
    lanes = zip(*([lane.bitcast(dtype, SCALAR) for lane in x.spread(count).parts(1)] for x in operands), strict=True)
    return join([code.call(name, dtype, SCALAR, *lane).spread(1) for lane in lanes])


@routine
def _rescale_double(x: Value, scale_bits: Value) -> Value:
    product = minimum(maximum(x.cast(FLOAT64) * scale_bits.bitcast(FLOAT64), -(2.0**30)), 2.0**30)
    below_half = product.like(float(np.nextafter(0.5, 0)))  # adding a whole half would also lift the value below it
    return (product + below_half.intrinsic("copysign", product)).cast(INT32)


@routine
def _rescale(x: Value, multiplier: int, right: int) -> Value:
    width = x.code.target.lanes
    if x.code.target.is_arm and not x.lanes % width:
        return rescale_neon(x, x.like(multiplier), x.like(-right), signed=right > 0, may_not_shift=False)
    if x.lanes % width:
        high = ((x.cast(INT64) * multiplier + 2**30) >> 31).cast(INT32)
    else:
        factor = x.code.constant(multiplier, INT32, width)
        pairs = (widening_products(part, (factor, factor)) for part in x.parts(width))
        high = join([halves(((a + 2**30) << 1, (b + 2**30) << 1), high=True) for a, b in pairs])
    # Round halves away from zero: subtract 1 if negative, then round halves up, in two shifts to avoid overflow.
    return (((high + (high >> 31)) >> (right - 1)) + 1) >> 1 if right else high


_OTHERS: dict[str, Callable[..., Value]] = {
    "negate": _negate,
    "abs": _abs,
    "minimum": minimum,
    "maximum": maximum,
    "not": Value.__invert__,
    "leading_zeros": lambda x: x.intrinsic("ctlz", flags="i1 false"),
    "select": select,
    "erf": lambda x: _from_c_library("erf", x),
    "atan2": lambda y, x: _from_c_library("atan2", y, x),
    "logistic": lambda x: x.like(1).apply("divide", _negate(x).intrinsic("exp") + 1.0),
    "rescale_double": _rescale_double,
}
