"""Every conformance case on every selected backend."""

import pytest

from delegate.testing import DeclinedError, all_cases, check, open_interpreter
from delegate.testing.runner import REFERENCE_HOST


@pytest.mark.parametrize("case", all_cases(), ids=lambda case: case.name)
def test_case(case, backend, host):
    model = case.model()
    if host != REFERENCE_HOST:
        try:
            open_interpreter(model.serialize(), host=host, resolver="BUILTIN_WITHOUT_DEFAULT_DELEGATES")
        except ValueError as reason:  # an op, a version or a type that is newer than the host
            pytest.skip(f"{host} cannot open the model even without a delegate: {reason}")
    try:
        check(model, backend, host)
    except DeclinedError as reason:
        if backend == "CpuRef" or not model.may_decline:
            raise
        pytest.skip(f"{backend} declines: {reason}")
