"""LiteRT's CompiledModel, with a delegate as its accelerator. tflite-runtime has none, so no test here takes `host`."""

import gc
import sys
import tempfile
import weakref

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.compiled_model import CompiledModel
from bundles import write_bundle
from helpers import DIGITS, FLOAT, OnlyAdd, X, add, run_python, sandwich_model

import delegate
from delegate.testing import Model, open_interpreter
from delegate.testing.runner import invoke

QUADRUPLED = (4 * X).ravel().tolist()


@pytest.fixture
def path(tmp_path):
    (tmp_path / "model.tflite").write_bytes(sandwich_model().serialize())
    return tmp_path / "model.tflite"


def run(model, array, size=None):
    inputs, outputs = model.create_input_buffers(0), model.create_output_buffers(0)
    inputs[0].write(array.ravel())
    model.run_by_index(0, inputs, outputs)
    return outputs[0].read(size or array.size, array.dtype.type).tolist()


def placement(model):
    return [node.backend for node in model.delegate.report()]


def test_a_stock_compiled_model_is_bit_exact(backend, capfd):
    model = delegate.compiled_model(DIGITS, [backend], disable_tflite_runtime_fallback=True)
    image = np.random.default_rng(0).integers(-128, 128, (1, 8, 8, 1), np.int8)
    reference = open_interpreter(DIGITS.read_bytes())
    reference.allocate_tensors()
    assert type(model) is CompiledModel
    assert run(model, image, 10) == invoke(reference, [image])[0].ravel().tolist()
    assert placement(model) == [backend] * 9
    assert model.is_fully_accelerated()
    assert "buffer requirements" not in capfd.readouterr().err


@pytest.mark.only_on("CpuAcc")
def test_a_branch_is_claimed_though_litert_renames_the_signatures_tensors(tmp_path):
    main, branch = Model(), Model()
    add(branch, x := branch.input(X.shape, FLOAT), x)
    x = main.input(X.shape, FLOAT)
    doubled = main.op("IF", [main.constant([True], "bool"), x], FLOAT, schema.IfOptionsT(1, 1))
    y = add(main, doubled, doubled)
    doubled.shape = y.shape = X.shape
    signature = schema.SignatureDefT([schema.TensorMapT("x", x.index)], [schema.TensorMapT("y", y.index)], "serve", 0)
    (tmp_path / "model.tflite").write_bytes(main.serialize(branch, signatures=[signature]))
    model = delegate.compiled_model(tmp_path / "model.tflite")
    assert (run(model, X), placement(model)) == (QUADRUPLED, ["CpuAcc"] * 2)


def test_declined_nodes_stay_with_litert_and_both_get_the_threads(path, register, monkeypatch):
    seen = []

    class Watching(OnlyAdd):
        name = "Watching"

        def compile(self, graph):
            seen.append(self.options.number_of_threads)
            return super().compile(graph)

    def take(self, subgraph, take=delegate.Delegate._take):
        seen.append(subgraph.context.recommended_num_threads)
        take(self, subgraph)

    register(Watching)
    monkeypatch.setattr(delegate.Delegate, "_take", take)
    model = delegate.compiled_model(path, "Watching", number_of_threads=3)
    assert run(model, X) == QUADRUPLED
    assert placement(model) == ["Watching", None, "Watching"]
    assert seen == [3, 3, 3]  # LiteRT's, and that of each partition


@pytest.mark.parametrize("excluded", ["", "MUL", "ADD,MUL"])
def test_an_input_can_be_resized(backend, tmp_path, excluded):
    built = Model()
    x = built.input((1, 3), FLOAT, signature=(-1, 3))
    built.op("MUL", [add(built, x, x), x], FLOAT, schema.MulOptionsT())
    for tensor in built.tensors:
        tensor.shape, tensor.signature = x.shape, x.signature
    (tmp_path / "model.tflite").write_bytes(built.serialize())
    model = delegate.compiled_model(tmp_path / "model.tflite", [backend], exclude_ops=excluded)
    del model.delegate  # LiteRT may offer the nodes again
    for array in X[:1], X:
        model.resize_input_tensor(0, array.shape)
        assert run(model, array) == (2 * array * array).ravel().tolist()


