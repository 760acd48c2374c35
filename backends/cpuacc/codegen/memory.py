"""Loads and stores of partial and strided vectors. None of them touches a byte that is not asked for."""

from __future__ import annotations

from delegate.sizes import is_open

from .vector import BOOL, FLOAT32, INT32, Index, Pointer, Value, join, minimum, power_of_two, select, type_suffix

LINE_BYTES, _PAGE_BYTES, _STREAM_PAGES = 64, 4096, 8
_PAGES_AHEAD = 6
STREAM_WINDOW_BYTES = _STREAM_PAGES * _PAGE_BYTES
MAX_SHUFFLED_STRIDE = 4  # up to this stride, a contiguous load and a shuffle beat a gather


def first_lanes(like: Pointer | Value, count: int, lanes: int) -> Value:
    """The mask of the first `count` lanes."""
    return like.code.vector([lane < count for lane in range(lanes)], BOOL)


def load(pointer: Pointer, count: int, lanes: int) -> Value:
    """Load `count` consecutive elements, with zeros in the remaining lanes."""
    code = pointer.code
    if count == power_of_two(count) or count % code.target.lanes == 0 or not code.target.has_masks:
        return pointer.load(count).padded(lanes)
    whole = power_of_two(count)
    return load_where(pointer, first_lanes(pointer, count, whole), whole, 0).padded(lanes)


def load_where(pointer: Pointer, mask: Value | None, lanes: int, otherwise: float) -> Value:
    if mask is None:
        return pointer.load(lanes)
    name, others = (
        f"llvm.masked.load.{type_suffix(pointer.dtype, lanes)}.p0",
        pointer.code.constant(otherwise, pointer.dtype, lanes),
    )
    return pointer.code.call(name, pointer.dtype, lanes, pointer, "i32 1", mask, others)


def store(pointer: Pointer, value: Value, count: int) -> None:
    """Store the first `count` lanes to consecutive elements."""
    code = pointer.code
    if count == power_of_two(count) or count % code.target.lanes == 0 or not code.target.has_masks:
        pointer.store(value.part(0, count))
    else:
        _masked_store(pointer, value.padded(power_of_two(count)), first_lanes(pointer, count, power_of_two(count)))


def is_near(stride: int) -> bool:
    return not is_open(stride) and abs(stride) <= MAX_SHUFFLED_STRIDE


def load_strided(pointer: Pointer, stride: int, count: int, lanes: int) -> Value:
    if stride == 1 or count == 1:
        return load(pointer, count, lanes)
    if is_near(stride):
        span, lowest = (count - 1) * abs(stride) + 1, min((count - 1) * stride, 0)
        picks = [min(lane, count - 1) * stride - lowest for lane in range(lanes)]
        return load(pointer.moved(lowest), span, power_of_two(span)).shuffle(picks)
    return gather(pointer, lane_offsets(pointer, stride, count, lanes))


