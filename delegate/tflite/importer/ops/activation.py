"""Activation functions."""

from collections.abc import Sequence

from ....graph import Tensor, ops
from ...host.option_layouts import GeluOptions, LeakyReluOptions
from ..registry import imports, imports_as
from ..source import Source

imports_as("ELU", 1, ops.Elu())
imports_as("HARD_SWISH", 1, ops.HardSwish())
imports_as("LOGISTIC", 3, ops.Logistic())
imports_as("PRELU", 1, ops.Prelu())
imports_as("RELU", 3, ops.Clamp(0))
imports_as("RELU6", 3, ops.Clamp(0, 6))
imports_as("RELU_0_TO_1", 1, ops.Clamp(0, 1))
imports_as("RELU_N1_TO_1", 1, ops.Clamp(-1, 1))
imports_as("TANH", 3, ops.Tanh())


@imports("LEAKY_RELU", newest_version=2)
def leaky_relu(node: Source) -> Sequence[Tensor]:
    return node.apply(ops.LeakyRelu(node.options(LeakyReluOptions).alpha), node.input(0))


@imports("GELU", newest_version=3)
def gelu(node: Source) -> Sequence[Tensor]:
    return node.apply(ops.Gelu(node.options(GeluOptions).approximate), node.input(0))
