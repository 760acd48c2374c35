"""Prints expressions as OpenCL functions of a position, which a template calls to read operands and store results."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from delegate.lowering import Accumulator, Call, Constant, Expr, Load, Require, View, coalesce, loads, walk

from .functions import lane, literal, simplify, spell, suffix, type_name
from .source import Source, as_int

Indices = Mapping[str, int]
"""A function's int parameters. Each is a flat, row-major index over the given number of consecutive axes."""


def define_value(source: Source, name: str, value: Expr, indices: Indices, lanes: int = 1, along: str = "") -> None:
    """Define `name(indices...)`: the value at `lanes` successive positions along one index, by default the last.

    The index `along` must be a multiple of `lanes`, and `lanes` must divide its `run_length`. If the value has an
    accumulator, that is the first argument.
    """
    body = _Body(source, [load.view for load in loads(value)], indices, lanes, along)
    body.lines.append(f"return {body.widen(body.evaluate(value), value)};")
    source.function(name, type_name(value.dtype, lanes), _parameters(value, indices, lanes), body.lines)


def define_store(
    source: Source, output: View, value: Expr, indices: Indices, lanes: int = 1, offset: Expr | None = None
) -> None:
    """`STORE(indices...)` stores the value; if that has an accumulator, it is `STORE(accumulator, indices...)`."""
    roots = [value] if offset is None else [value, offset]
    body = _Body(source, [output, *(load.view for load in loads(*roots))], indices, lanes, "")
    body.store(output, body.widen(body.evaluate(value), value), None if offset is None else body.evaluate(offset))
    source.function("STORE", "void", _parameters(value, indices, lanes), body.lines)


def _parameters(value: Expr, indices: Indices, lanes: int) -> dict[str, str]:
    accumulator = next((expr for expr in walk(value) if isinstance(expr, Accumulator)), None)
    parameters = {} if accumulator is None else {"accumulator": type_name(accumulator.dtype, lanes)}
    return parameters | dict.fromkeys(indices, "int")


def define_address(source: Source, name: str, view: View, indices: Indices) -> None:
    """`name(indices...)` points to that element of the view."""
    body = _Body(source, [view], indices, 1, "")
    body.lines.append(f"return {source.pointer(view)} + {body.places[view].position};")
    source.function(name, f"global const {source.element(view)} *", dict.fromkeys(indices, "int"), body.lines)


def read(source: Source, view: View, pointer: str, lanes: int, aligned: bool) -> str:
    """Code that reads `lanes` elements at a pointer. Some compilers use one vector load only if it is `aligned`."""
    if source.is_half(view):
        return f"vload{'a' * (aligned and lanes > 1)}_half{suffix(lanes)}(0, {pointer})"
    if lanes == 1:
        return f"*({pointer})"
    return f"*(global const {type_name(view.dtype, lanes)} *)({pointer})" if aligned else f"vload{lanes}(0, {pointer})"


def _write(source: Source, view: View, pointer: str, value: str, lanes: int, aligned: bool) -> str:
    if source.is_half(view):
        return f"vstore{'a' * (aligned and lanes > 1)}_half{suffix(lanes)}({value}, 0, {pointer});"
    if lanes == 1 or aligned:
        return f"*(global {type_name(view.dtype, lanes)} *)({pointer}) = {value};"
    return f"vstore{lanes}({value}, 0, {pointer});"


def is_aligned(view: View, lanes: int) -> bool:
    """Whether a vector along the last axis that starts at a multiple of `lanes` is aligned in memory."""
    strides = (stride for extent, stride in zip(view.shape[:-1], view.strides, strict=False) if extent > 1)
    return math.gcd(view.offset, *strides) % lanes == 0


def merge_axes(views: Sequence[View], start: int = 0, stop: int | None = None) -> list[View]:
    """The views restricted to the axes from `start` to `stop`, with those axes merged where possible."""
    return coalesce([view.restride(view.shape[start:stop], view.strides[start:stop]) for view in views])


def run_length(views: Sequence[View]) -> int:
    """The number of consecutive positions over which every view has a constant stride."""
    return math.prod(coalesce(views)[0].shape[-1:])


class _Place(NamedTuple):
    position: str
    """The first lane's offset, in elements from the start of the view."""
    lane_stride: int
    aligned: bool


class _Value(NamedTuple):
    """The code for a value. A value that is the same in all lanes stays a scalar."""

    text: str
    is_vector: bool = False


