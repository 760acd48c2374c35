"""Requantisation in one fused multiply-add, for layers where that is proved exact.

The float32 numbers from 2²³ to 2²⁴ are the integers, one for each bit pattern. So a sum x that starts from the bits of
such a number is the float x + D, with no conversion. A multiply-add (x + D) a + C that ends in the same range is
rounded to an integer, which is then in its low bits.

The slope a has only 24 bits, where TFLite's multiplier has 31, and C must be an integer. But a result has at most 256
values, so the line need only cross each of them at the same x as the reference does. For all but small scales some
slope leaves a gap of intercepts that do so, and Euclid's algorithm finds a D that puts the fraction of D a in the gap.

TFLite rounds twice, first to h = round(x m) and then h / 2^s with halves away from zero. For results that cannot be
negative, both together are one line. Otherwise the line gives h, and a second multiply-add does the division.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from delegate.graph import Array

from ..codegen.instructions import in_order
from ..codegen.vector import FLOAT32, INT32, Value
from ..target import Target
from .scaling import Scaling

LEAST_LIKELY_SHIFT = -9  # a layer whose scales are all smaller seldom has such lines, so a search would be wasted
_LEAST = 2**23
_MIDDLE = 3 * 2**22  # of those integers
_MIDDLE_BITS = int(np.float32(_MIDDLE).view(np.int32))
_LARGEST = 2**22 - 16  # of a sum or a result, which leaves room for a few more
_MARGIN = 2.0**-36  # keeps the line from the ends of its gap, where rounding would be a tie
_SIDE_BY_SIDE = 4  # multiply-adds, so that an in-order core need not wait for one
_NEARBY_SLOPES = (0,), (1, -1, 2, -2)  # in units of the last place. Nearly all channels need only the first.
_CHANNELS_AT_ONCE = 48  # so that the search stays in the cache


class _Lines(NamedTuple):
    """floor(x slope + intercept) for each channel, and for x from `least` to `most`. It is then divided by `unit`."""

    slope: Array
    intercept: Array
    unit: Array
    least: Array
    most: Array

    def of(self, channels: Array) -> _Lines:
        return _Lines(*(values[channels] for values in self))


@dataclass(frozen=True)
class OffsetScaling(Scaling):
    start: Array
    """int32, to be added to each sum."""
    terms: Sequence[Array]
    """float32: the factor and the addend of each multiply-add."""

    @classmethod
    def of(cls, plain: Scaling, results: range, extremes: Array, zero_point: int) -> OffsetScaling | None:
        """None if no line is exact. It adds `zero_point`, and is exact up to the ends of `results`, which clamp it."""
        multiplier, shift, least, most = np.broadcast_arrays(plain.multiplier, plain.shift, *extremes)
        shape, ends = least.shape, np.stack([least.ravel() - 1, most.ravel() + 1])
        factor, right = np.ldexp(multiplier.ravel() * 1.0, shift.ravel() - 31), np.maximum(-shift.ravel(), 0)
        if not (ends[1] - ends[0] < _LEAST).all() or not (abs(ends) * factor < _LARGEST).all():
            return None
        steps, unit = np.array(results[1:], np.float64)[:, None], np.ldexp(1.0, right)
        nudge = np.where(right > 0, 0.5 / unit, 0)
        # A dead channel has a tiny factor, and perhaps a huge bias. Its line is level.
        first, last = np.clip(np.floor(ends * factor + 0.5 + np.sign(ends) * nudge), results[0], results[-1])
        is_level = first == last
        if (abs(ends[:, ~is_level]) > _LARGEST).any():
            return None
        factor, unit = np.where(is_level, 0, factor), np.where(is_level, 1, unit)
        if plain.signed:  # the line gives h, where each result spans a unit
            line = _fitted(_Lines(factor * unit, np.where(is_level, first, 0) + 0.5, unit, *ends), steps)
        else:
            line = _fitted(_Lines(factor, np.where(is_level, first, nudge) + 0.5, np.ones_like(unit), *ends), steps)
        if line is None:
            return None
        slope, offset, addend = line
        terms = _with_division(slope, addend, unit, zero_point) if plain.signed else [slope, addend + zero_point]
        if any((term.astype(np.float32) != term).any() for term in terms):
            return None
        start = (offset.astype(np.int64) + (_MIDDLE_BITS - _MIDDLE)).astype(np.int32).reshape(shape)
        terms = [term.astype(FLOAT32).reshape(shape) for term in terms]
        return cls(plain.multiplier, plain.shift, plain.signed, start, terms)

    def tables(self, target: Target, blocked: Callable[[Array], Array]) -> list[Array]:
        return [blocked(term.view(np.int32)) for term in self.terms]

    def apply(self, sums: Value, tables: Sequence[Value]) -> Value:
        return self.apply_to_all([sums], tables)[0]

    def apply_to_all(self, sums: Sequence[Value], tables: Sequence[Value]) -> list[Value]:
        values = [x.bitcast(FLOAT32) for x in sums]
        for factor, addend in zip(tables[::2], tables[1::2], strict=True):
            for first in range(0, len(values), _SIDE_BY_SIDE):
                some = slice(first, first + _SIDE_BY_SIDE)
                operands = [(x, factor.bitcast(FLOAT32), addend.again().bitcast(FLOAT32)) for x in values[some]]
                values[some] = [x.intrinsic("fma", *others) for x, *others in operands]
                if len(values) > 1 and self.signed and factor.code.target.is_arm:
                    values[some] = map(in_order, values[some])  # or LLVM would load all addends first, and spill them
        return [x.bitcast(INT32) - _MIDDLE_BITS for x in values]


def _with_division(slope: Array, addend: Array, unit: Array, zero_point: int) -> list[Array]:
    """The terms of both multiply-adds. The second factor is a little over 1 / unit, which takes halves away from zero.

    That excess also adds a whole number to the middle of the integers, which the first addend makes up for.
    """
    excess, extra = np.where(unit > 4, 2.0**-22, 2.0**-20), np.where(unit > 4, 3, 12)
    return [slope, addend - extra % unit, (1 + excess) / unit, _MIDDLE + zero_point - (_MIDDLE + extra) // unit]


def _fitted(lines: _Lines, steps: Array) -> Array | None:
    """a, D and C for each channel, or None if one has none. `steps` is a column of the results that matter.

    round((x + D) a + C) - _MIDDLE can then take the place of the channel's line.
    """
    found, left = np.zeros((3, len(lines.slope))), np.arange(len(lines.slope))
    for distances in _NEARBY_SLOPES:
        own = lines.of(channels := np.repeat(left, len(distances)))
        bits = own.slope.astype(np.float32).view(np.int32) + np.tile(np.array(distances, np.int32), len(left))
        nearby = np.maximum(bits, 0).view(np.float32).astype(np.float64)
        (low, high), centre = _gap(own, nearby, steps), _MIDDLE - (own.least + own.most) // 2
        offset = centre + _multiple_within(nearby, low - 0.5 - centre * nearby % 1, high - low)
        carried, fraction = np.divmod(offset * nearby, 1)  # exact, whereas a sum with the product would lose the margin
        whole = np.ceil(low - 0.5 - fraction)
        fits = (whole + 0.5 + fraction <= high) & (own.least + offset >= _LEAST) & (own.most + offset < 2 * _LEAST)
        found[:, channels[fits]] = np.stack([nearby, offset, whole - carried + _MIDDLE])[:, fits]
        if not len(left := left[~fits.reshape(len(left), -1).any(1)]):
            return found
    return None


def _gap(lines: _Lines, nearby: Array, steps: Array) -> tuple[Array, Array]:
    """The least and the greatest intercept with which the `nearby` slope reaches each step at the same x."""
    first, last = (np.floor(x * lines.slope + lines.intercept) for x in (lines.least, lines.most))
    lowest, highest = _levels(steps[[0, -1]], lines.unit)
    # Where the sums end between two steps, the line must not reach the next one before that.
    low = np.where((first >= lowest) | (first == last), first - lines.least * nearby, -np.inf)
    high = np.where((last < highest) | (first == last), last + 1 - lines.most * nearby, np.inf)
    rising = np.flatnonzero(first < last)
    for start in range(0, len(rising), _CHANNELS_AT_ONCE):
        own = lines.of(some := rising[start : start + _CHANNELS_AT_ONCE])
        levels = _levels(steps, own.unit) if own.unit.max() > 1 else steps
        levels = np.minimum(np.maximum(levels, first[some] + 1), last[some])
        needed = levels - np.ceil((levels - own.intercept) / own.slope) * nearby[some]
        low[some] = np.maximum(low[some], needed.max(0))
        high[some] = np.minimum(high[some], needed.min(0) + nearby[some])
    return low + _MARGIN, high - _MARGIN


def _levels(steps: Array, unit: Array) -> Array:
    """The least h for which h / unit rounds to each step, with halves away from zero."""
    return np.asarray(np.ceil((steps - 0.5) * unit + (steps <= 0) / 4))


def _multiple_within(step: Array, start: Array, width: Array) -> Array:
    """A small integer n for which n step, less some integer, is at most `width` above `start`, if there is one.

    The remainders of Euclid's algorithm on 1 and the step are ever smaller multiples of the step, modulo 1.
    """
    count, distance = np.zeros_like(step), (start + width) % 1
    width = np.where(width > 0, width, 1)
    larger, smaller = np.stack([np.ones_like(step), count]), np.stack([step % 1, np.ones_like(step)])
    while np.count_nonzero(is_open := (distance > width) & (smaller[0] > 0)):
        size = np.where(is_open, smaller[0], np.inf)
        taken = np.minimum(np.floor(distance / size), np.ceil((distance - width) / size))
        count, distance = count + taken * smaller[1], distance - taken * smaller[0]
        larger, smaller = smaller, larger - np.floor(larger[0] / size) * smaller
    return count
