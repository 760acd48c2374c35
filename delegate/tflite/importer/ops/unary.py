"""Mathematical functions of one element."""

from ....graph import ops
from ..registry import imports_as

imports_as("ABS", 5, ops.Abs())
imports_as("CEIL", 1, ops.Ceil())
imports_as("COS", 2, ops.Cos())
imports_as("EXP", 2, ops.Exp())
imports_as("FLOOR", 1, ops.Floor())
imports_as("LOG", 2, ops.Log())
imports_as("NEG", 1, ops.Neg())
imports_as("ROUND", 1, ops.Round())
imports_as("RSQRT", 3, ops.Rsqrt())
imports_as("SIGN", 2, ops.Sign())
imports_as("SIN", 2, ops.Sin())
imports_as("SQRT", 2, ops.Sqrt())
imports_as("SQUARE", 1, ops.Square())
