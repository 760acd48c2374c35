"""A typed layer over textual LLVM IR, so that a kernel reads as loops over vectors.

Running a kernel's Python function writes its code. Python numbers become constants of that code, while
`Code.parameter` and `Code.address` become arguments, so that layers which differ only in those share one kernel.
"""

from __future__ import annotations

import contextlib
import functools
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import DTypeLike

from delegate.graph import DType
from delegate.lowering import Storage, View
from delegate.sizes import is_open, least

from ..target import Target
from .tiles import Tiles

BOOL, INT8, UINT8, INT16, INT32, INT64 = map(np.dtype, ("?", "i1", "u1", "i2", "i4", "i8"))
FLOAT16, FLOAT32, FLOAT64 = map(np.dtype, ("f2", "f4", "f8"))
SCALAR = 0  # the `lanes` of an index, which is a scalar

# The instruction for floats, for signed integers and for all others.
_ARITHMETIC = {
    "add": ("fadd", "add", "add"),
    "subtract": ("fsub", "sub", "sub"),
    "multiply": ("fmul", "mul", "mul"),
    "divide": ("fdiv", "sdiv", "udiv"),
    "remainder": ("frem", "srem", "urem"),
    "and": ("", "and", "and"),
    "or": ("", "or", "or"),
    "xor": ("", "xor", "xor"),
    "shift_left": ("", "shl", "shl"),
    "shift_right": ("", "ashr", "lshr"),
    "equal": ("fcmp oeq", "icmp eq", "icmp eq"),
    "not_equal": ("fcmp une", "icmp ne", "icmp ne"),
    "less": ("fcmp olt", "icmp slt", "icmp ult"),
    "less_equal": ("fcmp ole", "icmp sle", "icmp ule"),
}
_COLUMNS = {"f": 0, "i": 1}
BINARY_FUNCTIONS = frozenset(_ARITHMETIC)


@functools.cache
def type_text(dtype: DType, lanes: int) -> str:
    element = {"f2": "half", "f4": "float", "f8": "double", "b1": "i1"}.get(dtype.str[1:], f"i{8 * dtype.itemsize}")
    return f"<{lanes:d} x {element}>" if lanes else element


@functools.cache
def type_suffix(dtype: DType, lanes: int) -> str:
    """How a type is spelt in the name of an intrinsic."""
    element = "i1" if dtype == BOOL else f"{'f' if dtype.kind == 'f' else 'i'}{8 * dtype.itemsize}"
    return f"v{lanes:d}{element}" if lanes else element


def power_of_two(count: int) -> int:
    """The least power of two that is at least `count`."""
    return 1 << (count - 1).bit_length()


def _literal(number: float, dtype: DType) -> str:
    if dtype.kind == "f":
        return "0x" + struct.pack(">d", dtype.type(number)).hex()
    return str(bool(number)).lower() if dtype == BOOL else str(int(number))


def _constant_text(number: float, dtype: DType, lanes: int) -> str:
    literal = _literal(number, dtype)
    return f"splat ({type_text(dtype, SCALAR)} {literal})" if lanes else literal


_integer_text = functools.lru_cache(4096)(_constant_text)  # not for floats, since 0.0 and -0.0 are equal keys


@functools.lru_cache(4096)
def _lane_list(picks: tuple[int, ...]) -> str:
    return f"<{len(picks)} x i32> <{', '.join(f'i32 {pick:d}' for pick in picks)}>"


