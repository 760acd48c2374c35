"""Whatever the reference answers, we answer, as lengths go up and down."""

import numpy as np
import pytest
from helpers import feed, ints
from tflite.open_models import WIDTH, open_model

from delegate import Delegate
from delegate.testing import Tolerance, assert_matches, open_interpreter

LENGTHS_AND_COUNTS = [(5, 2), (9, 4), (20, 1), (1, 1), (0, 2), (2, 0), (7, 9), (5, 3)]


@pytest.mark.only_on("CpuRef")
def test_branches_of_the_hosts_whose_results_are_alike_only_at_first(host):
    content, rng = open_model(97), np.random.default_rng(0)
    ours, reference = open_interpreter(content, Delegate("CpuRef", exclude_ops="IF"), host), open_interpreter(content)
    for length, count in (6, 2), (3, 3), (5, 2), (9, 4):
        inputs = [rng.normal(size=(length, WIDTH)).astype(np.float32), ints(count)]
        assert_matches(feed(ours, inputs)[0], feed(reference, inputs)[0], Tolerance(of_largest=1e-4))


@pytest.mark.parametrize("seed", range(24))
def test_random_models_with_loops_and_branches(seed, backend):
    content, rng, answered = open_model(seed), np.random.default_rng(seed), 0
    ours = open_interpreter(content, Delegate(backend))
    for length, count in LENGTHS_AND_COUNTS:
        inputs = [rng.normal(size=(length, WIDTH)).astype(np.float32), ints(count)]
        try:
            (expected,) = feed(open_interpreter(content), inputs)
        except (RuntimeError, ValueError):  # some of its kernels refuse an empty tensor
            continue
        assert_matches(feed(ours, inputs)[0], expected, Tolerance(of_largest=1e-4))
        answered += 1
    assert answered >= 2
