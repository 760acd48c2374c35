"""Where finding attention and normalisations moves NaN and infinity, as docs/numerics.md lists, and where not."""

import numpy as np
import pytest
from formulas import Formula, op_names

import delegate
from delegate import Options, ops
from delegate.runtime.passes import simplify
from delegate_backends.cpuref import CpuRef


def before_and_after(result):
    f = result.formula
    f.graph.output("y", result.tensor)
    graphs = f.graph, simplify(f.graph, CpuRef(Options()))
    return [delegate.load(graph, ["CpuRef"]).run(f.inputs)["y"] for graph in graphs]


def rms_normalized(x):
    return x * ((x * x).mean() + 1e-5).then(ops.Rsqrt())


def test_a_square_that_overflows_is_not_clamped():
    before, after = before_and_after(rms_normalized(Formula(finite=True).given([[1e30, 1], [np.inf, 1]])))
    assert (np.isfinite(before) & (before != 0)).all()
    np.testing.assert_array_equal(after, [[0, 0], [np.nan, 0]])


@pytest.mark.parametrize("is_masked", [False, True])
def test_a_score_that_overflows_is_clamped_only_by_an_added_mask(is_masked):
    f = Formula(finite=True)
    scores = (f.given([[1e30]]) @ f.given([[1e30, 1]])) * 0.5
    scores = scores + f.given([0.0, 0.0]) if is_masked else scores
    before, after = before_and_after(scores.softmax() @ f.given([[3.0], [4.0]]))
    assert before == 3
    np.testing.assert_array_equal(after, 3 if is_masked else np.nan)


def test_a_test_for_nan_weights_hides_only_the_nan_of_hidden_rows():
    f = Formula()
    weights = (f.given([[np.nan], [1]]) @ f.normal(1, 2) + f.given([[0], [-np.inf]])).softmax()
    before, after = before_and_after(weights.then(ops.NotEqual(), weights).where(0.0, weights) @ f.normal(2, 1))
    np.testing.assert_array_equal([before, after], [[[0], [0]], [[np.nan], [0]]])


@pytest.mark.parametrize("finite", [False, True])
@pytest.mark.parametrize("spoiled", ["queries", "keys", "values", "mask"])
def test_nan_that_is_not_hidden_spreads_as_before(backend, spoiled, finite):
    f = Formula(finite)
    arrays = {name: f.rng.normal(size=(2, 4, 4)) for name in ("queries", "keys", "values", "mask")}
    arrays["mask"][:, 2], arrays["mask"][..., 3] = -np.inf, -np.inf
    arrays[spoiled][0, 0, 0] = np.nan
    q, k, v, mask = map(f.given, arrays.values())
    graph = f.rewritten(rms_normalized(((q @ k.t) * 0.5 + mask).softmax() @ v), backend=backend)
    assert op_names(graph) == ["Attention", "RmsNormalization"]
