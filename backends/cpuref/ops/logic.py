"""Elementwise logic."""

import numpy as np

from delegate.graph import ops

from ..elementwise import clamp, elementwise, simply

elementwise(ops.And, simply(np.bitwise_and))
elementwise(ops.Or, simply(np.bitwise_or))
elementwise(ops.Xor, simply(np.bitwise_xor))
elementwise(ops.Not, simply(np.invert))
elementwise(ops.RightShift, simply(lambda a, b: a >> clamp(b, 0, 8 * a.itemsize - 1)))
elementwise(ops.LeftShift, simply(lambda a, b: np.where((b >= 0) & (b < 8 * a.itemsize), a << b, 0)))
