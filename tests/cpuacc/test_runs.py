"""What threads, fast math and the cache may change, and what they may not."""

import os
from pathlib import Path

import numpy as np
import pytest
from cpuacc.layers import Layers, small_network
from helpers import run_python

import delegate
from delegate.testing import Tolerance, assert_matches

pytestmark = pytest.mark.only_on("CpuAcc")

TESTS = Path(__file__).parents[1]
DTYPES = pytest.mark.parametrize("dtype", ["float32", "int8"])
ON_THREADS = """
import sys
import numpy as np
import delegate
from cpuacc.layers import small_network

graph, feed = small_network(sys.argv[1])
feeds = [feed, {"x": feed["x"][:, ::-1]}]  # in turn, so that a task left undone leaves a wrong value behind
alone = [delegate.load(graph, ["CpuAcc"]).run(each) for each in feeds]
for threads in (2, 5):
    network = delegate.load(graph, ["CpuAcc"], number_of_threads=threads)
    print(network._loaded.pipeline._backends[0]._team.size)
    for turn in range(20):
        for name, result in network.run(feeds[turn % 2]).items():
            np.testing.assert_array_equal(result, alone[turn % 2][name])
"""
COUNTING_COMPILATIONS = """
import zlib
import sys
import delegate
from cpuacc.layers import small_network

graph, feed = small_network("int8")
results = delegate.load(graph, ["CpuAcc"]).run(feed)
print(int("llvmlite" in sys.modules), zlib.crc32(b"".join(result.tobytes() for result in results.values())))
"""


@DTYPES
def test_a_network_matches_the_reference(dtype):
    graph, feed = small_network(dtype)
    actual, expected = (delegate.load(graph, [name]).run(feed) for name in ("CpuAcc", "CpuRef"))
    for name in expected:
        assert_matches(actual[name], expected[name], Tolerance(of_largest=1e-5), name)


@pytest.mark.parametrize(
    ("dtype", "pool", "workers"), [("int8", "2", "2 2"), ("int8", "5", "2 5"), ("float32", "5", "2 5")]
)
def test_threads_change_no_bit(dtype, pool, workers):
    """A pool smaller than the request limits the workers."""
    assert (
        run_python(ON_THREADS, dtype, cwd=TESTS, env={**os.environ, "NUMBA_NUM_THREADS": pool}).split()
        == workers.split()
    )


def exact_and_fast(graph, feed):
    return [delegate.load(graph, ["CpuAcc"], enable_fast_math=fast).run(feed) for fast in (False, True)]


@pytest.mark.parametrize("layer", [lambda net: net.conv(net.input, 83), lambda net: net.depthwise(net.input)])
def test_fast_math_moves_an_integer_layer_by_one_step_at_most(layer):
    net = Layers((1, 20, 21, 40), "int8")
    exact, fast = exact_and_fast(net.finished(layer(net)), net.feed)
    steps = np.abs(fast["0"].astype(int) - exact["0"])
    assert steps.max() <= 1
    assert steps.mean() < 0.02


@DTYPES
def test_fast_math_keeps_a_network_close(dtype):
    """bfloat16 has 8 bits, as the integers do, and each of the seven layers may be off by the last of them."""
    exact, fast = exact_and_fast(*small_network(dtype))
    for name in exact:
        assert_matches(fast[name].astype(float), exact[name].astype(float), Tolerance(of_largest=7 / 256), name)


def test_fast_math_in_a_process_that_knows_no_bfloat16():
    source = """
import numpy as np, delegate
graph = delegate.Graph()
weights = graph.constant(np.ones((32, 32), np.float32))
graph.output("y", graph.apply(delegate.ops.FullyConnected(), graph.input("x", (1, 32), "float32"), weights))
print(delegate.load(graph, "CpuAcc", enable_fast_math=True).run({"x": np.ones((1, 32), np.float32)})["y"][0, 0])
"""
    assert float(run_python(source)) == 32


def test_a_second_process_compiles_nothing(tmp_path):
    def run(seed):
        environment = {**os.environ, "DELEGATE_CACHE_DIR": str(tmp_path), "PYTHONHASHSEED": seed}
        return [int(word) for word in run_python(COUNTING_COMPILATIONS, cwd=TESTS, env=environment).split()]

    compiled, answer = run("1")
    assert compiled > 0
    assert run("2") == [0, answer]


def test_another_llvmlite_compiles_its_own_kernels(tmp_path):
    source = """
import sys
from delegate.backend.machine_code import Machine, compile_image, host_architecture
try:
    compile_image(["define void @nothing() #0 { ret void }"], Machine(host_architecture()))
    print("llvmlite" in sys.modules)
except ImportError:  # the other one has nothing but a version
    print(True)
"""
    environment = {**os.environ, "DELEGATE_CACHE_DIR": str(tmp_path / "cache")}
    assert [run_python(source, env=environment).strip() for _ in range(2)] == ["True", "False"]
    (other := tmp_path / "llvmlite").mkdir()
    (other / "__init__.py").touch()
    (other / "_version.py").write_text("version = '99'")
    assert run_python(source, env={**environment, "PYTHONPATH": str(tmp_path)}).strip() == "True"
