"""The single-node cases of onnx's own backend suite: each is either computed rightly or refused."""

import functools
import warnings
from collections import Counter, defaultdict
from typing import NamedTuple

import numpy as np
import onnx
import pytest
from onnx.backend.test.case.node import collect_testcases
from onnx_text import in_onnx_runtime

import delegate
import delegate.onnx
from delegate.onnx.program import RANDOM_OPS
from delegate.onnx.source import ROWS
from delegate.testing import Tolerance, assert_matches

pytest.importorskip("onnx", "1.24", reason="the cases are those of onnx 1.24, which needs Python 3.11")

# The suite feeds shape-like inputs at run time. From this position on, an op's inputs are bound as initialisers, so
# that its cases are graphs which can be compiled together.
BOUND_FROM = {
    **dict.fromkeys(["ConstantOfShape", "Range", "BlackmanWindow", "HammingWindow", "HannWindow"], 0),
    **dict.fromkeys(["AffineGrid", "CenterCropPad", "CumProd", "DFT", "OneHot", "STFT", "Unpack", "Upsample"], 1),
    "Col2Im": 1,
    **dict.fromkeys(["CumSum", "Dropout", "Expand", "Pad", "Reshape", "Resize", "Slice", "Split", "Squeeze"], 1),
    **dict.fromkeys(["Tile", "TopK", "Trilu", "Unsqueeze", *(op for op in ROWS if op.startswith("Reduce"))], 1),
}
TAKEN_IN_FULL = {"Sum", "Max", "Min", "Mean", "Gather", "GatherND", "GatherElements", "Abs"}
# ONNX Runtime's results for these are not the suite's, and we follow it.
AS_IN_ONNX_RUNTIME = {
    "test_averagepool_1d_dilations_same_upper",
    "test_averagepool_1d_dilations_same_lower",
    "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True",
}


class Translated(NamedTuple):
    name: str
    graph: delegate.Graph
    inputs: dict
    outputs: list
    tolerance: Tolerance


def as_array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


@functools.cache
def suite():
    """The cases that translate, by op; and how many of each op's are refused."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # making the cases overflows on purpose
        cases = [case for case in collect_testcases(None) if len(case.model.graph.node) == 1]
    translated, refused = defaultdict(list), Counter()
    for case in cases:
        proto, (inputs, outputs) = case.model.graph, case.data_sets[0]
        (node,) = proto.node
        feed = {value.name: as_array(data) for value, data in zip(proto.input, inputs, strict=True)}
        for name in filter(None, node.input[BOUND_FROM.get(node.op_type, len(node.input)) :]):
            proto.initializer.append(onnx.numpy_helper.from_array(np.asarray(feed.pop(name)), name))
        try:
            graph = delegate.onnx.load(case.model)
        except delegate.DelegateError:
            refused[node.op_type] += 1
            continue
        if case.name in AS_IN_ONNX_RUNTIME:
            outputs = in_onnx_runtime(case.model, feed)
        expected, tolerance = [np.asarray(as_array(x)) for x in outputs], Tolerance(case.rtol, absolute=case.atol)
        translated[node.op_type].append(Translated(case.name, graph, feed, expected, tolerance))
    return translated, refused


def test_how_many_are_taken():
    translated, refused = suite()
    assert {op for op in set(ROWS) - set(translated) if not op.startswith(("com.", "Simplified", *RANDOM_OPS))} == set()
    assert TAKEN_IN_FULL.isdisjoint(refused)
    assert sum(map(len, translated.values())) >= 1406


# GpuAcc gets the same graphs as CpuAcc, but would take minutes to build their kernels.
@pytest.mark.parametrize("name", [pytest.param(name, marks=pytest.mark.only_on(name)) for name in ("CpuRef", "CpuAcc")])
@pytest.mark.parametrize("op", sorted(op for op in ROWS if onnx.defs.has(op) and not op.startswith(RANDOM_OPS)))
def test_op(op, name):
    """An op's cases lie side by side in one graph, which is compiled once."""
    cases, whole, feed = suite()[0][op], delegate.Graph(), {}
    for case in [case for case in cases if case.graph.why_open]:
        results = delegate.load(case.graph, [name]).run(case.inputs)
        for actual, expected in zip(results.values(), case.outputs, strict=True):
            assert_matches(actual, expected, case.tolerance, case.name)
    cases = [case for case in cases if not case.graph.why_open]
    for case in cases:
        inputs = {key: whole.input(f"{case.name}/{key}", x.shape, x.dtype) for key, x in case.graph.inputs.items()}
        feed |= {inputs[key].name: values for key, values in case.inputs.items()}
        for key, tensor in whole.inline(case.graph, inputs).items():
            whole.output(f"{case.name}/{key}", tensor)
    results = delegate.load(whole, [name]).run(feed)
    for case in cases:
        for key, expected in zip(case.graph.outputs, case.outputs, strict=True):
            assert_matches(results[f"{case.name}/{key}"], expected, case.tolerance, f"{key} of {case.name}")
