"""Random graphs, in which fusion and layout meet in ways that no one-op case shows, give LiteRT's results."""

import pytest
from hypothesis import given, note, settings
from hypothesis import strategies as st
from random_graphs import DTYPES, describe, random_model

from delegate.testing import check

EXAMPLES = {"CpuRef": 30, "CpuAcc": 20}
"""For each type. The other backends compile for longer."""


@pytest.mark.parametrize("dtype", DTYPES)
def test_random_graphs(dtype, backend):
    @settings(max_examples=EXAMPLES.get(backend, 4))
    @given(seeds=st.lists(st.integers(0, 2**32), min_size=4, max_size=10, unique=True), threads=st.sampled_from([1, 2]))
    def agrees(seeds, threads):
        model = random_model(dtype, seeds)
        note(describe(model))
        check(model, backend, threads=threads)

    agrees()


@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_random_graphs_with_an_empty_tensor(dtype, backend):
    @settings(max_examples=EXAMPLES.get(backend, 4))
    @given(
        seeds=st.lists(st.integers(0, 2**32), min_size=5, max_size=5, unique=True),
        place=st.integers(0, 4),
        threads=st.integers(1, 3),
    )
    def agrees(seeds, place, threads):
        model = random_model(dtype, seeds, empty_from=place)
        note(describe(model))
        check(model, backend, threads=threads)

    agrees()
