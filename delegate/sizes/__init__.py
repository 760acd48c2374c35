"""Open sizes: lengths, batches and counts that are arguments of the compiled code.

A `Size` stands in for an int while a graph is imported and compiled. It carries the value of one example, so the
compiler runs as usual. Meanwhile its `Trace` records how each size is computed from the inputs' sizes, and what was
assumed about it. The result is `Formulas`, which say for other inputs whether the code is valid, and compute its sizes.

Any code is correct with a Size, but not all code keeps it open:
- `+ - * // %` give another Size. A comparison is recorded as a condition, so avoid those whose outcome varies.
- Anything that needs a real int, as `range`, NumPy and floats do, *pins* the size to its example.
- Code that compares sizes only to find short cuts, such as an extent of 1, is marked `for_the_general_case`.
- For a choice that affects only speed, use `example(size)`, which records no condition.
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
