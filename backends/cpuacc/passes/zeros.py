"""Finds the float products that read the result of a ReLU, and lets them skip its zeros."""

from __future__ import annotations

import dataclasses

import numpy as np

from delegate.lowering import Expr, Primitive, Program
from delegate.lowering.passes import block_pass

from ..codegen.vector import FLOAT32
from ..expressions.recognizers import is_call, scalar_of
from ..kernels.product import Product
from ..target import Target

_LEAST_CHANNELS, _LEAST_OUTPUTS = 32, 24  # with fewer, finding the zeros costs what skipping them saves


@block_pass
def skip_zeros(program: Program, target: Target) -> Program:
    if not target.is_recent_zen:
        return program
    rectified = {primitive.output.storage for primitive in program.primitives if _is_rectified(primitive.value)}
    primitives = (
        _skipping(x) if isinstance(x, Product) and x.input.storage in rectified else x for x in program.primitives
    )
    return dataclasses.replace(program, primitives=tuple(primitives))


def _is_rectified(value: Expr) -> bool:
    lower = value.args[1] if is_call(value, "minimum") else value
    return is_call(lower, "maximum") and any(scalar_of(arg) == 0 for arg in lower.args)


def _skipping(product: Product) -> Primitive:
    weights, channels, outputs = product.weights, product.input.shape[-1], product.output.shape[-1]
    is_large = channels >= _LEAST_CHANNELS and outputs >= _LEAST_OUTPUTS
    is_rounded = product.may_factor and product.approximate  # to int16, which gains more
    if product.dot.input != FLOAT32 or not weights.is_constant or not is_large or is_rounded:
        return product
    is_finite = np.isfinite(weights.without_repeats().array()).all()
    return product.replace(skips_zeros=True, may_factor=False) if is_finite else product
