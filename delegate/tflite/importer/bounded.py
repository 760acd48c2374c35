"""Keeps tensors whose number of rows depends on the data in one partition, which then compiles only once.

Such a *bounded* tensor has the most rows that it can have, and a scalar `length` says how many of them count. The
others hold anything. A node that works row by row takes all of them and passes the length on. Any other node waits
for a later partition, which gets the tensor in its real shape.

A verdict must hold for every shape that a run can bring, so the rules rest on ranks and on the model's constants.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from ctypes import c_int

import numpy as np

from ...graph import Tensor, ops
from ..host.subgraph import HostNode
from .source import Source

MOST_ELEMENTS = 2**20
"""Of a bounded result. Past this, the work on rows that do not count costs more than a later partition would."""


def carry_lengths(node: Source) -> bool:
    """Ready a node that has bounded inputs for its translation. False, with nothing changed, if it cannot take them."""
    rule = None if node.host.custom else _RULES.get(node.host.op)
    return rule is not None and rule(node)


def last_bounded(nodes: Iterable[HostNode], lengths: Mapping[int, Tensor], outputs: Iterable[int]) -> list[int]:
    """The bounded tensors at which a length is no longer passed on. A backend works back from these to skip rows."""
    ends = [index for index in outputs if index in lengths]
    for node in nodes:
        passed_on = set(map(lengths.get, node.outputs))
        ends += (index for index in node.inputs if index in lengths and lengths[index] not in passed_on)
    return ends


def _pass_on(node: Source, length: Tensor | None) -> bool:
    if length is not None:
        for position in range(len(node.host.outputs)):
            node.trim(position, length)
    return length is not None


def _shared_length(node: Source, positions: Sequence[int]) -> Tensor | None:
    lengths = {node.length(position) for position in positions}
    return lengths.pop() if len(lengths) == 1 else None


def _constant(node: Source, position: int) -> list[int] | None:
    data = node.input(position).data if node.is_model_constant(position) else None
    return data.ravel().tolist() if data is not None and data.dtype.kind in "iu" else None


def _options(node: Source, count: int) -> list[int]:
    """The first integers of the node's options."""
    return list((c_int * count).from_address(address)) if (address := node.host.options_address) else [0] * count


def _spares_rows(axes: Sequence[int] | None, rank: int) -> bool:
    return axes is not None and all(axis not in (0, -rank) for axis in axes)


def _elementwise(node: Source) -> bool:
    inputs = node.inputs()
    rank = max(x.rank for x in inputs)
    bounded = [position for position in range(len(inputs)) if node.length(position)]

    def fits(position: int, x: Tensor) -> bool:
        if position in bounded:
            return x.rank == rank
        return x.rank < rank or (node.is_model_constant(position) and x.shape[0] == 1)

    return all(fits(*pair) for pair in enumerate(inputs)) and _pass_on(node, _shared_length(node, bounded))


def _partial_function(node: Source) -> bool:
    """Some integers in its last input are an error, and a row that does not count may hold them."""
    is_safe = node.input(0).dtype.kind == "f" or node.is_model_constant(len(node.host.inputs) - 1)
    return is_safe and _elementwise(node)


def _along(axes: Callable[[Source], Sequence[int] | None], data: int = 0, new_axes: int = 0) -> _Rule:
    """For an op that has one input of data, and works along some of its axes. Its other inputs must be constant."""

    def rule(node: Source) -> bool:
        others = (position for position in range(len(node.host.inputs)) if position != data)
        is_fixed = all(map(node.is_model_constant, others))
        rank = node.input(data).rank + new_axes
        return is_fixed and _spares_rows(axes(node), rank) and _pass_on(node, node.length(data))

    return rule


def _join(node: Source) -> bool:
    is_stack = node.host.op == "PACK"
    axis, positions = _options(node, 1 + is_stack)[-1], range(len(node.host.inputs))
    return _spares_rows([axis], node.input(0).rank + is_stack) and _pass_on(node, _shared_length(node, positions))


def _cut_axes(node: Source) -> list[int] | None:
    """Only whether the first axis is among them matters."""
    begin, bound = _constant(node, 1), _constant(node, 2)
    if not begin or not bound:
        return None
    if node.host.op == "SLICE":
        return [] if (begin[0], bound[0]) == (0, -1) else [0]
    from_start, to_end, *reshapes = (mask & 1 for mask in _options(node, 5))
    is_whole = (from_start or not begin[0]) and to_end and (_constant(node, 3) or [0])[0] == 1
    return [] if is_whole and not any(reshapes) else [0]


def _squeezed_axes(node: Source) -> list[int] | None:
    """With none named, the first axis would go whenever there is one row."""
    *axes, count = _options(node, 9)
    return axes[:count] or None


