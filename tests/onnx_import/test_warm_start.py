"""A model that the cache knows starts without being parsed or compiled, and never from another model's code."""

import json
import os
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx_text import model

import delegate
import delegate.onnx
from delegate import InputError, ops
from delegate.runtime.graph_key import graph_key

PROGRAM = """
import json, sys
import delegate, delegate.onnx
network = delegate.load(delegate.onnx.load(sys.argv[1]), **json.loads(sys.argv[3]))
outputs = {name: array.tolist() for name, array in network.run(json.loads(sys.argv[2])).items()}
slow = {"onnx", "google.protobuf", "llvmlite", "delegate.lowering", "delegate.graph.ops"}
print(json.dumps([outputs, sorted(slow.intersection(sys.modules))]))
"""
W = np.float32([1, 2])
IF = "If(c) <then_branch = t () => (a) { a = Concat<axis=0>(x, v) }, else_branch = e () => (a) { a = Identity(v) }>"
LOOP = "Loop(n, , w) <body = b (i, go, float[k] s) => (on, t) { on = Identity(go)  t = Concat<axis=0>(s, x) }>"
MODELS = {
    "fixed": ("float[2] x", "y = Add(x, w)", {"x": [1, 1]}, [2, 3]),
    "open": ("float[n, 2] x", "y = Add(x, w)", {"x": [[1, 1]]}, [[2, 3]]),
    "fed": ("float[2] x, float[2] w", "y = Add(x, w)", {"x": [1, 1], "w": [5, 6]}, [6, 7]),
    "segments": ("float[n] x", "p = NonZero(x)  y = Gather(w, p)", {"x": [0, 1]}, [[2]]),
    "branch": ("bool c, float[n] x", f"v = Neg(w)  y = {IF}", {"c": True, "x": [7]}, [7, -1, -2]),
    "loop": ("int64 n, float[1] x", f"y = {LOOP}", {"n": 2, "x": [7]}, [1, 2, 7, 7]),
    "sequence": (
        "float[1] x",
        "s = SequenceConstruct(x, w)  y = ConcatFromSequence<axis=0>(s)",
        {"x": [7]},
        [7, 1, 2],
    ),
}


def saved(folder, inputs, body, w=W, **how):
    onnx.save(model(inputs, body, w=w), folder / "model.onnx", **how)
    return folder / "model.onnx"


def in_a_process(path, inputs, cache="cache", **options):
    """The output y, and the slow modules that were imported."""
    command = [sys.executable, "-c", PROGRAM, path, json.dumps(inputs), json.dumps(options)]
    environment = os.environ | {"DELEGATE_CACHE_DIR": str(path.parent / cache)}
    outputs, imported = json.loads(subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout)
    return outputs["y"], imported


def y_of(graph, inputs):
    return delegate.load(graph).run(inputs)["y"].tolist()


@pytest.mark.parametrize("name", MODELS)
def test_the_second_process_imports_no_parser_and_no_compiler(tmp_path, name):
    declared, body, inputs, expected = MODELS[name]
    path = saved(tmp_path, declared, body)
    assert in_a_process(path, inputs)[0] == expected
    assert in_a_process(path, inputs) == (expected, [])


def test_processes_that_each_see_one_length_get_open_sizes(tmp_path):
    path = saved(tmp_path, "float[n, 2] x", "y = Add(x, w)")
    for length in 20, 23:
        in_a_process(path, {"x": [[1, 1]] * length})
    assert in_a_process(path, {"x": [[1, 1]] * 29}) == ([[2, 3]] * 29, [])


def test_a_cached_network_spares_a_cold_cache_the_compiling(tmp_path):
    declared, body, inputs, expected = MODELS["segments"]
    path, options = saved(tmp_path, declared, body), {"cached_network_filepath": str(tmp_path / "network")}
    in_a_process(path, inputs, save_cached_network=True, **options)
    y, imported = in_a_process(path, inputs, "another cache", **options)
    assert y == expected
    assert not {"llvmlite", "delegate.lowering"}.intersection(imported)


