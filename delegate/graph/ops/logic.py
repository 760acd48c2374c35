"""Elementwise logic, on truth values and on the bits of integers."""

from .elementwise import Binary, Elements, Unary

__all__ = ["And", "LeftShift", "Not", "Or", "RightShift", "Xor"]

_BITS = Elements.BOOL | Elements.STORED


class And(Binary):
    """a & b."""

    takes = _BITS


class Or(Binary):
    """a | b."""

    takes = _BITS


class Xor(Binary):
    """a ^ b."""

    takes = _BITS


class Not(Unary):
    """~x."""

    takes = _BITS


class RightShift(Binary):
    """a >> b, keeping the sign. The count is clamped between 0 and the type's width minus 1."""

    takes = Elements.STORED


class LeftShift(Binary):
    """a << b. A count that is negative, or not below the type's width, gives 0."""

    takes = Elements.STORED
