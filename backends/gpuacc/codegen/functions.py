"""Translates the types and functions of expressions to OpenCL C, for scalars and for vectors.

A bool is a uchar that holds 0 or 1. Signed overflow is undefined in C, so arithmetic that may wrap is done unsigned.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from delegate.graph import DType
from delegate.lowering import Call, Constant, Expr, Load, expand, transform
from delegate.lowering.expr import maximum

from ..target import Target

_INTEGERS = {1: "char", 2: "short", 4: "int", 8: "long"}
_WRAPPING = {"add": "{} + {}", "subtract": "{} - {}", "multiply": "{} * {}", "negate": "-{}", "shift_left": "{} << {}"}
_COMPARISONS = {"equal": "==", "not_equal": "!=", "less": "<", "less_equal": "<="}
_ON_INTEGERS = {
    "divide": "{} / {}",
    "minimum": "min({}, {})",
    "maximum": "max({}, {})",
    "remainder": "{} % {}",
    "abs": "{}",  # only unsigned types get here; `simplify` rewrites the others
    "and": "{} & {}",
    "or": "{} | {}",
    "xor": "{} ^ {}",
    "not": "~{}",
    "shift_right": "{} >> {}",
    "leading_zeros": "clz({})",
}
_ON_FLOATS = {
    **_WRAPPING,
    "divide": "{} / {}",
    "minimum": "{0} < {1} ? {0} : {1}",
    "maximum": "{0} > {1} ? {0} : {1}",
    **{name: name + "({})" for name in ("floor", "ceil", "sqrt", "exp", "log", "tanh", "erf", "sin", "cos")},
    "remainder": "fmod({}, {})",
    "abs": "fabs({})",
    "truncate": "trunc({})",
    "round_even": "rint({})",
    "multiply_add": "fma({}, {}, {})",
    "atan2": "atan2({}, {})",
    "power": "pow({}, {})",
}


def type_name(dtype: DType, lanes: int = 1) -> str:
    """The OpenCL type, such as "float4"."""
    if dtype.kind == "f":
        return ("float" if dtype.itemsize == 4 else "double") + suffix(lanes)
    return ("" if dtype.kind == "i" else "u") + _INTEGERS[dtype.itemsize] + suffix(lanes)


def suffix(lanes: int) -> str:
    """The suffix of a vector type; empty for a scalar."""
    return str(lanes) if lanes > 1 else ""


def lane(vector: str, index: int) -> str:
    """The code for one lane of a vector."""
    return f"{vector}.s{index:x}"


def literal(constant: Constant) -> str:
    """The code for a constant. Floats are written in hexadecimal, so that they are exact."""
    name, value = type_name(constant.dtype), constant.value.item()
    if isinstance(value, float):
        if math.isfinite(value):
            return f"({value.hex()}{'f' if name == 'float' else ''})"
        return f"(({name}){'NAN' if math.isnan(value) else '-INFINITY' if value < 0 else 'INFINITY'})"
    return f"(({name}){int(value)})" if abs(value) < 2**31 else f"(({name}){value % 2**64:#x}UL)"


def convert(value: str, dtype: DType, lanes: int) -> str:
    """The code that converts a scalar or a vector to `dtype`."""
    return f"convert_{type_name(dtype, lanes)}({value})" if lanes > 1 else f"({type_name(dtype)})({value})"


def simplify(root: Expr) -> Expr:
    """Rewrite an expression to use only functions that `spell` knows, and to avoid bugs in drivers."""

    def rewrite(expr: Expr) -> Expr:
        match expr:
            case Call(function="rescale"):
                return _rescale(*expr.args)
            case Call(function="abs", args=(x,)) if x.dtype.kind == "i":
                sign = x >> 8 * x.dtype.itemsize - 1  # Mesa turns a select into an abs, and miscompiles that in 64 bits
                return (x ^ sign) - sign
            case Call(function="less" | "less_equal") if expr.args[0].dtype == np.int64:
                # Compare as unsigned, with the sign bits flipped. Mesa miscompiles a signed comparison of a constant
                # with a widened int.
                return expr.with_args(*((x ^ -(2**63)).bitcast(np.uint64) for x in expr.args))
            case Call(function="cast", args=(x,)) if expr.dtype.kind == "b":
                return Call("not_equal", bool, x, Constant(0, x.dtype))
            case Call(function="not", args=(x,)) if x.dtype.kind == "b":
                return x ^ True
        return expr

    return transform(expand(root, keep=("rescale",)), rewrite)


def _rescale(x: Expr, multiplier: Expr, shift: Expr) -> Expr:
    """Expand `rescale` with only the product in 64 bits, because GPUs have to emulate 64-bit arithmetic."""
    if _is_always_negative(shift):
        high = ((x.cast(np.int64) * multiplier.cast(np.int64) + (1 << 30)) >> 31).cast(np.int32)
        # Round ties away from zero: subtract 1 if negative, shift by all but one of the bits (~shift), add 1, and shift
        # by the last bit.
        return (((high + (high >> 31)) >> ~shift) + 1) >> 1
    left, right = maximum(shift, 0), maximum(-shift, 0)
    high = (((x << left).cast(np.int64) * multiplier.cast(np.int64) + (1 << 30)) >> 31).cast(np.int32)
    mask = (1 << right) - 1
    # Round up if the dropped bits are at least a half, or for a negative number (high >> 31 is -1) more than a half.
    threshold = (mask >> 1) - (high >> 31)
    return (high >> right) - ((threshold - (high & mask)) >> 31)


def _is_always_negative(expr: Expr) -> bool:
    if isinstance(expr, Load) and expr.view.is_constant and not expr.args:
        return bool(expr.view.without_repeats().array().max() < 0)
    return isinstance(expr, Constant) and bool(expr.value < 0)


def spell(call: Call, args: Sequence[str], lanes: int, target: Target) -> str:
    """The code for `call` on the variables `args`, each of which has `lanes` lanes."""
    function, dtype = call.function, call.dtype
    if function == "cast":
        return convert(args[0], dtype, lanes)
    if function == "bitcast":
        return f"as_{type_name(dtype, lanes)}({args[0]})"
    if function in _COMPARISONS:
        truth = _COMPARISONS[function].join(f" {arg} " for arg in args).strip()
        return truth if lanes == 1 else convert(f"-({truth})", dtype, lanes)  # a true lane is -1
    if function == "select" and dtype.kind != "f" and lanes == 1:
        return choose(args[0], args[1], args[2], dtype)
    if function == "select":
        mask = args[0] if lanes == 1 else "-" + convert(args[0], np.dtype(f"i{dtype.itemsize}"), lanes)
        return f"{mask} ? {args[1]} : {args[2]}"
    if dtype.kind == "f":
        return _spell_float(call, args, lanes, target)
    if function not in _WRAPPING:
        return _ON_INTEGERS[function].format(*args)
    if lanes == 1:  # C would promote a narrow scalar to a signed int
        return _WRAPPING[function].format(*(f"({'ulong' if dtype.itemsize == 8 else 'uint'}){arg}" for arg in args))
    unsigned = type_name(np.dtype(f"u{dtype.itemsize}"), lanes)
    return f"as_{type_name(dtype, lanes)}({_WRAPPING[function].format(*(f'as_{unsigned}({arg})' for arg in args))})"


def choose(condition: str, if_true: str, if_false: str, dtype: DType) -> str:
    """Select by a scalar condition of 0 or 1. Integers use a mask, since Mesa crashes on a select between bytes."""
    if dtype.kind == "f":
        return f"({condition} ? {if_true} : {if_false})"
    return f"({if_false} ^ (({if_true} ^ {if_false}) & ({type_name(dtype)})-(int){condition}))"


def _spell_float(call: Call, args: Sequence[str], lanes: int, target: Target) -> str:
    if call.function == "multiply_add" and not target.has_fused_multiply_add:
        return "{} * {} + {}".format(*args)
    if call.function in ("divide", "sqrt") and call.dtype == np.float32 and not target.divides_exactly:
        each = [args] if lanes == 1 else [[lane(arg, index) for arg in args] for index in range(lanes)]
        results = (f"exact_{call.function}({', '.join(scalars)})" for scalars in each)
        return f"({type_name(call.dtype, lanes)})({', '.join(results)})"
    return _ON_FLOATS[call.function].format(*args)
