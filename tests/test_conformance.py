"""Every conformance case on every selected backend."""

import pytest

from delegate.testing import DeclinedError, all_cases, check


@pytest.mark.parametrize("case", all_cases(), ids=lambda case: case.name)
def test_case(case, backend, host):
    model = case.model()
    try:
        check(model, backend, host)
    except DeclinedError as reason:
        if backend == "CpuRef" or not model.may_decline:
            raise
        pytest.skip(f"{backend} declines: {reason}")
