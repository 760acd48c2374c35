"""Elementwise logic."""

from ...graph import ops
from ..importer import imports_as

imports_as("BITWISE_XOR", 1, ops.Xor())
imports_as("LOGICAL_AND", 1, ops.And())
imports_as("LOGICAL_NOT", 1, ops.Not())
imports_as("LOGICAL_OR", 1, ops.Or())
imports_as("RIGHT_SHIFT", 1, ops.RightShift())
imports_as("STABLEHLO_AND", 1, ops.And())
imports_as("STABLEHLO_SHIFT_LEFT", 1, ops.LeftShift())
