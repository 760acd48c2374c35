"""Sparse constants whose layout cannot be trusted."""

import pytest

from delegate.testing import DeclinedError, all_cases, check


@pytest.mark.parametrize(
    "damage",
    [
        lambda sparsity: sparsity.dimMetadata[1].arrayIndices.values.__setitem__(0, 7),
        lambda sparsity: sparsity.dimMetadata[1].arraySegments.values.pop(),
        lambda sparsity: sparsity.traversalOrder.__setitem__(0, 1),
    ],
    ids=["an index out of range", "too few segments", "an axis named twice"],
)
def test_a_broken_layout_is_declined(host, damage):
    model = next(case for case in all_cases() if case.name == "densify-float32").model()
    model.expected = lambda: [0, 0]  # keeps the model from the reference kernel, which trusts its indices
    damage(model.tensors[0].sparsity)
    with pytest.raises(DeclinedError, match=r"the layout of a sparse constant \[5, 7\] is broken"):
        check(model, "CpuRef", host)