def test_a_bundle_opens(tmp_path):
    bundle = write_bundle(tmp_path / "model.litertlm", {"PREFILL_DECODE": sandwich_model().serialize()})
    model = delegate.compiled_model(bundle, "CpuRef")
    bundle.unlink()
    assert (run(model, X), placement(model)) == (QUADRUPLED, ["CpuRef"] * 3)


def test_threads_open_models_with_and_without_us(path):
    """In a process of its own, since a deadlock would hold the GIL."""
    source = """
import sys, delegate
from concurrent.futures import ThreadPoolExecutor
from ai_edge_litert.compiled_model import CompiledModel

def declined(excluded):
    model = delegate.compiled_model(sys.argv[1], "CpuRef", exclude_nodes=[excluded])
    CompiledModel.from_file(sys.argv[1]).close()
    model.run_by_index(0, model.create_input_buffers(0), model.create_output_buffers(0))
    return [node.backend for node in model.delegate.report()].index(None)

with ThreadPoolExecutor(4) as pool:
    print(list(pool.map(declined, [0, 1, 2] * 4)))
"""
    assert run_python(source, path, timeout=120) == f"{[0, 1, 2] * 4}\n"


@pytest.mark.parametrize("excluded", ["", "0-2"])
def test_the_delegate_lives_as_long_as_litert_has_it(path, excluded):
    model = delegate.compiled_model(path, "CpuRef", exclude_nodes=excluded)
    ours = weakref.ref(vars(model).pop("delegate"))
    gc.collect()
    assert ours()
    assert run(model, X) == QUADRUPLED
    model.close()
    gc.collect()
    assert ours() is None


def test_the_report_outlives_the_model(path):
    with delegate.compiled_model(path, "CpuRef") as model:
        run(model, X)
    assert placement(model) == ["CpuRef"] * 3


def test_a_process_exits_with_models_still_open(backend):
    source = """
import sys, delegate
opening = delegate.compiled_model
print([name for name in ("ai_edge_litert", "numba", "flatbuffers") if name in sys.modules])
model, in_a_cycle = (opening(sys.argv[1], sys.argv[2], number_of_threads=2) for _ in range(2))
in_a_cycle.itself = in_a_cycle
for each in model, in_a_cycle:
    each.run_by_index(0, each.create_input_buffers(0), each.create_output_buffers(0))
"""
    assert run_python(source, DIGITS, backend) == "[]\n"


def test_no_temporary_file_stays(path, tmp_path, monkeypatch):
    (folder := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    model = delegate.compiled_model(path, "CpuRef")
    assert list(folder.iterdir()) == []
    assert run(model, X) == QUADRUPLED


def test_our_errors_reach_the_caller_as_they_are(path, register):
    with pytest.raises(delegate.OptionError, match="did you mean 'number_of_threads'"):
        delegate.compiled_model(path, "CpuRef", number_of_thread=2)
    with pytest.raises(delegate.UnsupportedError, match=r"fallback is disabled.*it only adds"):
        delegate.compiled_model(path, "OnlyAdd", disable_tflite_runtime_fallback=True)
    assert placement(delegate.compiled_model(path, "CpuRef")) == ["CpuRef"] * 3


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("absent.tflite", None, "No such file"),
        ("absent.litertlm", None, "No such file"),
        ("page.tflite", b"<html></html>", "it is neither a TFLite model nor a .litertlm bundle"),
        ("cut.tflite", DIGITS.read_bytes()[:1000], "LiteRT cannot open it"),
        ("cut.litertlm", b"LITERTLM", "the bundle is cut short"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_named(tmp_path, name, content, message):
    if content:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(delegate.InputError, match=f"{name}: {message}"):
        delegate.compiled_model(tmp_path / name, "CpuRef")


def test_a_litert_without_compiled_model_is_an_error(path, monkeypatch):
    monkeypatch.setitem(sys.modules, "ai_edge_litert.compiled_model", None)
    with pytest.raises(delegate.BackendUnavailableError, match=r"lacks the interface.*install ai-edge-litert"):
        delegate.compiled_model(path, "CpuRef")


def test_a_litert_that_passes_over_the_library_is_an_error(path, monkeypatch):
    from ai_edge_litert.environment import Environment

    create = Environment.create
    monkeypatch.setattr(Environment, "create", lambda runtime_path: create(runtime_path=str(path.parent)))
    with pytest.raises(delegate.BackendUnavailableError, match=r"another version of it; install ai-edge-litert"):
        delegate.compiled_model(path, "CpuRef")
