"""Polynomials with integer coefficients: the normal form by which equal sizes are recognised."""

from __future__ import annotations

from collections.abc import Iterable

Monomial = tuple[int, ...]
"""A product of unknowns, as their numbers in descending order."""
Polynomial = dict[Monomial, int]
"""Each monomial's coefficient, which is never 0."""


def of_terms(terms: Iterable[tuple[Monomial, int]]) -> Polynomial:
    """The sum of (monomial, coefficient) terms."""
    sums: Polynomial = {}
    for monomial, coefficient in terms:
        sums[monomial] = sums.get(monomial, 0) + coefficient
    return {monomial: coefficient for monomial, coefficient in sums.items() if coefficient}


def add(a: Polynomial, b: Polynomial, factor: int = 1) -> Polynomial:
    """a + factor * b."""
    return of_terms([*a.items(), *((monomial, factor * coefficient) for monomial, coefficient in b.items())])


def multiply(a: Polynomial, b: Polynomial) -> Polynomial:
    """a * b."""
    return of_terms((tuple(sorted(x + y, reverse=True)), i * j) for x, i in a.items() for y, j in b.items())


def divide(dividend: Polynomial, divisor: Polynomial) -> tuple[Polynomial, Polynomial]:
    """Long division: (quotient, remainder) such that quotient * divisor + remainder is the dividend."""
    leader, quotient, remainder = max(divisor, key=_order), {}, {}
    dividend = dict(dividend)
    while dividend:
        monomial = max(dividend, key=_order)
        times, rest = dividend[monomial] // divisor[leader], _without(monomial, leader)
        if times and rest is not None:
            quotient[rest] = times
            dividend = add(dividend, multiply(divisor, {rest: times}), -1)
        if monomial in dividend:
            remainder[monomial] = dividend.pop(monomial)
    return quotient, remainder


def _order(monomial: Monomial) -> tuple[int, Monomial]:
    return len(monomial), monomial


def _without(monomial: Monomial, factor: Monomial) -> Monomial | None:
    rest = list(monomial)
    for unknown in factor:
        if unknown not in rest:
            return None
        rest.remove(unknown)
    return tuple(rest)
