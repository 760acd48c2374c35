"""Random networks, in which fusion and layout meet in ways that no one-op case shows, give LiteRT's results."""

import pytest
from litert_models import check_network

from delegate.testing.generated.networks import NETWORK_DTYPES

COUNTS = {"CpuRef": 60, "CpuAcc": 30}
"""For each type. The other backends compile for longer."""


@pytest.mark.parametrize("dtype", NETWORK_DTYPES)
def test_random_networks(dtype, backend):
    for seed in range(COUNTS.get(backend, 4)):
        check_network(backend, dtype, seed, threads=1 + seed % 2)


@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_random_networks_with_an_empty_tensor(dtype, backend):
    for seed in range(COUNTS.get(backend, 4)):
        check_network(backend, dtype, 100 + seed, has_empty_tensor=True, threads=1 + seed % 3)
