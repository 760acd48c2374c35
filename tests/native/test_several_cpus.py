"""One compiled file for several CPUs: each loader takes the best code that it can run, or says why there is none."""

import importlib
import platform
import warnings

import numpy as np
import pytest
from helpers import DIGITS, X, feed, sandwich_graph, sandwich_model
from native.building import run_example
from native.models import RELEASED, int8_network, written

import delegate
from delegate import tools
from delegate.runtime.graph_key import graph_key
from delegate.testing import Model, open_interpreter
from delegate.testing.families.convolution import Layer, conv_2d
from delegate.testing.families.weighted import SCHEMES
from delegate.tflite.run.compiler import SubgraphCompiler
from delegate_backends.cpuacc import CpuAcc
from delegate_backends.cpuacc.target import TARGET_NAMES, host_target, named_target

pytestmark = pytest.mark.only_on("CpuAcc")

LEAST, FOREIGN = ("sse2", "neon") if platform.machine() == "x86_64" else ("neon", "sse2")
RUNNABLE = [name for name in TARGET_NAMES if host_target().can_run(named_target(name))]


def float_layer():
    conv_2d(model := Model(0), SCHEMES["float32"], Layer((1, 4, 4, 256), (256, 1, 1, 256)))
    return model


@pytest.fixture
def only_the_file(tmp_path, monkeypatch):
    """After a call, nothing can be compiled or found in the cache. Its result lists the targets that were loaded."""
    loaded, restore = [], CpuAcc.restore

    def recording(self, blobs):
        loaded.append(blobs[0].data.tobytes())
        return restore(self, blobs)

    def forbid():
        monkeypatch.setenv("DELEGATE_CACHE_DIR", str(tmp_path / "empty"))
        monkeypatch.delattr(SubgraphCompiler, "compile")
        monkeypatch.delattr(CpuAcc, "_compile")
        monkeypatch.setattr(CpuAcc, "restore", recording)
        return lambda: {name for name in TARGET_NAMES for code in loaded if str(named_target(name)).encode() in code}

    return forbid


def test_each_x86_cpu_takes_its_own_code(for_x86, tmp_path):
    """Only one of the two has fused multiply-adds, so the last bits tell which ran."""
    inputs, _ = written(float_layer(), tmp_path / "model.tflite")

    def answer(cpu, target):
        tools.compile(tmp_path / "model.tflite", tmp_path / "file", target=target)
        done = run_example(["qemu-x86_64", "-cpu", cpu, for_x86 / "example"], tmp_path / "file", inputs, tmp_path)
        assert done.returncode == 0, done.stderr
        return (tmp_path / "output").read_bytes()

    plain, fused = answer("Haswell", "sse2"), answer("Haswell", "avx2")
    assert plain != fused
    for targets in "sse2,avx2", "avx512,avx2,neon,sse2":
        assert (answer("Nehalem", targets), answer("Haswell", targets)) == (plain, fused)


@pytest.mark.parametrize("cpu", ["cortex-a53", "cortex-a76", "max"])
def test_one_file_gives_the_references_bytes_on_each_arm_cpu(for_arm, tmp_path, cpu):
    inputs, (expected,) = written(int8_network(), tmp_path / "model.tflite")
    tools.compile(tmp_path / "model.tflite", tmp_path / "file", target=["neon-dot", "neon", "neon-i8mm"])
    done = run_example(["qemu-aarch64", "-cpu", cpu, for_arm / "example"], tmp_path / "file", inputs, tmp_path)
    assert (done.returncode, done.stderr) == (0, "")
    assert (tmp_path / "output").read_bytes() == expected.tobytes()


def test_the_library_names_every_target_that_does_not_fit(for_arm, tmp_path):
    tools.compile(DIGITS, tmp_path / "file", target="sse2,neon-dot")
    done = run_example(["qemu-aarch64", "-cpu", "cortex-a72", for_arm / "example"], tmp_path / "file", [], tmp_path)
    assert done.returncode == 1
    assert all(part in done.stderr for part in ("(neon-dot); x86_64", "(sse2)", "with a lesser --target"))


def test_weights_that_are_packed_alike_are_stored_once(tmp_path):
    written(float_layer(), tmp_path / "model.tflite")
    one, two = (tools.compile(tmp_path / "model.tflite", tmp_path / "f", target=x) for x in ("neon", "neon,neon-dot"))
    assert two.bytes - one.bytes < 256 * 256 * 4 / 2


@pytest.mark.parametrize("cpu", [RUNNABLE[0], RUNNABLE[-1]], ids=["least", "best"])
def test_a_delegate_takes_the_best_code_for_each_shape_in_the_range(tmp_path, monkeypatch, only_the_file, cpu):
    batches = [np.random.default_rng(n).integers(-128, 128, (n, 8, 8, 1), np.int8) for n in (7, 1, 9, 2)]
    targets = [FOREIGN, LEAST, RUNNABLE[-1]]
    tools.compile(DIGITS, tmp_path / "file", target=targets, shapes=[(range(1, 10), 8, 8, 1)])
    loaded = only_the_file()
    monkeypatch.setenv("DELEGATE_CPU_TARGET", cpu)
    ours = open_interpreter(DIGITS.read_bytes(), delegate.Delegate(cached_network_filepath=tmp_path / "file"))
    for batch in batches:
        np.testing.assert_array_equal(feed(ours, [batch]), feed(open_interpreter(DIGITS.read_bytes()), [batch]))
    assert loaded() == {cpu}


def test_a_graph_runs_from_a_file_for_a_lesser_cpu(tmp_path, monkeypatch, only_the_file):
    monkeypatch.setattr("delegate.runtime.network.graph_key", graph_key)
    path = {"cached_network_filepath": tmp_path / "file"}
    for target in FOREIGN, LEAST:
        delegate.load(sandwich_graph(), save_cached_network=True, cpu_target=target, **path)
    loaded = only_the_file()
    assert delegate.load(sandwich_graph(), **path).run({"x": X})["y"].tolist() == [0, 4, 8, 12, 16, 20]
    assert (loaded(), len(tools.describe(tmp_path / "file").targets)) == ({LEAST}, 2)


def test_what_the_file_lacks_is_compiled_for_this_cpu(tmp_path, monkeypatch):
    tools.compile(DIGITS, tmp_path / "file", target=LEAST)
    compiled, compile_ = [], CpuAcc._compile
    monkeypatch.setenv("DELEGATE_CACHE_DIR", str(tmp_path / "empty"))
    monkeypatch.setattr(CpuAcc, "_compile", lambda *given: compiled.append(given[-1]) or compile_(*given))
    ours = delegate.Delegate(cached_network_filepath=tmp_path / "file")
    feed(open_interpreter(sandwich_model().serialize(), ours), [X])
    assert compiled == [CpuAcc(ours.options).target]


@pytest.mark.parametrize("is_released", [False, True])
def test_a_file_for_other_cpus_is_a_warning_in_python(tmp_path, host, is_released):
    path = RELEASED / f"convolution.{FOREIGN}" if is_released else tmp_path / "file"
    tools.compile(DIGITS, tmp_path / "file", target=FOREIGN)
    load_delegate = importlib.import_module(f"{host}.interpreter").load_delegate
    for open_file in (
        lambda: delegate.Delegate(cached_network_filepath=path),
        lambda: delegate.load(sandwich_graph(), cached_network_filepath=path),
        lambda: load_delegate(delegate.library_path(), {"cached-network-filepath": str(path)}),
    ):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            open_file()
        assert ["is not used: it was compiled for another CPU" in str(each.message) for each in caught] == [True]
