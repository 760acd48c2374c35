"""Attention is fused and blockwise weights stay packed: what runs, and the memory that it takes."""

import gc
import json
import weakref

import numpy as np
import pytest
from gpuacc.devices import KINDS, add_blockwise, compare_with_reference, labels, use

import delegate
from delegate import Graph, ops
from delegate.backend import Blob, Options
from delegate.testing import Tolerance
from delegate_backends.gpuacc import GpuAcc
from delegate_backends.gpuacc.link import tuning

pytestmark = pytest.mark.only_on("GpuAcc")

SUMS = Tolerance(of_largest=1e-5)


def attention(rows, length, depth=16, width=16):
    graph = Graph()
    shapes = {"queries": (2, rows, depth), "keys": (2, length, depth), "values": (2, length, width)}
    operands = (graph.input(name, shape, "float32") for name, shape in shapes.items())
    graph.output("y", graph.apply(ops.Attention(depth**-0.5), *operands))
    return graph


def blockwise(rows, bits=4):
    graph = Graph()
    graph.output("y", add_blockwise(graph, graph.input("x", (rows, 512), "float32"), bits, 256, 32))
    return graph


def load(graph, **options):
    return delegate.load(graph, ["GpuAcc"], **options)


def executable(network):
    return network.stages[0].workload._executable


def device_bytes(network, role=None):
    return sum(block.nbytes for block in executable(network).blocks if role in (None, block.role))


@pytest.mark.parametrize("rows", [1, 40])
def test_attention_is_one_kernel_for_all_lengths(rows):
    short, long = (compare_with_reference(attention(rows, length), SUMS) for length in (1100, 1301))
    assert labels(short) == ["attention"]
    assert executable(short).source == executable(long).source


def test_the_memory_of_attention_is_linear_in_the_length():
    first, second, third = (device_bytes(load(attention(length, length))) for length in (1000, 2000, 3000))
    assert third - second == second - first == 1000 * 4 * (2 * 16 * 4)  # three operands and the result


@pytest.mark.parametrize(("local_bytes", "depth", "width"), [(1 << 10, 16, 16), (32 << 10, 2000, 1100)])
def test_attention_stays_fused_where_no_tile_fits_local_memory(monkeypatch, local_bytes, depth, width):
    use(monkeypatch, {**KINDS["gpu"], "local_bytes": local_bytes})
    assert labels(compare_with_reference(attention(9, 30, depth, width), SUMS)) == ["attention"]


@pytest.mark.parametrize("rows", [1, 20])
def test_an_infinite_last_value_stays_infinite_in_a_tile_that_is_not_full(monkeypatch, rows):
    use(monkeypatch, KINDS["gpu"])
    values = np.ones((2, 37, 16), np.float32)
    values[:, -1, 3] = np.inf
    compare_with_reference(attention(rows, 37), SUMS, {"values": values})


def test_attention_reads_and_writes_halves():
    graph, rng = Graph(), np.random.default_rng(0)

    def project(x):
        return graph.apply(ops.FullyConnected(), x, graph.constant(rng.standard_normal((32, 32), np.float32) / 6))

    x = graph.input("x", (48, 32), "float32")
    graph.output("y", project(graph.apply(ops.Attention(0.2), project(x), project(x), project(x))))
    halved = compare_with_reference(graph, Tolerance(of_largest=3e-3), reduce_fp32_to_fp16=True)
    assert 2 * device_bytes(halved, "temporaries") == device_bytes(load(graph), "temporaries")


@pytest.mark.parametrize(("graph", "name"), [(attention(20, 50), "attention"), (blockwise(8), "blockwise product")])
def test_a_tuned_schedule_is_right_and_is_found_again(monkeypatch, tmp_path, graph, name):
    use(monkeypatch, {**KINDS["gpu"], "heavy_work": 50_000})
    times, path = iter([9, 9, 9, 1]), tmp_path / "tuned.json"
    monkeypatch.setattr(tuning, "measure", lambda queue, command: next(times))
    tuned = compare_with_reference(graph, SUMS, gpu_tuning_level=1, gpu_tuning_file=path)
    ((problem,),) = json.loads(path.read_text())["devices"].values()
    assert problem.startswith(name)
    assert executable(load(graph, gpu_tuning_file=path)).source == executable(tuned).source
    assert executable(load(graph)).source != executable(tuned).source


@pytest.mark.parametrize("bits", [2, 4, 8])
def test_blockwise_weights_stay_packed(bits):
    network = compare_with_reference(blockwise(1, bits), SUMS)
    assert labels(network)[-1] == "blockwise product"  # with its epilogue
    weights, scales, weight_sums = 256 * 512 * bits // 8, 256 * 16 * 2, 256 * 4
    signs = 128  # the two factors with which one pass finds a row's range, aligned
    assert device_bytes(network, "constants") == weights + scales + weight_sums + signs


def test_prefill_and_decode_share_their_weights_until_both_are_gone(monkeypatch):
    def copies_of_the_weights():
        gc.collect()
        return [buffer for buffer in device.constants.values() if buffer.size == 256 * 512 // 2]

    device = use(monkeypatch, constants=weakref.WeakKeyDictionary())
    prefill, decode = (compare_with_reference(blockwise(rows), SUMS) for rows in (24, 1))
    (shared,) = copies_of_the_weights()
    assert shared in prefill.stages[0].workload._buffers
    del prefill
    assert copies_of_the_weights() == [shared]
    assert shared in decode.stages[0].workload._buffers
    del decode
    assert not copies_of_the_weights()


def test_a_saved_workload_with_shared_weights_runs_again():
    graph = blockwise(8)
    y = graph.outputs["y"]
    graph.output("attended", graph.apply(ops.Attention(1e-3), y, y, y))
    backend, x = GpuAcc(Options()), np.random.default_rng(0).standard_normal((8, 512), np.float32)
    results = [np.empty((8, 256), np.float32) for _ in graph.outputs]
    copies = [Blob(blob.name, blob.data) for blob in backend.compile(graph).save()]  # as a new process finds them
    backend.restore(copies).run([x], results)
    for result, expected in zip(results, load(graph).run({"x": x}).values(), strict=True):
        np.testing.assert_array_equal(result, expected)
