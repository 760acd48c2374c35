"""What a start does with an empty cache and with a filled one, and what may never share an entry."""

import collections
import dataclasses
import gc
import json
import os
from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from helpers import DIGITS, FLOAT, X, add, feed, run_python, sandwich_model

import delegate
from delegate.backend import Blob, DiskCache, Workload
from delegate.lowering.builder import LOWERINGS
from delegate.testing import Kind, Model, all_cases, open_interpreter
from delegate.testing.runner import REFERENCE_HOST, invoke, reference_outputs
from delegate.tflite.importer.importer import Importer
from delegate_backends.cpuacc import CpuAcc
from delegate_backends.cpuref import CpuRef

ON_CPU = pytest.mark.only_on("CpuAcc")
CACHING = pytest.mark.parametrize("name", [pytest.param(x, marks=pytest.mark.only_on(x)) for x in ("CpuAcc", "GpuAcc")])
START = """
import json, sys
from ai_edge_litert.interpreter import Interpreter
import delegate
model, backends, options = sys.argv[1:]
ours = delegate.Delegate(backends, **json.loads(options))
interpreter = Interpreter(model, experimental_delegates=[ours])
interpreter.allocate_tensors()
interpreter.tensor(interpreter.get_input_details()[0]["index"])().fill(3)
interpreter.invoke()
answer = interpreter.get_tensor(interpreter.get_output_details()[0]["index"]).tolist()
print(json.dumps([answer, list(map(str, ours.report())), list(sys.modules)]))
"""
COMPILING = {"delegate.graph", "delegate.lowering", "llvmlite", "ml_dtypes", "numba"}


def start(cache, backends="CpuAcc", **options):
    """In a new process: the answer, the report, and which of the modules that compile were imported."""
    environment = {**os.environ, "DELEGATE_CACHE_DIR": str(cache)}
    output = run_python(START, DIGITS, backends, json.dumps(options), env=environment)
    answer, report, modules = json.loads(output)
    return answer, report, COMPILING & set(modules)


def opened(content, host, backends="CpuAcc", **options):
    interpreter = open_interpreter(content, delegate.Delegate(backends, **options), host)
    interpreter.allocate_tensors()
    return interpreter


def dense_model(weights, activation=0):
    model = Model()
    x = model.input((1, weights.shape[1]), FLOAT, signature=(-1, weights.shape[1]))
    options = schema.FullyConnectedOptionsT(fusedActivationFunction=activation)
    model.op("FULLY_CONNECTED", [x, model.constant(weights, FLOAT)], FLOAT, options).shape = (1, len(weights))
    return model.serialize()


@CACHING
@pytest.mark.parametrize("options", [{}, {"number_of_threads": 2}], ids=str)
def test_a_warm_start_builds_no_graph(tmp_path, name, options):
    *cold, imported = start(tmp_path, f"{name},CpuRef", **options)
    assert imported == {"delegate.graph", "delegate.lowering", *(["llvmlite"] if name == "CpuAcc" else [])}
    assert start(tmp_path, f"{name},CpuRef", **options) == (*cold, set())


@ON_CPU
def test_a_cached_network_is_a_warm_start_on_any_number_of_threads(tmp_path):
    path = str(tmp_path / "network")
    *saved, _ = start(tmp_path / "first", cached_network_filepath=path, save_cached_network=True)
    assert start(tmp_path / "second", cached_network_filepath=path, number_of_threads=2) == (*saved, set())
    assert not (tmp_path / "second").exists()


@ON_CPU
def test_a_miss_imports_and_lowers_each_node_once(monkeypatch, host):
    counts, translate = collections.Counter(), Importer._translate

    def counted(function, describe):
        return lambda first, node: counts.update([describe(node)]) or function(first, node)

    monkeypatch.setattr(Importer, "_translate", counted(translate, lambda node: ("imported", node.index)))
    for op, lowering in LOWERINGS.items():
        monkeypatch.setitem(LOWERINGS, op, counted(lowering, lambda node: ("lowered", node.name)))
    opened(DIGITS.read_bytes(), host)
    assert collections.Counter(what for what, _ in counts) == {"imported": 9, "lowered": 9}
    assert set(counts.values()) == {1}


@CACHING
def test_models_that_differ_in_one_thing_share_no_entry(host, name, compilations):
    weights, x = np.ones((40, 64), np.float32), -np.ones((1, 64), np.float32)
    other = weights.copy()
    other[-1, -1] = 2
    for content, last in (dense_model(weights), -64), (dense_model(other), -65), (dense_model(weights, 1), 0):
        for _ in range(2):
            assert invoke(opened(content, host, name), [x])[0][0, -1] == last
    opened(dense_model(weights), host, name, enable_fast_math=True)
    assert len(compilations) == 4


@CACHING
def test_an_excluded_node_is_part_of_the_key(host, name):
    for excluded in (), "1", "0", (), "1":
        ours = delegate.Delegate(name, exclude_nodes=excluded)
        interpreter = open_interpreter(sandwich_model().serialize(), ours, host)
        interpreter.allocate_tensors()
        assert invoke(interpreter, [X])[0].tolist() == [0, 4, 8, 12, 16, 20]
        assert [node.number for node in ours.report() if not node.backend] == list(excluded)