class Value:
    """A vector, or a scalar index. In arithmetic, numbers and one-lane vectors are broadcast."""

    __slots__ = ("code", "dtype", "lanes", "source", "text", "type")
    source: Pointer
    """The address that it was loaded from. Only a loaded value has this attribute."""

    def __init__(self, code: Code, dtype: DType, lanes: int, text: str) -> None:
        self.code, self.dtype, self.lanes, self.text = code, dtype, lanes, text
        self.type = type_text(dtype, lanes)

    def __str__(self) -> str:
        return f"{self.type} {self.text}"

    def apply(self, function: str, other: Operand) -> Value:
        """One of BINARY_FUNCTIONS."""
        a, b = (self, other) if isinstance(other, Value) and other.lanes == self.lanes else unify(self, other)
        instruction = _ARITHMETIC[function][_COLUMNS.get(a.dtype.kind, 2)]
        return self.code.emit(BOOL if "cmp" in instruction else a.dtype, a.lanes, f"{instruction} {a}, {b.text}")

    def __add__(self, other: Operand) -> Value:
        return self if not is_open(other) and other == 0 and not self.lanes else self.apply("add", other)

    def __mul__(self, other: Operand) -> Value:
        return self if not is_open(other) and other == 1 else self.apply("multiply", other)

    __radd__, __rmul__ = __add__, __mul__

    def __sub__(self, other: Operand) -> Value:
        return self.apply("subtract", other)

    def __rsub__(self, other: float) -> Value:
        return self.like(other) - self

    def __and__(self, other: Operand) -> Value:
        return self.apply("and", other)

    def __or__(self, other: Operand) -> Value:
        return self.apply("or", other)

    def __xor__(self, other: Operand) -> Value:
        return self.apply("xor", other)

    def __lshift__(self, other: Operand) -> Value:
        return self.apply("shift_left", other)

    def __rshift__(self, other: Operand) -> Value:
        return self.apply("shift_right", other)

    def __lt__(self, other: Operand) -> Value:
        return self.apply("less", other)

    def __gt__(self, other: Operand) -> Value:
        a, b = unify(self, other)
        return b < a

    def __invert__(self) -> Value:
        return self ^ -1

    def spread(self, lanes: int) -> Value:
        """Broadcast an index or a single lane to every lane."""
        if lanes == self.lanes:
            return self
        if self.text.startswith("splat"):
            return Value(self.code, self.dtype, lanes, self.text)
        one = self if self.lanes else self.bitcast(self.dtype, 1)
        return one.shuffle([0] * lanes)

    def cast(self, dtype: DTypeLike) -> Value:
        old, new = self.dtype, np.dtype(dtype)
        if old == new:
            return self
        if new == BOOL:
            return self.apply("not_equal", 0)
        sign, wider = "s" if old.kind == "i" else "u", new.itemsize > old.itemsize or old == BOOL
        if old.kind == "f":
            instruction = ("fpext" if wider else "fptrunc") if new.kind == "f" else f"fpto{'su'[new.kind == 'u']}i"
        elif new.kind == "f":
            instruction = f"{sign}itofp"
        elif old.itemsize == new.itemsize and not wider:
            return self.bitcast(new)
        else:
            instruction = {"s": "sext", "u": "zext"}[sign] if wider else "trunc"
        result = self.code.emit(new, self.lanes, f"{instruction} {self} to {type_text(new, self.lanes)}")
        # A float out of range would give poison, which could spoil the other lanes too.
        return self.code.emit(new, self.lanes, f"freeze {result}") if instruction.startswith("fpto") else result

    def bitcast(self, dtype: DTypeLike, lanes: int | None = None) -> Value:
        dtype = np.dtype(dtype)
        lanes = self.lanes * self.dtype.itemsize // dtype.itemsize if lanes is None else lanes
        if (type_ := type_text(dtype, lanes)) == self.type:
            return Value(self.code, dtype, lanes, self.text)
        return Value(self.code, dtype, lanes, self.code.assign_once(f"bitcast {self.type} {self.text} to {type_}"))

    def index(self) -> Value:
        """A single lane, as an index."""
        return self.bitcast(self.dtype, SCALAR).cast(INT64)

    def pointing_to(self, dtype: DType) -> Pointer:
        """An index, as an address."""
        return Pointer(self.code, UINT8 if dtype == BOOL else dtype, self.code.assign(f"inttoptr {self} to ptr"))

    def shuffle(self, picks: Sequence[int], other: Value | None = None) -> Value:
        """Pick lanes by number. The lanes of `other`, which has the same length, are numbered after ours."""
        picks = tuple(picks)
        if picks == tuple(range(self.lanes)):
            return self
        second = f"{self.type} poison" if other is None else other
        return self.code.emit(self.dtype, len(picks), f"shufflevector {self}, {second}, {_lane_list(picks)}")

    def part(self, start: int, count: int) -> Value:
        if self.code.target.is_arm and self.dtype in (INT8, UINT8) and count == 4 and not (start | self.lanes) % 4:
            return self.bitcast(INT32).part(start // 4, 1).bitcast(self.dtype)  # LLVM would move them one by one
        return self.shuffle(range(start, start + count))

    def parts(self, lanes: int) -> list[Value]:
        return [self.part(start, lanes) for start in range(0, self.lanes, lanes)]

    def padded(self, lanes: int) -> Value:
        """Extend to `lanes` lanes with zeros."""
        if lanes == self.lanes:
            return self
        return self.shuffle([min(lane, self.lanes) for lane in range(lanes)], self.like(0))

    def anywhere(self) -> Value:
        """Whether any lane of a mask is set, as a condition for a branch."""
        return self.code.call(f"llvm.vector.reduce.or.{type_suffix(BOOL, self.lanes)}", BOOL, SCALAR, self)

    def again(self) -> Value:
        """A loaded constant, for use by an instruction that overwrites its register.

        On Arm it is loaded again, since a register copy would occupy a multiply pipeline.
        """
        if not self.code.target.is_arm:
            return self
        return self.code.emit(self.dtype, self.lanes, f"load volatile {self.type}, {self.source}, align 1")

    def like(self, number: float) -> Value:
        return self.code.constant(number, self.dtype, self.lanes)

    def intrinsic(self, name: str, *others: Operand, flags: str = "") -> Value:
        """Call an LLVM intrinsic whose operands and result all have the same type."""
        values: Sequence[Any] = self, *others
        for other in others:
            if type(other) is not Value or other.lanes != self.lanes:
                values = unify(*values)
                break
        first = values[0]
        full_name = f"llvm.{name}.{type_suffix(first.dtype, first.lanes)}"
        return self.code.call(full_name, first.dtype, first.lanes, *values, *([flags] if flags else []))


Operand = Value | int | float
Index = Value | int


def unify(*operands: Operand) -> list[Value]:
    widest = None
    for operand in operands:
        if isinstance(operand, Value) and (widest is None or operand.lanes > widest.lanes):
            widest = operand
    assert widest is not None
    return [x.spread(widest.lanes) if isinstance(x, Value) else widest.like(x) for x in operands]


def select(condition: Value, if_true: Operand, if_false: Operand) -> Value:
    a, b = unify(if_true, if_false)
    lanes = max(a.lanes, condition.lanes)
    return a.code.emit(a.dtype, lanes, f"select {condition.spread(lanes)}, {a.spread(lanes)}, {b.spread(lanes)}")


def _is_plain_bound(bound: Operand, x: Operand) -> bool:
    """Whether Arm's `fmin` and `fmax` give what comparing and selecting would. They differ only between 0 and -0."""
    is_float = isinstance(x, Value) and x.dtype == FLOAT32 and x.code.target.is_arm
    return is_float and isinstance(bound, float) and abs(bound) > 0


def minimum(a: Operand, b: Operand) -> Value:
    """a if a < b else b."""
    if _is_plain_bound(a, b):
        return cast(Value, b).intrinsic("minimum", a)
    a, b = unify(a, b)
    return select(a < b, a, b) if a.dtype.kind in "fb" else a.intrinsic("smin" if a.dtype.kind == "i" else "umin", b)


def maximum(a: Operand, b: Operand) -> Value:
    """a if a > b else b."""
    if _is_plain_bound(a, b):
        return cast(Value, b).intrinsic("maximum", a)
    a, b = unify(a, b)
    return select(a > b, a, b) if a.dtype.kind in "fb" else a.intrinsic("smax" if a.dtype.kind == "i" else "umax", b)


def lesser(a: Index, b: Index) -> Index:
    return minimum(a, b) if isinstance(a, Value) or isinstance(b, Value) else least(a, b)


def join(values: Sequence[Value]) -> Value:
    """Concatenate vectors."""
    if len(values) == 1:
        return values[0]
    half = 1 << (len(values) - 1).bit_length() - 1
    a, b = join(values[:half]), join(values[half:])
    width = max(a.lanes, b.lanes)
    return a.padded(width).shuffle([*range(a.lanes), *range(width, width + b.lanes)], b.padded(width))


class Pointer(NamedTuple):
    """An address. It moves by elements of `dtype`."""

    code: Code
    dtype: DType
    base: str
    shift: int = 0
    """Bytes that are yet to be added to `base`."""

    def moved(self, elements: Index) -> Pointer:
        if isinstance(elements, int):
            return Pointer(self.code, self.dtype, self.base, self.shift + elements * self.dtype.itemsize)
        elements = self.code.as_index(elements)
        base = self.code.assign(f"getelementptr i{8 * self.dtype.itemsize}, ptr {self.base}, {elements}")
        return Pointer(self.code, self.dtype, base, self.shift)

    def cast(self, dtype: DTypeLike) -> Pointer:
        return Pointer(self.code, np.dtype(dtype), self.base, self.shift)

    def __str__(self) -> str:
        moved = self.shift and self.code.assign(f"getelementptr i8, ptr {self.base}, i64 {self.shift}")
        return f"ptr {moved or self.base}"

    def load(self, lanes: int = SCALAR) -> Value:
        value = self.code.emit(self.dtype, lanes, f"load {type_text(self.dtype, lanes)}, {self}, align 1")
        value.source = self
        return value

    def store(self, value: Value) -> None:
        if self.code.target.is_arm and value.type == "<4 x i8>":  # NEON has no such vector
            value = value.bitcast(INT32, SCALAR)
        self.code.write(f"store {value}, {self}, align 1")

    def address(self) -> Value:
        return self.code.emit(INT64, SCALAR, f"ptrtoint {self} to i64")

    def otherwise(self, condition: Value, other: Pointer) -> Pointer:
        """This address if the condition holds, and the other if not."""
        return Pointer(self.code, self.dtype, self.code.assign(f"select {condition}, {self}, {other}"))


@dataclass
class Loop:
    index: Index
    carried: list[Value]
    """Assign to it for the next iteration. After the loop it holds the results."""


class Address(NamedTuple):
    storage: Storage
    nbytes: int


class Failure(NamedTuple):
    """A placeholder for the status code of an error message."""

    message: str


class Kernel(NamedTuple):
    """A placeholder for the address of the function with this LLVM IR."""

    source: str


Argument = int | Address | Failure | Kernel
STATUS = Storage(8)  # a placeholder for the word in which a run records a failure


class Code:
    """The function `i32 kernel(i64 *arguments, i64 begin, i64 end, void *scratch)`, which does a range of tasks."""

    def __init__(self, target: Target, tiles: Tiles | None = None) -> None:
        self.target, self.tiles = target, tiles or Tiles()
        self.arguments: list[Argument] = []
        self.begin, self.end = (Value(self, INT64, SCALAR, name) for name in ("%begin", "%end"))
        self.scratch_bytes = 0
        self._entry: list[str] = []
        self._lines: list[str] = []
        self.definitions: dict[str, str] = {}
        """The functions that the code calls, by name."""
        self._count = 0
        self._block = "entry"
        self._assigned: dict[tuple[str, str], str] = {}

    def source(self, result: str = "i32 0") -> str:
        return "\n".join(
            [
                *self.definitions.values(),
                f"define i32 @kernel(ptr %arguments, i64 %begin, i64 %end, ptr %scratch) #0 {self.body(result)}",
            ]
        )

    def body(self, result: str) -> str:
        return "\n".join(["{", "entry:", *self._entry, *self._lines, f"ret {result}", "}"])

    def write(self, line: str) -> None:
        self._lines.append(line)

    def assign(self, instruction: str) -> str:
        self._count += 1
        name = f"%v{self._count}"
        self._lines.append(f"{name} = {instruction}")
        return name

    def assign_once(self, instruction: str) -> str:
        """Emit a pure instruction once per block. LLVM would merge the repeats, but each costs compile time."""
        key = self._block, instruction
        return self._assigned.get(key) or self._assigned.setdefault(key, self.assign(instruction))

    def emit(self, dtype: DType, lanes: int, instruction: str) -> Value:
        return Value(self, dtype, lanes, self.assign(instruction))

    def call(self, name: str, dtype: DType, lanes: int, *operands: object) -> Value:
        return self.emit(dtype, lanes, self._declared_call(name, type_text(dtype, lanes), operands))

    def perform(self, name: str, *operands: object) -> None:
        """Call a function that has no result."""
        self.write(self._declared_call(name, "void", operands))

    def constant(self, number: float, dtype: DTypeLike, lanes: int = 1) -> Value:
        dtype = np.dtype(dtype)
        if type(number) is int:
            return Value(self, dtype, lanes, _integer_text(number, dtype, lanes))
        if is_open(number):
            return self.parameter(cast(int, number)).cast(dtype).spread(lanes)
        return Value(self, dtype, lanes, _constant_text(number, dtype, lanes))

    def constant_in_memory(self, number: float, dtype: DType, lanes: int) -> Value:
        """A constant that can be loaded `again`."""
        value = self.constant(number, dtype, lanes)
        name = f"constant.{type_suffix(dtype, lanes)}.{_literal(number, dtype)}"
        self.definitions[name] = f"@{name} = private constant {value}"
        return Pointer(self, dtype, f"@{name}").load(lanes)

    def vector(self, numbers: Sequence[float], dtype: DTypeLike) -> Value:
        dtype = np.dtype(dtype)
        elements = ", ".join(f"{type_text(dtype, SCALAR)} {_literal(number, dtype)}" for number in numbers)
        return Value(self, dtype, len(numbers), f"<{elements}>")

    def as_index(self, index: Index) -> Value:
        return index if isinstance(index, Value) else self.constant(index, INT64, SCALAR)

    def parameter(self, value: int | Failure) -> Value:
        """An index that is passed as an argument, so that the code does not depend on its value."""
        return Value(self, INT64, SCALAR, self._argument(value, "i64"))

    def address(self, view: View) -> Pointer:
        """Where a view starts. Bools lie in memory as bytes."""
        base = self._argument(Address(view.storage, view.offset * view.dtype.itemsize), "ptr")
        return Pointer(self, UINT8 if view.dtype == BOOL else view.dtype, base)

    def scratch(self, dtype: DTypeLike, count: int) -> Pointer:
        """Allocate per-thread scratch memory. Only the last allocation's size may vary without changing the code."""
        pointer = Pointer(self, UINT8, "%scratch").moved(self.scratch_bytes).cast(dtype)
        self.scratch_bytes += -(-count * pointer.dtype.itemsize // 64) * 64
        return pointer

    def local(self, dtype: DType, lanes: int = SCALAR) -> Pointer:
        """A variable on the stack."""
        self._count += 1
        self._entry.append(f"%v{self._count} = alloca {type_text(dtype, lanes)}")
        return Pointer(self, dtype, f"%v{self._count}")

    @contextlib.contextmanager
    def loop(self, start: Index, stop: Index, step: int = 1, carry: Sequence[Value] = ()) -> Iterator[Loop]:
        """A loop that runs at least once, and carries some values from one iteration to the next."""
        if isinstance(start, int) and isinstance(stop, int) and stop - start <= step:
            yield Loop(start, list(carry))
            return
        with self.repeat([self.as_index(start), *carry]) as state:
            loop = Loop(state.carried[0], state.carried[1:])
            yield loop
            following = state.carried[0] + step
            state.carried, state.again = [following, *loop.carried], following < stop
        loop.carried = state.carried[1:]

    @contextlib.contextmanager
    def repeat(self, carry: Sequence[Value] = ()) -> Iterator[Repetition]:
        """A do-while loop. Its body sets `again` to the condition for another iteration."""
        # LLVM would carry a vector whose length is no power of two lane by lane.
        firsts = [value.padded(power_of_two(value.lanes)) if value.lanes else value for value in carry]
        before, head = self._block, self._label()
        self._jump(f"br label %{head}", head)
        position = len(self._lines)
        phis = [self.emit(value.dtype, value.lanes, "") for value in firsts]
        state = Repetition(
            [phi.part(0, value.lanes) if phi.lanes else phi for phi, value in zip(phis, carry, strict=True)]
        )
        yield state
        laters = [later.padded(phi.lanes) for later, phi in zip(state.carried, phis, strict=True)]
        for offset, (first, later) in enumerate(zip(firsts, laters, strict=True)):
            incoming = f"[{first.text}, %{before}], [{later.text}, %{self._block}]"
            self._lines[position + offset] += f"phi {first.type} {incoming}"
        after = self._label()
        self._jump(f"br {state.again}, label %{head}, label %{after}", after)
        state.carried = [x.part(0, value.lanes) if x.lanes else x for x, value in zip(laters, carry, strict=True)]

    @contextlib.contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        """Run the body only if the condition holds. Values made inside cannot be used after it."""
        body, after = self._label(), self._label()
        self._jump(f"br {condition}, label %{body}, label %{after}", body)
        yield
        self._jump(f"br label %{after}", after)

    def _label(self) -> str:
        self._count += 1
        return f"b{self._count}"

    def _jump(self, branch: str, next_block: str) -> None:
        self._lines.append(f"{branch}\n{next_block}:")
        self._block = next_block

    def _argument(self, value: Argument, type_: str) -> str:
        name = f"%a{len(self.arguments)}"
        self._entry.append(f"{name}p = getelementptr i64, ptr %arguments, i64 {len(self.arguments)}")
        self._entry.append(f"{name} = load {type_}, ptr {name}p")
        self.arguments.append(value)
        return name

    def _declared_call(self, name: str, result: str, operands: Sequence[object]) -> str:
        texts = [f"{x.type} {x.text}" if type(x) is Value else str(x) for x in operands]
        if name not in self.definitions:
            types = (text[: text.index(">") + 1] if text[0] == "<" else text.split()[0] for text in texts)
            self.definitions[name] = f"declare {result} @{name}({', '.join(types)})"
        return f"call {result} @{name}({', '.join(texts)})"


@dataclass
class Repetition:
    carried: list[Value]
    again: Value | None = None
