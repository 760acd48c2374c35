"""Einsum, as one matrix product for each operand after the first."""

import math
from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from ...graph import Tensor, ops
from ...graph.op import require
from ..source import Source, Span, imports
from .matmul import multiply
from .reduction import reduced


class _Operand(NamedTuple):
    tensor: Tensor
    labels: list[str]
    """A label for each axis. The axes of an ellipsis are labelled with numbers, counted from its end."""

    @property
    def extents(self) -> dict[str, int]:
        return dict(zip(self.labels, self.tensor.shape, strict=True))


@imports("Einsum", widens=True)
def einsum(node: Source) -> Tensor:
    inputs = node.inputs()
    left, arrow, right = node.attribute("equation").replace(" ", "").partition("->")
    written = left.split(",")
    require(len(written) == len(inputs), f"the equation has {len(written)} operands")
    operands = [
        _Operand(x, _labels(text, x.rank - len(text.replace("...", ""))))
        for x, text in zip(inputs, written, strict=True)
    ]
    require(all(len(each.labels) == each.tensor.rank for each in operands), "the equation does not fit the ranks")
    uses = Counter(label for each in operands for label in each.labels)
    if not arrow:
        right = "..." + "".join(sorted(label for label, count in uses.items() if count == 1 and label.isalpha()))
    wanted = _labels(right, sum(map(str.isdigit, uses)))
    require(len(set(wanted)) == len(wanted) and uses.keys() >= set(wanted), "the result's labels must occur once")
    result, *rest = (_diagonals(node, each) for each in operands)
    while rest:
        other = rest.pop(0)
        result = _product(node, result, other, {*wanted, *(label for each in rest for label in each.labels)})
    return _arranged(node, _summed(node, result, wanted), wanted)


def _labels(text: str, hidden: int) -> list[str]:
    before, ellipsis, after = text.partition("...")
    require(all(map(str.isalpha, before + after)), f"{text!r} must be made of letters and one ellipsis")
    return [*before, *(map(str, reversed(range(hidden))) if ellipsis else ()), *after]


def _arranged(node: Source, x: _Operand, labels: Sequence[str]) -> Tensor:
    return node.transpose(x.tensor, [x.labels.index(label) for label in labels])


def _diagonals(node: Source, x: _Operand) -> _Operand:
    """Take the diagonal for each repeated label: flatten its two axes, and slice with a step of extent + 1."""
    while repeated := [label for label in x.labels if x.labels.count(label) > 1]:
        pair = [axis for axis, label in enumerate(x.labels) if label == repeated[0]][:2]
        others = [axis for axis in range(x.tensor.rank) if axis not in pair]
        square = node.transpose(x.tensor, [*pair, *others])
        extent = square.shape[0]
        flat = node.reshape(square, (extent * extent, *square.shape[2:]))
        x = _Operand(node.slice(flat, {0: Span(0, extent, extent + 1)}), [repeated[0], *(x.labels[i] for i in others)])
    return x


def _summed(node: Source, x: _Operand, kept: Collection[str]) -> _Operand:
    axes = tuple(axis for axis, label in enumerate(x.labels) if label not in kept)
    return (
        _Operand(reduced(node, ops.Sum(axes), x.tensor), [label for label in x.labels if label in kept]) if axes else x
    )


def _product(node: Source, a: _Operand, b: _Operand, kept: Collection[str]) -> _Operand:
    a, b = _summed(node, a, {*kept, *b.labels}), _summed(node, b, {*kept, *a.labels})
    extents = a.extents | {label: n for label, n in b.extents.items() if label not in a.labels or n != 1}
    batch, inner = ([x for x in a.labels if x in b.labels and (x in kept) == stays] for stays in (True, False))
    rows, columns = [x for x in a.labels if x not in b.labels], [x for x in b.labels if x not in a.labels]

    def matrices(x: _Operand, first: list[str], second: list[str]) -> Tensor:
        leading = [x.extents[label] for label in batch]
        spread = node.broadcast(
            _arranged(node, x, batch + first + second), leading + [extents[n] for n in first + second]
        )
        return node.reshape(spread, (*leading, *(math.prod(extents[n] for n in side) for side in (first, second))))

    product, labels = multiply(node, matrices(a, rows, inner), matrices(b, inner, columns)), batch + rows + columns
    return _Operand(node.reshape(product, [extents[label] for label in labels]), labels)
