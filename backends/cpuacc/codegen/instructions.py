"""The operations for which each architecture has instructions of its own."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from delegate.backend.machine_code import host_architecture
from delegate.graph import Array, DType

from ..target import Target
from .memory import gather
from .routines import routine
from .vector import (
    FLOAT16,
    FLOAT32,
    INT8,
    INT16,
    INT32,
    INT64,
    SCALAR,
    UINT8,
    Code,
    Pointer,
    Value,
    join,
    maximum,
    minimum,
    select,
)

BFLOAT16 = FLOAT16_BITS = np.dtype(np.uint16)  # views hold both as their bits; no target multiplies both
MOST_FLOAT16_PRODUCTS = 128  # each addition rounds to 11 bits, so the error grows with their number
_SUMS_IN_FLIGHT = 4
_PAUSES_PER_SECOND = 30_000_000


@dataclass(frozen=True)
class Dot:
    """Adds to each lane of an accumulator the products of `group` neighbouring inputs and weights."""

    group: int
    input: DType
    weight: DType
    accumulator: DType
    accumulate: Callable[[Value, Value, Value], Value]
    """(accumulator, inputs, weights)"""
    spare_registers: int = 0
    most_products: int | None = None
    """If set, an accumulator holds at most this many products, and `finish` must turn it into the sum."""
    finish: Callable[[Value], Value] = lambda total: total
    saturates: bool = False
    """Whether it is exact only with the corrections of `kernels/product/saturation.py`."""
    matrix: str | None = None
    """The instruction that does the same for whole matrices, if the target has one."""
    accumulate_pairs: Callable[[Value, Value, Value], Value] | None = None
    """Multiplies two groups each of two pixels and two channels. The four sums are ordered by pixel."""
    in_halves: bool = False
    """Whether a register of weights has the first half of each lane's group, and then the second halves."""


def choose_dot(target: Target, input_type: DType, accumulator: DType, weight_bits: int = 8) -> Dot:
    """The fastest exact Dot. The caller must convert 8-bit inputs to its `input` type, and weights to `weight`."""
    if accumulator == FLOAT32:
        return Dot(
            1, FLOAT32, FLOAT32, FLOAT32, lambda total, x, w: x.intrinsic("fmuladd", w, total), not target.has_fma
        )
    if accumulator == INT32 and input_type.itemsize == 1:
        if target.has_vnni:
            matrix = "tdpbusd" if target.has_matrices else None
            return Dot(4, UINT8, INT8, INT32, _packed("llvm.x86.avx512.vpdpbusd.{bits}"), matrix=matrix)
        if target.has_sdot:
            return Dot(4, INT8, INT8, INT32, _sdot, accumulate_pairs=_smmla if target.has_smmla else None)
        # vpmaddubsw sums in int16, where products by 8-bit weights can saturate; see `saturating_dot`.
        if weight_bits < 8 and target.has_avx2:
            return Dot(4, UINT8, INT8, INT32, _add_to_halves, 1, most_products=512 >> weight_bits, finish=sum_of_halves)
    if accumulator == INT32 and target.architecture == "x86_64":
        if target.has_vnni:
            return Dot(2, INT16, INT16, INT32, _packed("llvm.x86.avx512.vpdpwssd.{bits}"))
        return Dot(2, INT16, INT16, INT32, _pmaddwd, spare_registers=1)
    return Dot(
        1, INT16, INT16, accumulator, lambda total, x, w: total + (x.cast(INT32) * w.cast(INT32)).cast(accumulator)
    )


def saturating_dot(target: Target) -> Dot | None:
    """A Dot for 8-bit operands on CPUs that lack an exact dot product of bytes."""
    if not target.has_avx2 or target.has_vnni:
        return None
    return Dot(4, UINT8, INT8, INT32, _add_pairs, spare_registers=2, saturates=True)


def widening_dot(target: Target) -> Dot | None:
    """For Arm without `sdot`. It is exact unless two weights of a channel are -128; see `byte_products`."""
    if not target.is_arm or target.has_sdot:
        return None
    return Dot(
        4, INT8, INT8, INT32, lambda total, x, w: add_in_halves([total], x, [w])[0], spare_registers=3, in_halves=True
    )


