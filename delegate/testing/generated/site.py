"""The graph builder that recipes use."""

from __future__ import annotations

import math
from collections.abc import Sequence
from enum import IntEnum
from typing import TypeVar

import numpy as np

from ...errors import GraphError
from ...graph import Array, Graph, Op, Quantization, Shape, Tensor
from ..model import Kind

T = TypeVar("T")
_MOST_ELEMENTS, _MOST_PRODUCTS = 2_200_000, 40_000_000
SEEDS_PER_TWIST = 1000


class Twist(IntEnum):
    """A trait of real models that random attributes would hardly ever produce. `Twist.of` derives it from a seed."""

    NONE = 0
    NO_NEGATIVES = 1
    """Zero points are their type's smallest value, as after a ReLU. Negating -128 overflows an int8."""
    NO_POSITIVES = 2
    SCALES_APART = 3
    """Operands' scales differ up to 64-fold, and channels' scales by up to 2^17, which makes some biases huge."""
    COARSE_WEIGHTS = 4
    """The sum's scale is larger than the result's, so requantising shifts to the left."""
    LARGE_SUMS = 5
    """All products have the same sign, so their sum soon exceeds 24 bits."""
    WIDE = 6
    """Large windows, strides, dilations and paddings, and many operands."""
    ODD_OPERANDS = 7
    """The constant or the smaller operand comes first, or one tensor is both operands."""
    COMPANY = 8
    """The case runs hundreds of times, while a twin with other constants runs in another thread."""
    ROOMY = 9
    """Plain 3×3 windows, on an image that is large enough for Winograd's method."""
    RARE = 10
    """Any window, groups, weights that are inputs, a change of type, and ranges that are far too wide or narrow."""
    EMPTY = 11
    """A slice is empty."""
    BRANCHES = 12
    """A result has the quantisation of an earlier one, and a concatenation joins such results."""

    @classmethod
    def of(cls, seed: int) -> Twist:
        """The twist that a seed's thousands select."""
        return cls(seed // SEEDS_PER_TWIST % len(cls))


def need(condition: object) -> None:
    """Abandon the recipe's current attempt, by raising GraphError, unless `condition` holds."""
    if not condition:
        raise GraphError("the recipe does not suit these tensors")


class Site:
    """A graph under construction. Real values stay near ±4, so that quantised ones neither vanish nor saturate."""

    def __init__(self, dtype: str, shape: Shape, is_twin: bool = False) -> None:
        """A twin is the same graph with the elements of its constants reversed."""
        self.graph, self.dtype, self._shape, self._is_twin = Graph(), dtype, shape, is_twin
        self.kinds: dict[Tensor, Kind] = {}
        """The Kind from which each input's random values are drawn."""
        self.bad_values: dict[Tensor, Sequence[int]] = {}
        """For indices and divisors: values that may raise ExecutionError."""
        self.tensors: list[Tensor] = []
        """The first input and each result."""
        self.rng, self.back, self._width, self.uses_width = np.random.default_rng(0), 0, 1, False
        self._twist, self.uses_twist = Twist.NONE, False

    def begin(self, seed: int, width: int, back: int) -> None:
        """Prepare for the next recipe, whose operand lies `back` results before the latest."""
        self.rng, self._width, self.back = np.random.default_rng(seed % SEEDS_PER_TWIST), width, back
        self._twist = Twist.of(seed)

    @property
    def width(self) -> int:
        """A size that the op chooses itself, such as its output channels or its number of indices."""
        self.uses_width = True
        return self._width

    def pick(self, *choices: T) -> T:
        """A random one of the choices. Repeat a choice to make it likelier."""
        return choices[self.rng.integers(len(choices))]

    def has(self, twist: Twist) -> bool:
        """Whether this twist is active. Also records that the recipe makes use of it."""
        self.uses_twist |= self._twist is twist
        return self._twist is twist

    def pick_or_wide(self, usual: Sequence[T], wide: Sequence[T]) -> T:
        """Pick from `wide` under Twist.WIDE, and otherwise from `usual`."""
        return self.pick(*(wide if self.has(Twist.WIDE) else usual))

    def broadcasting_to(self, shape: Shape) -> Shape:
        """A random shape that broadcasts to `shape`."""
        return tuple(self.pick(1, extent) for extent in shape)

    def divisor(self, number: int) -> int:
        """A random divisor of `number`."""
        return self.pick(*(n for n in range(1, max(number, 1) + 1) if number % n == 0))

    def kind(self, dtype: str = "", positive: bool = False, spread: float = 1.0) -> Kind:
        """A Kind with a random range, `spread` times as wide as usual."""
        dtype = dtype or self.dtype
        low, high = self.rng.uniform(3, 5, 2) * spread * (25 if dtype in ("int32", "int64") else 1)
        if dtype in ("int8", "uint8"):
            low *= not (self.has(Twist.NO_NEGATIVES) or self.has(Twist.LARGE_SUMS))
            high *= positive or not self.has(Twist.NO_POSITIVES)
        kind = Kind.of(dtype, -low, high)
        if kind.quantization and self.has(Twist.RARE):
            factor, below = self.pick(1, 1, 2 ** self.rng.uniform(-6, 6)), self.pick(0, 2, self.rng.uniform(0.4, 1.6))
            kind = Kind.of(dtype, -low * factor * below, high * factor * (2 - below))
        # a power of two makes rounding ties common
        if kind.quantization and self.has(Twist.RARE) and self.pick(False, False, True):
            power_of_two = 2.0 ** round(math.log2(kind.quantization.scales[0]))
            kind = Kind.quantized(dtype, Quantization(power_of_two, kind.quantization.zero_points))
        if not positive:
            return kind
        least = kind.quantization.zero_points[0] + 4 if kind.quantization else 1 if "int" in dtype else 0.1
        return Kind(kind.dtype, kind.quantization, least, kind.high)

    def take(self, *ranks: int, positive: bool = False, dtype: str = "") -> Tensor:
        """The main operand. The first node gets a new input whose leading axes are merged to give one of `ranks`."""
        rank = self.pick(*(ranks or (4, 4, 4, 3, 2, 1)))
        if not self.tensors:
            merged = max(5 - rank, 0)
            shape = (math.prod(self._shape[:merged]), *self._shape[merged:])
            self.tensors.append(self.input(shape, self.kind(dtype, positive)))
        x = self.tensors[max(len(self.tensors) - 1 - self.back, 0)]
        need(x.rank in ranks if ranks else x.rank)
        return x

    def partner(self, x: Tensor, alike: bool = False) -> Tensor:
        """A second operand. It prefers the oldest result of the same shape, which makes that tensor long-lived."""
        older = [
            y for y in (*self.tensors[1:], self.tensors[0]) if y is not x and (y.shape, y.dtype) == (x.shape, x.dtype)
        ]
        if older := [y for y in older if not alike or y.quantization == x.quantization]:
            return self.pick(*older) if self.has(Twist.RARE) else older[0]
        is_apart = x.quantization and not alike and self.has(Twist.SCALES_APART)
        kind = like(x) if alike else self.kind(x.dtype.name, spread=self.pick(1 / 64, 1 / 8, 8) if is_apart else 1)
        shapes = (x.shape,) if alike else (x.shape, x.shape, x.shape, x.shape[-1:], (), (*x.shape[:-1], 1))
        return self.operand(self.broadcasting_to(x.shape) if self.has(Twist.RARE) else self.pick(*shapes), kind)

    def pair(self, x: Tensor, alike: bool = False) -> tuple[Tensor, Tensor]:
        """Both operands of a binary op. With `alike`, they have the same quantisation."""
        if self.has(Twist.RARE) and self.pick(False, True):
            return self.partner(x, alike), x
        if not self.has(Twist.ODD_OPERANDS):
            return x, self.partner(x, alike)
        kind = like(x) if alike else self.kind(x.dtype.name)
        if form := self.pick(None, (self.constant, x.shape), (self.input, x.shape[-1:])):
            return form[0](form[1], kind), x
        return x, x

    def input(self, shape: Shape, kind: Kind) -> Tensor:
        """Add an input whose values will be drawn from `kind`."""
        need(math.prod(shape) <= _MOST_ELEMENTS)
        tensor = self.graph.input(f"x{len(self.kinds)}", shape, kind.dtype, kind.quantization)
        self.kinds[tensor] = kind
        return tensor

    def constant(self, shape: Shape, kind: Kind) -> Tensor:
        """Add a constant with random values."""
        need(math.prod(shape) <= _MOST_ELEMENTS)
        return self._stored(kind.random(shape, self.rng), kind)

    def operand(self, shape: Shape, kind: Kind, bad_values: Sequence[int] = ()) -> Tensor:
        """Add an input or, one time in four, a constant."""
        if self.pick(False, False, False, True):
            return self.constant(shape, kind)
        tensor = self.input(shape, kind)
        if bad_values:
            self.bad_values[tensor] = bad_values
        return tensor

    def indices(self, shape: Shape, limit: int, dtypes: Sequence[str] = ("int32", "int32", "int64")) -> Tensor:
        """Add an operand of indices below `limit`."""
        dtype = np.dtype(self.pick(*dtypes))
        far = [2**31 - 1] if dtype == np.int32 else [2**32]  # 2^32 becomes 0 if it is truncated to 32 bits
        return self.operand(shape, Kind(dtype, None, 0, limit - 1), [limit, -1, *far])

    def weights(self, x: Tensor, shape: Shape, axis: int) -> list[Tensor]:
        """Add weights with their output channels along `axis`, and usually a bias."""
        need(all(shape) and x.shape[-1])
        channels, reach = shape[axis], 1.2 / math.sqrt(math.prod(shape) // shape[axis])
        need(x.size // x.shape[-1] * math.prod(shape) <= _MOST_PRODUCTS and math.prod(shape) <= _MOST_ELEMENTS)
        has_bias, per_channel = self.pick(True, True, True, False), self.pick(True, True, False)
        least, most = -127, 127
        if x.quantization and self.has(Twist.COARSE_WEIGHTS):
            least, most, reach = -1, 1, 2
        elif x.quantization and self.has(Twist.LARGE_SUMS):
            least, reach = 100, reach**2 / 2
        if x.dtype == "uint8":
            zero_point = int(self.rng.integers(100, 150))
            stored = max(zero_point + least, 0), min(zero_point + most, 255)
            stored = (0, 255) if self.has(Twist.RARE) else stored  # minus the zero point, these overflow an int8
            kind = Kind(x.dtype, Quantization(reach / most, zero_point), *stored)
        # with a float input, this makes the op dynamic-range
        elif x.quantization or self.pick(False, False, False, True):
            scales = self.rng.uniform(0.7, 1.3, channels if per_channel else 1) * reach / most
            if per_channel and self.has(Twist.SCALES_APART):
                scales /= 2.0 ** self.rng.choice([0, 0, 3, 8, 12, 17], channels)
            kind = Kind(np.dtype("int8"), Quantization(scales, 0, axis), least, most)
        else:
            kind = Kind.of("float32", -reach, reach)
        is_input = self.has(Twist.RARE) and kind.dtype == x.dtype and self.pick(False, False, True)
        weights, bias = (self.input if is_input else self.constant)(shape, kind), self.rng.uniform(-1, 1, channels)
        if not has_bias:
            return [weights]
        if not (x.quantization and kind.quantization):
            return [weights, self._stored(bias, Kind.of("float32"))]
        steps = x.scale * np.array(kind.quantization.scales)
        is_wide = x.dtype == "int16" and not (self.has(Twist.RARE) and self.pick(False, True))
        kind = Kind(np.dtype("int64" if is_wide else "int32"), Quantization(steps))
        return [weights, self._stored(bias * np.minimum(1 / steps, 2**30), kind)]

    def emit(self, op: Op, *inputs: Tensor, quantization: Quantization | None = None) -> None:
        """Add a node."""
        node = self.graph.add_node(op, *inputs, quantizations=[quantization], name=f"n{len(self.graph.nodes)}")
        may_be_empty = self.has(Twist.EMPTY) or not all(tensor.size for tensor in inputs)
        need(all((tensor.size or may_be_empty) and tensor.size <= _MOST_ELEMENTS for tensor in node.outputs))
        self.tensors.append(node.output)

    def emit_rescaled(self, op: Op, x: Tensor, *others: Tensor, spread: float = 1.0) -> None:
        """Add a node whose quantised result gets a new scale, for values up to `spread` times the usual magnitude."""
        self.emit(op, x, *others, quantization=x.quantization and self.quantization(x.dtype.name, spread))

    def quantization(self, dtype: str, spread: float = 1.0) -> Quantization | None:
        """A random quantisation for a result. Under some twists, it repeats an earlier one."""
        earlier = [x.quantization for x in self.tensors if x.dtype == dtype]
        if earlier and (self.has(Twist.BRANCHES) or (self.has(Twist.RARE) and self.pick(False, False, True))):
            return self.pick(*earlier)
        return self.kind(dtype, spread=spread).quantization

    def _stored(self, values: Array, kind: Kind) -> Tensor:
        ordered = np.flip(values) if self._is_twin else values
        return self.graph.constant(np.array(ordered, kind.dtype, order="C"), kind.dtype, kind.quantization)


def like(x: Tensor) -> Kind:
    """The Kind with this tensor's element type and quantisation."""
    return Kind.quantized(x.dtype, x.quantization) if x.quantization else Kind.of(x.dtype)
