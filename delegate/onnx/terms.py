"""Tensors with Python's operators, for translations that are formulas."""

from __future__ import annotations

from dataclasses import dataclass

from numpy.typing import DTypeLike

from ..graph import Array, Op, Tensor, ops
from .source import Source


@dataclass(frozen=True, eq=False)
class Term:
    """A tensor whose operators each add a node. Numbers and arrays take the type of the tensor beside them."""

    node: Source
    tensor: Tensor

    def apply(self, op: Op, *others: Operand) -> Term:
        """Apply `op` to this term and `others`."""
        return self._of(op, self, *others)

    def cast(self, dtype: DTypeLike) -> Term:
        """The term as `dtype`."""
        return Term(self.node, self.node.cast(self.tensor, dtype))

    def reshape(self, *shape: int) -> Term:
        """The term in a new shape."""
        return Term(self.node, self.node.reshape(self.tensor, shape))

    def clamp(self, low: Operand, high: Operand) -> Term:
        """Clamp between two bounds. NaN becomes `low`."""
        return self.apply(ops.Maximum(), low).apply(ops.Minimum(), high)

    def is_nan(self) -> Term:
        """A bool term that is true where this one is NaN."""
        return self.apply(ops.NotEqual(), self)

    def choose(self, if_true: Operand, if_false: Operand) -> Term:
        """Select by this bool term."""
        return self.apply(ops.Select(), if_true, if_false)

    def _of(self, op: Op, *operands: Operand) -> Term:
        return Term(self.node, self.node.apply(op, *(x.tensor if isinstance(x, Term) else x for x in operands)))

    def __add__(self, other: Operand) -> Term:
        return self._of(ops.Add(), self, other)

    def __sub__(self, other: Operand) -> Term:
        return self._of(ops.Sub(), self, other)

    def __rsub__(self, other: Operand) -> Term:
        return self._of(ops.Sub(), other, self)

    def __mul__(self, other: Operand) -> Term:
        return self._of(ops.Mul(), self, other)

    def __truediv__(self, other: Operand) -> Term:
        return self._of(ops.Div(), self, other)

    def __rtruediv__(self, other: Operand) -> Term:
        return self._of(ops.Div(), other, self)

    def __neg__(self) -> Term:
        return self._of(ops.Neg(), self)

    def __abs__(self) -> Term:
        return self._of(ops.Abs(), self)

    def __and__(self, other: Operand) -> Term:
        return self._of(ops.And(), self, other)

    def __lt__(self, other: Operand) -> Term:
        return self._of(ops.Less(), self, other)

    def __le__(self, other: Operand) -> Term:
        return self._of(ops.LessEqual(), self, other)

    def __gt__(self, other: Operand) -> Term:
        return self._of(ops.Greater(), self, other)

    def __ge__(self, other: Operand) -> Term:
        return self._of(ops.GreaterEqual(), self, other)


Operand = Term | Tensor | float | Array