def bfloat16_dot(target: Target) -> Dot | None:
    if not target.has_bfloat16:
        return None

    def accumulate(total: Value, x: Value, w: Value) -> Value:
        pairs = [f"<32 x bfloat> {x.code.assign(f'bitcast {value} to <32 x bfloat>')}" for value in (x, w)]
        return x.code.call("llvm.x86.avx512bf16.dpbf16ps.512", FLOAT32, 16, total, *pairs)

    return Dot(2, BFLOAT16, BFLOAT16, FLOAT32, accumulate, matrix="tdpbf16ps" if target.has_matrices else None)


def float16_dot(depth: int) -> Dot:
    """A Dot for sums of `depth` products, on a target with float16 arithmetic."""

    def accumulate(total: Value, x: Value, w: Value) -> Value:
        return x.bitcast(FLOAT16).intrinsic("fma", w.bitcast(FLOAT16), total)

    dot = Dot(1, FLOAT16_BITS, FLOAT16_BITS, FLOAT16, accumulate)
    if depth <= MOST_FLOAT16_PRODUCTS:
        return dot
    return replace(dot, most_products=MOST_FLOAT16_PRODUCTS, finish=lambda total: total.cast(FLOAT32))


def _packed(name: str) -> Callable[[Value, Value, Value], Value]:
    def accumulate(total: Value, x: Value, w: Value) -> Value:
        operands = (total, x.bitcast(INT32), w.bitcast(INT32))
        total = x.code.call(name.format(bits=32 * total.lanes), INT32, total.lanes, *operands)
        return total if x.code.target.has_masks else in_order(total)

    return accumulate


def _sdot(total: Value, x: Value, w: Value) -> Value:
    return x.code.call("llvm.aarch64.neon.sdot.v4i32.v16i8", INT32, 4, total, w, x)


def _smmla(total: Value, x: Value, w: Value) -> Value:
    return x.code.call("llvm.aarch64.neon.smmla.v4i32.v16i8", INT32, 4, total, x, w)


def byte_products(*factors: tuple[Value, Value]) -> Value:
    """On Arm: the int16 sum of one or two products of eight int8. It overflows only if both are -128 × -128."""
    first, *others = (x.code.call("llvm.aarch64.neon.smull.v8i16", INT16, 8, x, w) for x, w in factors)
    return sum(others, first)