def _reshape(node: Source) -> bool:
    shape, length = _constant(node, 1) if node.has_input(1) else None, node.length(0)
    if not length or not shape or shape[0] != -1 or node.input(1).rank != 1 or node.input(1).dtype != np.int32:
        return False
    old, new = math.prod(node.input(0).shape[1:]), math.prod(shape[1:])
    if new <= 0 or old % new:
        return False
    return _pass_on(node, length if old == new else node.step(ops.Mul(), length, node.constant(old // new, np.int32)))


def _gather(node: Source) -> bool:
    table, indices, table_length, length = node.input(0), node.input(1), node.length(0), node.length(1)
    axis, batch_dims = _options(node, 2)
    if batch_dims or not table.rank or indices.dtype not in (np.int32, np.int64):
        return False
    if _spares_rows([axis], table.rank):
        return not length and _pass_on(node, table_length)
    if not table.shape[0] and indices.size:
        table_length = node.constant(0, np.int32)
        node.replace_input(0, _with_elements(node, table, 1))
    if table_length:  # an index past the length is made one that the gather itself reports
        is_inside = node.step(ops.Less(), indices, node.step(ops.Cast(indices.dtype.name), table_length))
        indices = node.step(ops.Select(), is_inside, indices, node.constant(-1, indices.dtype))
    node.replace_input(1, _filled(node, indices, length, 0))
    _pass_on(node, length)
    return True


def _gather_nd(node: Source) -> bool:
    table, indices, length = node.input(0), node.input(1), node.length(1)
    if node.length(0) or indices.rank < 2 or indices.dtype.kind != "i":
        return False
    if not all(table.shape[: indices.shape[-1]]):
        node.replace_input(0, _with_elements(node, table, indices.shape[-1]))
        indices = node.constant(np.full(indices.shape, -1), indices.dtype)
    node.replace_input(1, _filled(node, indices, length, 0))
    return _pass_on(node, length)


def _suppression(node: Source) -> bool:
    length = _shared_length(node, (0, 1))
    if not length or not all(node.is_model_constant(2) and not node.length(i) for i in range(2, len(node.host.inputs))):
        return False
    node.replace_input(1, _filled(node, node.input(1), length, -np.inf))  # no threshold lets that through
    return True


def _filled(node: Source, x: Tensor, length: Tensor | None, value: float) -> Tensor:
    """With `value` in the rows that do not count."""
    if length is None:
        return x
    rows = node.constant(np.arange(x.shape[0]).reshape(-1, *[1] * (x.rank - 1)), np.int32)
    return node.step(ops.Select(), node.step(ops.Less(), rows, length), x, node.constant(value, x.dtype))


def _with_elements(node: Source, table: Tensor, axes: int) -> Tensor:
    """Rows of indices that do not count read the table's first element, so its first axes cannot be empty."""
    paddings = tuple((0, int(axis < axes and not extent)) for axis, extent in enumerate(table.shape))
    return node.step(ops.Pad(paddings), table)


_Rule = Callable[[Source], bool]
_GROUPS: dict[str, _Rule] = {
    "ABS ADD CAST CEIL COS DEQUANTIZE EQUAL EXP FLOOR GREATER GREATER_EQUAL LESS LESS_EQUAL LOGICAL_AND LOGICAL_NOT "
    "LOGICAL_OR LOGISTIC MAXIMUM MINIMUM MUL NEG NOT_EQUAL QUANTIZE RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1 ROUND "
    "SELECT_V2 SIGN SIN SQUARE SQUARED_DIFFERENCE SUB TANH": _elementwise,
    "DIV FLOOR_DIV FLOOR_MOD LOG POW RSQRT SQRT": _partial_function,
    "ARG_MAX ARG_MIN MEAN REDUCE_ALL REDUCE_ANY REDUCE_MAX REDUCE_MIN SUM": _along(lambda node: _constant(node, 1)),
    "LOG_SOFTMAX SOFTMAX TOPK_V2": _along(lambda _: [-1]),
    "EXPAND_DIMS": _along(lambda node: _constant(node, 1), new_axes=1),
    "SQUEEZE": _along(_squeezed_axes),
    "SLICE STRIDED_SLICE": _along(_cut_axes),
    "SPLIT": _along(lambda node: _constant(node, 0), data=1),
    "SPLIT_V": _along(lambda node: _constant(node, 2)),
    "UNPACK": _along(lambda node: _options(node, 2)[1:]),
    "CONCATENATION PACK": _join,
    "RESHAPE": _reshape,
    "GATHER": _gather,
    "GATHER_ND": _gather_nd,
    "NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5": _suppression,
}
_RULES = {op: rule for names, rule in _GROUPS.items() for op in names.split()}
