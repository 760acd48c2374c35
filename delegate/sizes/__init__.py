"""Open sizes: lengths, batches and counts that are arguments of the compiled code.

A `Size` stands in for an int while a graph is imported and compiled. It has the value of one example, so the compiler
runs as usual. Meanwhile its `Trace` notes how each size follows from the inputs' and what was assumed about it. That
leaves `Formulas`, which say for other inputs whether the code suits them, and which numbers it then needs.

Any code is right with a Size, but not all code keeps it open:
- `+ - * // %` give another Size. A comparison becomes a condition, so avoid those whose outcome varies.
- Anything that needs a real int, as `range`, NumPy and floats do, *pins* the size to its example.
- Code that only looks for short cuts, such as an extent of 1, is marked `for_the_general_case`.
- For a choice that affects only speed, look at `example(size)`, which assumes nothing.
"""

from .formulas import Formulas
from .size import (
    Size,
    Trace,
    assume,
    computed,
    example,
    for_the_general_case,
    greatest,
    is_open,
    known_factor,
    least,
    limits,
    nonzero,
    times_in,
)

__all__ = [
    "Formulas",
    "Size",
    "Trace",
    "assume",
    "computed",
    "example",
    "for_the_general_case",
    "greatest",
    "is_open",
    "known_factor",
    "least",
    "limits",
    "nonzero",
    "times_in",
]
