"""Logic on truth values and on bits."""

from ...graph import ops
from ..source import imports_as

_OPS = {"And": ops.And(), "Or": ops.Or(), "Xor": ops.Xor(), "Not": ops.Not()}
imports_as(_OPS | {f"Bitwise{name}": op for name, op in _OPS.items()})