class _Body:
    def __init__(self, source: Source, views: Sequence[View], indices: Indices, lanes: int, along: str) -> None:
        self._source, self._lanes = source, lanes
        self._loaded: dict[View, _Value] = {}
        self._passed_as_arguments: set[Expr] = set()
        self.lines: list[str] = []
        self.places = self._locate(list(dict.fromkeys(views)), indices, along or list(indices)[-1]) if views else {}

    def evaluate(self, root: Expr) -> _Value:
        if not self._source.few_arguments:
            sums = (x for x in walk(root) if isinstance(x, Call) and x.function in ("add", "subtract", "rescale"))
            self._passed_as_arguments.update(arg for expr in sums for arg in expr.args)
        root = simplify(root)
        values: dict[Expr, _Value] = {}
        for expr in walk(root):
            values[expr] = self._node(expr, [values[arg] for arg in expr.args])
        return values[root]

    def widen(self, value: _Value, expr: Expr) -> str:
        if value.is_vector or self._lanes == 1:
            return value.text
        return f"(({type_name(expr.dtype, self._lanes)})({value.text}))"

    def store(self, view: View, value: str, offset: _Value | None) -> None:
        place, pointer = self.places[view], self._source.pointer(view, writable=True)
        if self._is_contiguous(place, offset):
            address = self._addresses(pointer, place, offset, 1)[0]
            self.lines.append(_write(self._source, view, address, value, self._lanes, place.aligned and not offset))
            return
        for index, address in enumerate(self._addresses(pointer, place, offset, self._lanes)):
            self.lines.append(_write(self._source, view, address, lane(value, index), 1, False))

    def _locate(self, views: Sequence[View], indices: Indices, along: str) -> dict[View, _Place]:
        terms: list[list[str]] = [[] for _ in views]
        lane_strides, alignments = [0] * len(views), [view.offset for view in views]
        start = 0
        for index, count in indices.items():
            merged = merge_axes(views, start, start + count)
            start += count
            coordinates = self._coordinates(index, merged[0].shape)
            for position, view in enumerate(merged):
                for coordinate, stride in zip(coordinates, view.strides, strict=True):
                    if stride:
                        terms[position].append(
                            coordinate + ("" if stride == 1 else f" * {self._source.number(stride)}")
                        )
                strides = list(view.strides)
                if index == along and self._lanes > 1:
                    lane_strides[position] = strides.pop()
                alignments[position] = math.gcd(alignments[position], *strides)
        return {
            view: _Place(f"({' + '.join(own) or 0})", stride, alignment % self._lanes == 0)
            for view, own, stride, alignment in zip(views, terms, lane_strides, alignments, strict=True)
        }

    def _coordinates(self, index: str, shape: Sequence[int]) -> list[str]:
        """Split a flat index into coordinates. It uses unsigned division, which is cheaper."""
        coordinates: list[str] = []
        for extent in map(self._source.number, reversed(shape[1:])):
            coordinates.append(self._assign("int", f"(uint){index} % {extent}"))
            index = self._assign("int", f"(uint){index} / {extent}")
        return [index, *reversed(coordinates)][: len(shape)]

    def _assign(self, kind: str, text: str) -> str:
        name = f"value{len(self.lines)}"
        self.lines.append(f"const {kind} {name} = {text};")
        return name

    def _variable(self, expr: Expr, text: str, is_vector: bool) -> _Value:
        return _Value(self._assign(type_name(expr.dtype, self._lanes if is_vector else 1), text), is_vector)

    def _node(self, expr: Expr, args: Sequence[_Value]) -> _Value:
        match expr:
            case Constant() if expr.dtype.itemsize == 4 and (
                expr in self._passed_as_arguments or not self._source.specialised
            ):
                # Pass it as an argument, so that primitives that differ only in a zero point or a bound share a kernel.
                return _Value(f"as_{type_name(expr.dtype)}({self._source.argument(as_int(expr.value))})")
            case Constant():
                return _Value(literal(expr))
            case Accumulator():
                return _Value("accumulator", self._lanes > 1)
            case Load() if args:
                return self._load(expr, args[0])
            case Load(view=view):
                if view not in self._loaded:
                    self._loaded[view] = self._load(expr, None)
                return self._loaded[view]
            case Require():
                condition = args[0].text
                fails = f"any({condition} == (uchar)0)" if args[0].is_vector else f"!{condition}"
                self.lines.append(f"if ({fails}) {self._source.failure(expr.message)}")
                return args[1]
        assert isinstance(expr, Call)
        is_vector = any(arg.is_vector for arg in args)
        texts = [self.widen(*pair) if is_vector else pair[0].text for pair in zip(args, expr.args, strict=True)]
        return self._variable(expr, spell(expr, texts, self._lanes if is_vector else 1, self._source.target), is_vector)

    def _load(self, load: Load, offset: _Value | None) -> _Value:
        source, view = self._source, load.view
        place, pointer = self.places[view], source.pointer(view)
        is_vector = bool(place.lane_stride or (offset and offset.is_vector))
        if not is_vector or self._is_contiguous(place, offset):
            address = self._addresses(pointer, place, offset, 1)[0]
            text = read(source, view, address, self._lanes if is_vector else 1, place.aligned and not offset)
        else:
            each = (read(source, view, at, 1, False) for at in self._addresses(pointer, place, offset, self._lanes))
            text = f"({type_name(view.dtype, self._lanes)})({', '.join(each)})"
        return self._variable(load, text, is_vector)

    def _is_contiguous(self, place: _Place, offset: _Value | None) -> bool:
        return self._lanes == 1 or (place.lane_stride == 1 and not (offset and offset.is_vector))

    def _addresses(self, pointer: str, place: _Place, offset: _Value | None, count: int) -> list[str]:
        """The addresses of the first `count` lanes."""
        stride = self._source.number(place.lane_stride) if count > 1 and place.lane_stride else ""
        addresses = []
        for index in range(count):
            terms = [place.position] + [f"{index} * {stride}"] * bool(stride)
            if offset:
                terms.append(lane(offset.text, index) if offset.is_vector else offset.text)
            addresses.append(f"{pointer} + ({' + '.join(terms)})")
        return addresses
