"""The conformance suite, which lives in the package so that plugins can run it too."""

from delegate.testing.conformance import test_case, test_generated  # noqa: F401
