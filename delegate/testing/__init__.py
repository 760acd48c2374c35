"""The conformance suite: small TFLite models that every backend must compute as LiteRT's reference kernels do."""

import ml_dtypes  # noqa: F401  (the cases name its types to NumPy)

from .case import Case, all_cases, cases
from .compare import EXACT, Tolerance, assert_matches
from .model import Kind, Model
from .runner import DeclinedError, check, open_interpreter
from .verification import verify

__all__ = [
    "EXACT",
    "Case",
    "DeclinedError",
    "Kind",
    "Model",
    "Tolerance",
    "all_cases",
    "assert_matches",
    "cases",
    "check",
    "open_interpreter",
    "verify",
]