def add_in_halves(totals: list[Value], x: Value, weights: list[Value]) -> list[Value]:
    """One pixel's step of `widening_dot`. A multiplication gives eight products, and the other pipeline widens them.

    Each instruction is issued for several sums in a row, so that an in-order core does not stall on its latency.
    """
    first, second = (in_order(x.bitcast(INT16).shuffle([*range(half, 8, 2)] * 2).bitcast(INT8)) for half in range(2))
    results, count = [], -(-len(totals) // _SUMS_IN_FLIGHT)
    for part in range(count):
        own = slice(len(totals) * part // count, len(totals) * (part + 1) // count)
        lows = [in_order(byte_products((first.part(0, 8), w.part(0, 8)))) for w in weights[own]]
        highs = (byte_products((second.part(8, 8), w.part(8, 8))) for w in weights[own])
        pairs = [in_order(low + high) for low, high in zip(lows, highs, strict=True)]
        widened = (x.code.call("llvm.aarch64.neon.saddlp.v4i32.v8i16", INT32, 4, pair) for pair in pairs)
        results += [in_order(total + more) for total, more in zip(totals[own], widened, strict=True)]
    return results


def _x86(code: Code, sse2: str, avx2: str, avx512: str) -> str:
    """The intrinsic of the target's width."""
    return "llvm.x86." + {16: sse2, 32: f"avx2.{avx2}", 64: f"avx512.{avx512}.512"}[code.target.vector_bytes]


def _pmaddwd(total: Value, x: Value, w: Value) -> Value:
    name = _x86(x.code, "sse2.pmadd.wd", "pmadd.wd", "pmaddw.d")
    return in_order(total + x.code.call(name, INT32, total.lanes, x, w))


def pair_products(x: Value, w: Value) -> Value:
    """uint8 times int8, with neighbours added in an int16 that saturates."""
    return x.code.call(_x86(x.code, "", "pmadd.ub.sw", "pmaddubs.w"), INT16, x.lanes // 2, x, w)


def sum_of_halves(total: Value, factor: int = 1) -> Value:
    """The sum of the two int16 in each int32, times `factor`."""
    halves = total.bitcast(INT16)
    name = _x86(total.code, "", "pmadd.wd", "pmaddw.d")
    return total.code.call(name, INT32, halves.lanes // 2, halves, halves.like(factor))


def _add_to_halves(total: Value, x: Value, w: Value) -> Value:
    return in_order((total.bitcast(INT16) + pair_products(x, w)).bitcast(INT32))


def _add_pairs(total: Value, x: Value, w: Value) -> Value:
    return in_order(total + sum_of_halves(pair_products(x, w)))


def in_order(total: Value) -> Value:
    """Empty assembly, which keeps LLVM from regrouping sums and hoisting loads until it runs out of registers."""
    kind = "w" if total.code.target.is_arm else "v"
    return total.code.emit(total.dtype, total.lanes, f'call {total.type} asm sideeffect "", "={kind},0"({total})')


def opaque(x: Value) -> Value:
    """On Arm: return `x` through empty assembly, so that LLVM cannot optimise across it."""
    if x.lanes % 8:
        return x
    parts = x.parts(8 if x.lanes % 16 else 16)
    return join([x.code.emit(x.dtype, part.lanes, f'call {part.type} asm "", "=w,0"({part})') for part in parts])


def _takes_assembly(target: Target) -> bool:
    """Whether inline assembly is safe. llvmlite parses only the host's, and aborts the process on any other."""
    return target.has_avx2 and host_architecture() == target.architecture


def broadcast(x: Pointer) -> Value:
    """Load a float32 into every lane. LLVM's choice, `vbroadcastss`, would occupy an adder on Zen 4."""
    code, lanes = x.code, x.code.target.lanes
    if not _takes_assembly(code.target):
        return x.load(1).spread(lanes)
    operand = str(x).replace("ptr", "ptr elementtype(float)", 1)
    assembly = f'asm sideeffect "vpbroadcastd $1, $0", "=v,*m"({operand})'
    return code.emit(FLOAT32, lanes, f"call <{lanes} x float> {assembly}")


def add_product(total: Value, a: Value, b: Value) -> Value:
    """total + a·b, in the register of `total`. LLVM would overwrite a dead factor instead, and then need a copy."""
    if not _takes_assembly(total.code.target):
        return a.intrinsic("fmuladd", b, total)
    assembly = f'asm sideeffect "vfmadd231ps $3, $2, $0", "=v,0,v,v"({total}, {a}, {b})'
    return total.code.emit(FLOAT32, total.lanes, f"call {total.type} {assembly}")


@routine
def narrow(x: Value, offset: int, low: int, high: int, dtype: DType) -> Value:
    """clamp(x + offset, low, high), from int32, or on Arm also int16, to an 8-bit type. The sum does not wrap."""
    code, limits = x.code, np.iinfo(dtype)
    width = code.target.lanes
    if code.target.architecture != "x86_64" or x.lanes % width:
        words = x if x.dtype == INT16 else minimum(maximum(x, -(2**15)), 2**15 - 1).cast(INT16)
        if code.target.is_arm and offset == limits.min == -128:  # as after most RELUs; bytes take half the registers
            result = minimum(maximum(words, 0), 255).cast(dtype) ^ -128
        else:
            words = words.intrinsic("sadd.sat", offset) if offset else words
            result = minimum(maximum(words, limits.min), limits.max).cast(dtype)
    else:
        parts = x.parts(width)
        packed = [_pack(parts[start : start + 4], offset, dtype) for start in range(0, len(parts), 4)]
        result = join(packed).part(0, x.lanes)
    result = maximum(result, low) if low > limits.min else result
    return minimum(result, high) if high < limits.max else result


def _pack(parts: list[Value], offset: int, dtype: DType) -> Value:
    """Pack up to four registers into one. Packing works within each 16 bytes, so a shuffle restores the order."""
    code, width = parts[0].code, parts[0].lanes

    def pack(name: str, result: DType, pair: list[Value]) -> Value:
        return code.call(_x86(code, f"sse2.{name}.128", name, name), result, 2 * pair[0].lanes, pair[0], pair[-1])

    words = [pack("packssdw", INT16, parts[start : start + 2]) for start in range(0, len(parts), 2)]
    words = [word.intrinsic("sadd.sat", offset) if offset else word for word in words]
    quads = pack("packuswb" if dtype == UINT8 else "packsswb", dtype, words).bitcast(INT32)
    return quads.shuffle([4 * block + part for part in range(4) for block in range(width // 4)]).bitcast(dtype)


def rescale_neon(x: Value, multiplier: Value, shift: Value, signed: bool, may_not_shift: bool) -> Value:
    """TFLite's double rounding, for `shift` ≤ 0. The instruction rounds halves up, so negatives subtract 1 first."""
    if x.lanes > 4:
        parts = zip(x.parts(4), multiplier.parts(4), shift.parts(4), strict=True)
        return join([rescale_neon(*part, signed, may_not_shift) for part in parts])
    high = x.code.call("llvm.aarch64.neon.sqrdmulh.v4i32", INT32, 4, x, multiplier)
    if signed:
        high += (high & shift if may_not_shift else high) >> 31
    return x.code.call("llvm.aarch64.neon.srshl.v4i32", INT32, 4, high, shift)


def widening_products(x: Value, multipliers: tuple[Value, Value]) -> tuple[Value, Value]:
    """Two int64 vectors that between them hold each lane of `x` times its multiplier; see `product_lanes`."""
    half = x.lanes // 2
    if x.code.target.architecture == "x86_64":
        even, odd = x, x.shuffle([lane | 1 for lane in range(x.lanes)])
        a, b = (
            (value.bitcast(INT64) << 32 >> 32) * (multiplier.bitcast(INT64) << 32 >> 32)
            for value, multiplier in zip((even, odd), multipliers, strict=True)
        )
    else:
        a, b = (
            value.cast(INT64) * multiplier.part(0, half).cast(INT64)
            for value, multiplier in zip(x.parts(half), multipliers, strict=True)
        )
    return a, b


def product_lanes(target: Target, lanes: int) -> tuple[range, range]:
    """The lanes whose products are in the first and in the second result of `widening_products`."""
    if target.architecture == "x86_64":
        return range(0, lanes, 2), range(1, lanes, 2)
    return range(lanes // 2), range(lanes // 2, lanes)


def as_multipliers(target: Target, values: Array) -> Array:
    """Lay out half a register of multipliers as the full int32 register that `widening_products` takes."""
    return (np.repeat(values, 2, -1) if target.architecture == "x86_64" else np.tile(values, 2)).astype(np.int32)


def halves(products: tuple[Value, Value], high: bool) -> Value:
    """The high or the low 32 bits of such products, back in the order of the lanes."""
    a, b = (product.bitcast(INT32) for product in products)
    first, second = product_lanes(a.code.target, a.lanes)
    source = {lane: place for place, lane in enumerate((*first, *second))}
    return a.shuffle([2 * source[lane] + high for lane in range(a.lanes)], b)


def has_byte_lookup(target: Target) -> bool:
    return target.vector_bytes > 16 or target.is_arm


def lookup_bytes(table: Pointer, index: Value) -> Value:
    """table[index] for uint8 indices and a table of 256 bytes."""
    code, width = index.code, index.code.target.vector_bytes
    if not has_byte_lookup(code.target) or index.lanes < 8:
        return gather(table, index.cast(INT32))
    parts = index.padded(-(-index.lanes // width) * width).parts(width)
    if code.target.is_arm:
        lookup = _lookup_neon
    else:
        lookup = _lookup_vbmi if width == 64 and code.target.has_byte_permutes else _lookup_pshufb
    return join([lookup(table, part) for part in parts]).part(0, index.lanes)


def lookup_words(table: Pointer, index: Value) -> Value:
    """With AVX-512: table[index] for int32 indices and a table of 256 int32. A recent Zen's gather is slower."""

    def lookup(part: Value) -> Value:
        pairs = (table.moved(start).load(32).parts(16) for start in range(0, 256, 32))
        found = [index.code.call("llvm.x86.avx512.vpermi2var.d.512", INT32, 16, a, part, b) for a, b in pairs]
        for bit in 32, 64, 128:
            is_set = (part & bit).cast("?")
            found = [select(is_set, high, low) for low, high in zip(found[::2], found[1::2], strict=True)]
        return found[0]

    return join([lookup(part) for part in index.parts(16)])


def _lookup_vbmi(table: Pointer, index: Value) -> Value:
    quarters = [table.moved(start).load(64) for start in range(0, 256, 64)]
    low, high = (
        index.code.call("llvm.x86.avx512.vpermi2var.qi.512", table.dtype, 64, first, index, second)
        for first, second in (quarters[:2], quarters[2:])
    )
    return select(index.bitcast(INT8) < 0, high, low)


def _lookup_pshufb(table: Pointer, index: Value) -> Value:
    """Each shuffle serves 16 entries, and gives 0 where the index has its top bit set."""
    code, result = index.code, index.like(0).bitcast(table.dtype)
    for start in range(0, 256, 16):
        row = table.moved(start).load(16).shuffle([lane % 16 for lane in range(index.lanes)])
        inside = (index ^ start).intrinsic("uadd.sat", 0x70)
        result |= code.call(_x86(code, "", "pshuf.b", "pshuf.b"), table.dtype, index.lanes, row, inside)
    return result


def _lookup_neon(table: Pointer, index: Value) -> Value:
    """Each step serves 64 entries, and keeps the lanes whose index is beyond them."""
    result = index.like(0).bitcast(table.dtype)
    for start in range(0, 256, 64):
        rows = [table.moved(start + offset).load(16) for offset in range(0, 64, 16)]
        result = index.code.call("llvm.aarch64.neon.tbx4.v16i8", table.dtype, 16, result, *rows, index - start)
    return result


def round_to_int32(x: Value) -> Value:
    """Round to the nearest integer. The floats must fit int32."""
    return x.code.call(f"llvm.lrint.v{x.lanes}i32.v{x.lanes}f32", INT32, x.lanes, x)


def round_away_to_int32(x: Value) -> Value:
    """On Arm: round halves away from zero, and convert. LLVM would take two instructions."""
    parts = x.padded(-(-x.lanes // 4) * 4).parts(4)
    return join([x.code.call("llvm.aarch64.neon.fcvtas.v4i32.v4f32", INT32, 4, part) for part in parts]).part(
        0, x.lanes
    )


def pause(code: Code) -> None:
    """Wait some tens of nanoseconds in a spin loop, so that a count of spins measures time."""
    if code.target.architecture == "x86_64":
        code.perform("llvm.x86.sse2.pause")
        return
    # Arm's `yield` takes no time, so poll the system timer. `isb` idles the pipeline between readings.
    ticks = _system_register(code, "cntfrq_el0").apply("divide", _PAUSES_PER_SECOND) + 1
    start = _system_register(code, "cntvct_el0")
    with code.repeat() as wait:
        code.perform("llvm.aarch64.isb", "i32 15")
        wait.again = (_system_register(code, "cntvct_el0") - start).cast("u8") < ticks.cast("u8")


def _system_register(code: Code, name: str) -> Value:
    return code.call("llvm.read_volatile_register.i64", INT64, SCALAR, f'metadata !{{!"{name}"}}')


def float_mode(code: Code) -> Value:
    """How this thread rounds, and whether it flushes subnormal numbers to zero."""
    if code.target.is_arm:
        return code.call("llvm.aarch64.get.fpcr", INT64, SCALAR)
    register = code.local(INT32)
    code.perform("llvm.x86.sse.stmxcsr", register)
    return register.load().cast(INT64)


def set_float_mode(mode: Value) -> None:
    code = mode.code
    if code.target.is_arm:
        code.perform("llvm.aarch64.set.fpcr", mode)
    else:
        register = code.local(INT32)
        register.store(mode.cast(INT32))
        code.perform("llvm.x86.sse.ldmxcsr", register)


@contextlib.contextmanager
def rounding_down(code: Code) -> Iterator[None]:
    """On x86: make float arithmetic and `round_to_int32` round down."""
    before = float_mode(code)
    set_float_mode(before & ~0x6000 | 0x2000)
    yield
    set_float_mode(before)


@contextlib.contextmanager
def rounding_to_nearest(code: Code) -> Iterator[None]:
    """Round to nearest, whatever mode the caller set. The slow write is skipped if that is already the mode."""
    before, field = float_mode(code), 0xC00000 if code.target.is_arm else 0x6000
    differs = (before & field).apply("not_equal", 0)
    with code.when(differs):
        set_float_mode(before & ~field)
    yield
    with code.when(differs):
        set_float_mode(before)