@ON_CPU
def test_one_scale_is_part_of_the_key(host):
    for scale in 1.0, 2.0:
        model = Model()
        model.op("DEQUANTIZE", [model.input((1,), Kind.quantized("int8", delegate.Quantization(scale)))], FLOAT)
        assert invoke(opened(model.serialize(), host), [np.int8([3])])[0].tolist() == [3 * scale]


@CACHING
def test_every_kind_of_op_is_restored_to_the_same_bytes(host, name, compilations):
    for case in list({case.build: case for case in all_cases()}.values())[:: 1 if name == "CpuAcc" else 8]:
        model = case.model()
        inputs = model.random_inputs()
        reference_outputs(model, [inputs])
        if case.model().may_decline or not opens(model, host):
            continue
        cold = invoke(opened(model.serialize(), host, name), inputs)
        compilations.clear()
        warm = invoke(opened(model.serialize(), host, name), inputs)
        assert [x.tobytes() for x in warm] == [x.tobytes() for x in cold], case.name
        has_probe = any(node.op in ("SLICE", "STRIDED_SLICE") for node in model.nodes)
        assert has_probe or not compilations, case.name


def opens(model, host):
    if host != REFERENCE_HOST and any(tensor.blocks for tensor in model.tensors):
        return None  # it would drop their scales
    try:
        return open_interpreter(model.serialize(), host=host, resolver="BUILTIN_WITHOUT_DEFAULT_DELEGATES")
    except ValueError:  # an older host lacks the op
        return None


@CACHING
def test_a_new_shape_after_a_warm_start_still_has_its_folded_constants(host, name, compilations):
    model = Model()
    x = model.input((1, 3), FLOAT, signature=(-1, 3))
    weights = model.op("DEQUANTIZE", [model.constant([1, 2, 3], "float16")], FLOAT)
    weights.shape = (3,)
    add(model, x, weights).shape = (1, 3)
    opened(model.serialize(), host, name)
    warm = opened(model.serialize(), host, name)
    assert len(compilations) == 1
    assert feed(warm, [X])[0].tolist() == [[1, 3, 5], [4, 6, 8]]


@ON_CPU
def test_weights_are_one_mapped_file_for_all_shapes_and_interpreters(host, tmp_path, monkeypatch):
    monkeypatch.setenv("DELEGATE_CACHE_DIR", str(tmp_path / "cache"))
    weights = np.random.default_rng(1).normal(size=(512, 1024)).astype(np.float32)
    interpreters = [opened(dense_model(weights), host) for _ in range(3)]
    for interpreter, rows in zip(interpreters * 2, (2, 40, 7, 100, 3, 64), strict=True):
        np.testing.assert_array_equal(feed(interpreter, [np.eye(rows, 1024, dtype=np.float32)])[0], weights.T[:rows])
    (packed,) = (path for path in DiskCache().folder.iterdir() if path.stat().st_size >= weights.nbytes)
    assert Path("/proc/self/maps").read_text().count(str(packed)) == 1
    del interpreters, interpreter
    gc.collect()
    assert str(packed) not in Path("/proc/self/maps").read_text()


class Constant(Workload):
    def __init__(self, blob):
        self.blob = blob

    def run(self, inputs, outputs):
        outputs[0][...] = self.blob.data.view(np.float32)

    def save(self):
        return [self.blob]


def test_a_plugin_opts_in_with_a_key_and_a_subclass_does_not_inherit_that(register, host):
    @dataclasses.dataclass(frozen=True)
    class Own(delegate.Options):
        answer: int = 1

    class Caching(CpuRef):
        name, options_type, version, compiled = "Caching", Own, 1, 0

        def cache_key(self):
            return str(self.version)

        def compile(self, graph):
            Caching.compiled += 1
            return Constant(Blob.of(np.float32([self.options.answer * self.version])))

        def restore(self, blobs):
            return Constant(*blobs)

    class Derived(Caching):
        name = "Derived"

    def answer_and_count(name, **options):
        return invoke(opened(sandwich_model().serialize(), host, name, **options), [X])[0][0], Caching.compiled

    register(Caching), register(Derived)
    assert [answer_and_count("Caching") for _ in range(2)] == [(1, 1), (1, 1)]
    assert answer_and_count("Caching", answer=5) == (5, 2)
    Caching.version = 2
    assert answer_and_count("Caching") == (2, 3)
    assert [answer_and_count("Derived") for _ in range(2)] == [(2, 4), (2, 5)]


@ON_CPU
def test_a_backend_that_failed_is_tried_again_at_the_next_start(host, monkeypatch):
    def fail(self, graph):
        raise delegate.BackendUnavailableError("it is busy")

    monkeypatch.setattr(CpuRef, "compile", fail)
    for _ in range(2):
        with pytest.warns(delegate.BackendWarning, match="CpuRef cannot run this graph: it is busy"):
            opened(sandwich_model().serialize(), host, ["CpuRef", CpuAcc.name])