def store_strided(pointer: Pointer, stride: int, value: Value, count: int) -> None:
    code = pointer.code
    if stride == 1 or count == 1:
        store(pointer, value, count)
    elif is_near(stride) and stride > 1 and code.target.has_masks:
        lanes = range(power_of_two((count - 1) * stride + 1))
        mask = code.vector([lane % stride == 0 and lane < count * stride for lane in lanes], BOOL)
        _masked_store(pointer, value.shuffle([min(lane // stride, count - 1) for lane in lanes]), mask)
    else:
        step: Index = code.parameter(stride)
        for lane in range(count):
            pointer.store(value.part(lane, 1))
            pointer = pointer.moved(step)


def lane_offsets(pointer: Pointer, stride: int, count: int, lanes: int) -> Value:
    """lane * stride, as int32. The lanes past `count` repeat the last."""
    code = pointer.code
    return code.vector([min(lane, count - 1) for lane in range(lanes)], INT32) * code.parameter(stride).cast(INT32)


def gather(pointer: Pointer, offsets: Value) -> Value:
    code, lanes = pointer.code, offsets.lanes
    addresses = code.assign(f"getelementptr i{8 * pointer.dtype.itemsize}, {pointer}, {offsets}")
    name = f"llvm.masked.gather.{type_suffix(pointer.dtype, lanes)}.v{lanes}p0"
    operands = (f"<{lanes} x ptr> {addresses}", "i32 1", code.constant(1, BOOL, lanes))
    return code.call(name, pointer.dtype, lanes, *operands, code.constant(0, pointer.dtype, lanes))


def gather_nearby(pointer: Pointer, offsets: Value) -> Value:
    """A gather of 32-bit elements with AVX-512, whose offsets are likely to rise slowly, as those of a resize do.

    If they do, loading the whole range and permuting its lanes is several times faster.
    """
    code, width = pointer.code, pointer.code.target.lanes
    if offsets.lanes > width:
        return join([gather_nearby(pointer, part) for part in offsets.parts(width)])
    first, result = offsets.part(0, 1), code.local(pointer.dtype, offsets.lanes)
    picks = (offsets - first).bitcast("u4")
    last = minimum(picks.part(picks.lanes - 1, 1), 4 * width - 1)
    is_far = (picks > last).anywhere()
    with code.when(is_far):
        result.store(gather(pointer, offsets))
    with code.when(~is_far):
        start, picks = pointer.moved(first.index()).cast(FLOAT32), picks.padded(width)
        run = load_where(start, ~(last < code.vector(range(4 * width), "u4")), 4 * width, 0).parts(width)
        low, high = (picked(run[half], picks, run[half + 1]) for half in (0, 2))
        result.store(select(picks < 2 * width, low, high).part(0, offsets.lanes).bitcast(pointer.dtype))
    return result.load(offsets.lanes)


def picked(first: Value, index: Value, *second: Value) -> Value:
    """Permute one or two AVX-512 registers of floats, by the lowest bits of each index."""
    name = "llvm.x86.avx512." + ("vpermi2var.ps.512" if second else "permvar.sf.512")
    return first.code.call(name, FLOAT32, first.lanes, first, index, *second)


def prefetch(pointer: Pointer, for_writing: bool = False, first_cache: bool = False) -> None:
    """Prefetch a cache line into L2, or into L1. An invalid address is harmless."""
    pointer.code.perform("llvm.prefetch.p0", pointer, f"i32 {for_writing:d}", f"i32 {2 + first_cache}", "i32 1")


def prefetch_run(first: Pointer, count: int, first_cache: bool = False) -> None:
    for start in range(0, count, LINE_BYTES // first.dtype.itemsize):
        prefetch(first.moved(start), first_cache=first_cache)


def prefetch_page(pointer: Pointer) -> None:
    """Prefetch a page's first line, so that the slow page-table walk happens early."""
    prefetch((pointer.address() & -_PAGE_BYTES).pointing_to(pointer.dtype))


def start_stream(first: Pointer) -> None:
    """Before reading a stream, prefetch its first pages, which `prefetch_stream` does not cover."""
    for page in range(_PAGES_AHEAD if first.code.target.is_recent_zen else 0):
        prefetch(first.cast("u1").moved(page * _PAGE_BYTES))


def prefetch_stream(position: Pointer, end: Pointer) -> None:
    """Prefetch ahead of a sequential reader, which calls this once for each cache line up to `end`.

    A Zen 3 core gets 1.5 times the bandwidth if it interleaves several pages, so the next window's lines are prefetched
    across its pages. That nearly halves the speed of a Zen 5, which therefore prefetches in order. So does Arm, whose
    narrow cores would spend a third of their instructions on these addresses.
    """
    if position.code.target.is_arm:
        prefetch(position.cast("u1").moved(_PAGE_BYTES))
        return
    if position.code.target.is_recent_zen:
        prefetch(position.cast("u1").moved(2 * _PAGE_BYTES), first_cache=True)
        if position.shift % (_PAGE_BYTES // 2) < LINE_BYTES:  # once in each iteration of an unrolled loop
            prefetch_page(position.cast("u1").moved(_PAGES_AHEAD * _PAGE_BYTES))
        return
    address = position.address() + STREAM_WINDOW_BYTES
    page = (address & (_STREAM_PAGES - 1) * LINE_BYTES) * (_PAGE_BYTES // LINE_BYTES)
    line = (address & STREAM_WINDOW_BYTES - 1) >> _STREAM_PAGES.bit_length() - 1
    wanted = minimum((address & -STREAM_WINDOW_BYTES) + page + line, end.address())
    prefetch(wanted.pointing_to(position.dtype))


def _masked_store(pointer: Pointer, value: Value, mask: Value) -> None:
    pointer.code.perform(f"llvm.masked.store.{type_suffix(value.dtype, value.lanes)}.p0", value, pointer, "i32 1", mask)
