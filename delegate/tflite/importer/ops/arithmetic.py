"""Elementwise arithmetic."""

from collections.abc import Sequence

from ....errors import UnsupportedError
from ....graph import Op, Tensor, ops
from ....graph.op import require
from ....graph.ops.arithmetic import Additive, Clamped, operand_shifts
from ...host.option_layouts import AdditiveOptions, ArithmeticOptions
from ..registry import imports, imports_as
from ..source import Source
from .attributes import activation
from .stablehlo import as_declared, stored

imports_as("ADD_N", 1, ops.Add(finite=True))
imports_as("FLOOR_DIV", 3, ops.FloorDiv())
imports_as("FLOOR_MOD", 2, ops.FloorMod())
imports_as("MAXIMUM", 4, ops.Maximum())
imports_as("MINIMUM", 4, ops.Minimum())
imports_as("SQUARED_DIFFERENCE", 2, ops.SquaredDifference())

_STABLEHLO: dict[str, tuple[Op, Op]] = {  # for numbers, and for bool
    "STABLEHLO_ADD": (ops.Add(), ops.Or()),
    "STABLEHLO_MULTIPLY": (ops.Mul(), ops.And()),
    "STABLEHLO_MAXIMUM": (ops.Maximum(), ops.Or()),
    "STABLEHLO_MINIMUM": (ops.Minimum(), ops.And()),
}


@imports("ADD", newest_version=6)
@imports("SUB", newest_version=5)
def additive(node: Source) -> Sequence[Tensor]:
    op: type[Additive] = ops.Add if node.host.op == "ADD" else ops.Sub
    options, inputs, quantization = node.options(AdditiveOptions), node.inputs(), node.output_type().quantization
    round_operands = False
    if options.power_of_two_scales and quantization and inputs[0].dtype == "int16":
        round_operands = 0 in operand_shifts(inputs, quantization.scales[0])
    return node.apply(op(activation(options.activation), finite=True, round_operands=round_operands), *inputs)


@imports("MUL", newest_version=8)
@imports("DIV", newest_version=2)
def multiplicative(node: Source) -> Sequence[Tensor]:
    op: type[Clamped] = ops.Mul if node.host.op == "MUL" else ops.Div
    clamp = activation(node.options(ArithmeticOptions).activation)
    if clamp is ops.Activation.RELU_N1_TO_1 and node.output_type().dtype == "uint32":
        raise UnsupportedError("uint32 has no -1 to clamp to")
    return node.apply(op(clamp, finite=True), *node.inputs())


@imports("POW", newest_version=1)
def power(node: Source) -> Sequence[Tensor]:
    base, exponent = node.input(0), node.input(1)
    # TFLite computes a power with a single integer exponent by calling its MUL kernel.
    single = exponent.data.item() if exponent.data is not None and exponent.size == 1 else 0
    multiplies = exponent.shape != base.shape and single >= 2 and single % 1 == 0
    return node.apply(ops.Pow(finite=multiplies), base, exponent)


@imports("ATAN2", newest_version=1)
def atan2(node: Source) -> Sequence[Tensor]:
    require(node.input(0).shape == node.input(1).shape, "TFLite's ATAN2 does not broadcast")
    return node.apply(ops.Atan2(), *node.inputs())


@imports("STABLEHLO_ADD", newest_version=1)
@imports("STABLEHLO_MULTIPLY", newest_version=1)
@imports("STABLEHLO_MAXIMUM", newest_version=1)
@imports("STABLEHLO_MINIMUM", newest_version=1)
def stablehlo_arithmetic(node: Source) -> Sequence[Tensor]:
    a, b = stored(node, node.input(0)), stored(node, node.input(1))
    require(a.shape == b.shape, f"{node.host.op} does not broadcast")
    # If either operand is NaN, StableHLO's minimum and maximum return the first and ours the second, so swap them.
    return as_declared(node, node.step(_STABLEHLO[node.host.op][a.dtype == "bool"], b, a))