@pytest.mark.parametrize("name", MODELS)
def test_a_restored_network_has_every_member(tmp_path, name):
    declared, body, inputs, expected = MODELS[name]
    path = saved(tmp_path, declared, body)
    cold, warm = (delegate.load(delegate.onnx.load(path)) for _ in range(2))
    path.unlink()
    for network in cold, warm:
        assert network.run(inputs)["y"].tolist() == expected

    def names(stages):
        return [[node.name for node in stage.nodes] for stage in stages]

    assert names(warm.stages) == names(cold.stages) == names(stage for stage, _ in warm.profile(inputs))
    assert (len(warm.boxes()), len(warm.placements)) == (len(cold.boxes()), len(cold.placements))
    assert [x.type for x in (*warm.inputs.values(), *warm.results)] == [
        x.type for x in (*cold.inputs.values(), *cold.results)
    ]


def test_a_new_segment_finds_the_constants_of_a_restored_one(tmp_path):
    path = saved(tmp_path, "bool c, float[n] x", f"u = Neg(w)  v = Add(u, u)  y = {IF}")
    assert y_of(delegate.onnx.load(path), {"c": True, "x": [7]}) == [7, -2, -4]
    assert y_of(delegate.onnx.load(path), {"c": False, "x": [7]}) == [-2, -4]


EXTERNAL = {"save_as_external_data": True, "location": "weights", "size_threshold": 0}


@pytest.mark.parametrize("how", [{}, EXTERNAL], ids=["one file", "external data"])
def test_a_graph_keeps_the_bytes_that_it_was_loaded_from(tmp_path, how):
    path = saved(tmp_path, "float[n, 2] x", "y = Add(x, w)", **how)
    assert y_of(delegate.onnx.load(path), {"x": [[0, 0]]}) == [[1, 2]]
    unparsed = delegate.onnx.load(path)
    (tmp_path / "weights").unlink(missing_ok=True)
    saved(tmp_path, "float[n, 2] x", "y = Add(x, w)", -W, **how)
    assert y_of(unparsed, {"x": [[0, 0]] * 2}) == [[1, 2]] * 2
    for length in 1, 2:
        assert y_of(delegate.onnx.load(path), {"x": [[0, 0]] * length}) == [[-1, -2]] * length


def test_missing_external_data_is_still_an_error_of_load(tmp_path):
    path = saved(tmp_path, "float[2] x", "y = Add(x, w)", **EXTERNAL)
    delegate.load(delegate.onnx.load(path))
    (tmp_path / "weights").unlink()
    with pytest.raises(InputError, match="weights"):
        delegate.onnx.load(path)


def test_an_edit_does_not_get_the_code_of_the_plain_model(tmp_path, monkeypatch):
    monkeypatch.setattr("delegate.runtime.network.graph_key", graph_key)  # conftest.py turns this cache off
    path = saved(tmp_path, "float[2] x", "y = Add(x, w)")
    assert y_of(delegate.onnx.load(path), {"x": [0, 0]}) == [1, 2]
    graph = delegate.onnx.load(path)
    graph.outputs["y"] = graph.apply(ops.Neg(), graph.outputs["y"])
    assert y_of(graph, {"x": [0, 0]}) == [-1, -2]
    assert y_of(delegate.onnx.load(path), {"x": [0, 0]}) == [1, 2]


def test_a_repeated_shape_gives_new_arrays_and_still_checks_them():
    network = delegate.load(delegate.onnx.load(model("float[n, 2] x", "y = Add(x, w)", w=W)))
    x = np.arange(4, dtype="f").reshape(2, 2)
    results = [network.run({"x": given})["y"] for given in (x, -x, x.T, x[:1], x)]
    assert [y.tolist() for y in results] == [(given + W).tolist() for given in (x, -x, x.T, x[:1], x)]
    with pytest.raises(delegate.ExecutionError, match="was given float64"):
        network.run({"x": x.astype(float)})
