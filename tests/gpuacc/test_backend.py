"""Devices, their limits and their failures; caches, tuning and profiles; threads and forks."""

import json
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyopencl as cl
import pytest
from gpuacc.devices import KINDS, compare_with_reference, disguised, use
from helpers import X, run_python, sandwich_graph

import delegate
from delegate import BackendUnavailableError, Graph, OptionError, UnsupportedError, ops
from delegate.testing import Tolerance
from delegate_backends.gpuacc import compiler as building
from delegate_backends.gpuacc import discovery
from delegate_backends.gpuacc.device import programs as compiler
from delegate_backends.gpuacc.link import linker, tuning

pytestmark = pytest.mark.only_on("GpuAcc")

SUMS = Tolerance(of_largest=1e-5)
LOAD = """
import delegate, numpy as np
graph = delegate.Graph()
x = graph.input("x", (2,), "float32")
graph.output("y", graph.apply(delegate.ops.Add(), x, x))
inputs = {"x": np.ones(2, np.float32)}
"""


def dense_graph(layers=1):
    graph, rng = Graph(), np.random.default_rng(0)
    x = graph.input("x", (24, 64), "float32")
    for index in range(layers):
        weights = graph.constant(rng.standard_normal((64, 64), np.float32) / 8)
        x = graph.apply(ops.FullyConnected(), x, weights, name=f"layer {index}")
    graph.output("y", x)
    return graph


@pytest.fixture
def unchained(monkeypatch):
    monkeypatch.setattr(building, "chained", list)


@pytest.fixture
def built(monkeypatch):
    """The sources of the programs that were asked for."""
    sources, build = [], compiler.Compiler.build
    monkeypatch.setattr(compiler.Compiler, "build", lambda self, source: sources.append(source) or build(self, source))
    return sources


def test_a_device_is_chosen_by_name_or_by_index_and_the_option_beats_the_environment(monkeypatch):
    default = discovery.open_device("")
    platform = default.handle.platform
    place = f"{cl.get_platforms().index(platform)}:{platform.get_devices().index(default.handle)}"
    monkeypatch.setenv("PYOPENCL_CTX", "no such device")
    for choice in (place, default.name.upper(), f"{platform.name}:{default.name}"):
        assert discovery.open_device(choice) is default
    with pytest.raises(BackendUnavailableError, match=f"fits 'no such device'; set gpu-device to one of .*{place}"):
        delegate.load(sandwich_graph(), ["GpuAcc"])


def test_without_a_platform_the_next_backend_takes_over(monkeypatch):
    def no_platform():
        raise cl.LogicError("PLATFORM_NOT_FOUND_KHR")

    monkeypatch.setattr(cl, "get_platforms", no_platform)
    assert "GpuAcc" not in delegate.available_backends()
    with pytest.warns(UserWarning, match="no OpenCL device; install .*pocl"):
        network = delegate.load(sandwich_graph(), ["GpuAcc", "CpuRef"])
    assert [stage.backend for stage in network.stages] == ["CpuRef"]


def test_a_device_that_cannot_build_names_the_cure(monkeypatch):
    program = cl.Program
    monkeypatch.setattr(cl, "Program", lambda context, *source: program(context, "not a program"))
    monkeypatch.setattr(discovery, "_open", discovery._open.__wrapped__)
    with pytest.raises(BackendUnavailableError, match=r"cannot build a program .* install the OpenCL driver"):
        delegate.load(sandwich_graph(), ["GpuAcc"])


@pytest.mark.parametrize("limit", ["memory_bytes", "buffer_limit"])
def test_with_too_little_memory_the_next_backend_takes_over(monkeypatch, limit):
    use(monkeypatch, **{limit: 10_000})
    with pytest.warns(UserWarning, match="allows 10,000; use a smaller batch"):
        network = delegate.load(dense_graph(), ["GpuAcc", "CpuRef"])
    assert [stage.backend for stage in network.stages] == ["CpuRef"]


@pytest.mark.parametrize("shares_host_memory", [False, True])
def test_tensors_that_do_not_fit_one_buffer_get_one_each(monkeypatch, shares_host_memory):
    use(monkeypatch, buffer_limit=20_000, shares_host_memory=shares_host_memory)
    compare_with_reference(dense_graph(3), SUMS)


def test_a_kernel_that_allows_only_small_groups_is_written_again(monkeypatch):
    use(monkeypatch, KINDS["gpu"])
    monkeypatch.setattr(linker, "_fits", lambda kernel, group_size, device: group_size == 1)
    network = compare_with_reference(dense_graph(), SUMS)
    assert [command.group_size for command in network.stages[0].workload._commands] == [1]


@pytest.mark.parametrize(("op", "count"), [(ops.Add(), 2), (ops.Reshape((1, 2)), 1)])
def test_a_device_without_doubles_declines_float64(monkeypatch, op, count):
    use(monkeypatch, {"has_doubles": False})
    graph = Graph()
    x = graph.input("x", (2,), "float64")
    graph.output("y", graph.apply(op, *[x] * count))
    with pytest.raises(UnsupportedError, match="has no float64"):
        delegate.load(graph, ["GpuAcc"])


def test_layers_of_one_form_share_a_kernel_and_no_name_reaches_the_code(unchained, built):
    compare_with_reference(dense_graph(4), SUMS)
    assert built[-1].count("#define NUMBERED") == 1
    assert "layer" not in built[-1]


def test_a_light_kernel_serves_every_size(built):
    for size in (5, 9):
        graph = Graph()
        graph.output("y", graph.apply(ops.Add(), graph.input("a", (size, 3), "int32"), graph.input("b", (3,), "int32")))
        compare_with_reference(graph)
    assert built[-1] == built[-2]


def test_binaries_are_kept_on_disk_and_a_damaged_one_is_rebuilt(monkeypatch, tmp_path):
    real = disguised()
    monkeypatch.setenv("DELEGATE_CACHE_DIR", str(tmp_path / "cache"))
    origins, create = [], cl.Program

    def recorded(context, *parts):
        origins.append("source" if len(parts) == 1 else "binary")
        return create(context, *parts)

    def origins_of_a_new_process():
        fresh = compiler.Compiler(real.context, real.handle, real.target.divides_exactly)
        fresh.stores_binaries = True
        use(monkeypatch, compiler=fresh)
        origins.clear()
        np.testing.assert_array_equal(delegate.load(sandwich_graph(), ["GpuAcc"]).run({"x": X})["y"], 4 * X.ravel())
        return origins

    monkeypatch.setattr(cl, "Program", recorded)
    assert origins_of_a_new_process() == ["source"]
    assert origins_of_a_new_process() == ["binary"]
    for entry in (tmp_path / "cache").iterdir():
        entry.write_bytes(entry.read_bytes()[:100])
    assert origins_of_a_new_process() == ["source"]


@pytest.mark.parametrize("in_file", [True, False])
def test_tuning_keeps_the_fastest_schedule_for_later_loads(monkeypatch, tmp_path, built, in_file):
    monkeypatch.setenv("DELEGATE_CACHE_DIR", str(tmp_path / "cache"))
    options = {"gpu_tuning_file": tmp_path / "tuned.json"} if in_file else {}
    delegate.load(dense_graph(), ["GpuAcc"])
    untuned = built[-1]
    times, measure = iter([9, 9, 1, 9]), tuning.measure
    monkeypatch.setattr(tuning, "measure", lambda *arguments: measure(*arguments) * 0 + next(times))
    compare_with_reference(dense_graph(), SUMS, gpu_tuning_level=1, **options)
    tuned = built[-1]
    assert tuned != untuned
    for level in (0, 1):  # `times` is used up, so another search would fail
        delegate.load(dense_graph(), ["GpuAcc"], gpu_tuning_level=level, **options)
        assert built[-1] == tuned


def test_a_tuned_schedule_that_the_kernel_does_not_offer_is_ignored(tmp_path):
    path = tmp_path / "tuned.json"
    delegate.load(dense_graph(), ["GpuAcc"], gpu_tuning_level=1, gpu_tuning_file=path)
    content = json.loads(path.read_text())
    ((entry,),) = (entries.values() for entries in content["devices"].values())
    entry["schedule"]["rows"] = "1; stray code"
    path.write_text(json.dumps(content))
    compare_with_reference(dense_graph(), SUMS, gpu_tuning_file=path)


@pytest.mark.parametrize("content", [None, "{", "[]", '{"version": 2, "devices": {}}'])
def test_a_tuning_file_that_is_missing_or_foreign_is_an_error(tmp_path, content):
    path = tmp_path / "tuned.json"
    if content:
        path.write_text(content)
    with pytest.raises(OptionError, match=r"tuned\.json cannot be read"):
        delegate.load(dense_graph(), ["GpuAcc"], gpu_tuning_level=int(bool(content)), gpu_tuning_file=path)


def test_a_tuning_level_out_of_range_is_an_error():
    with pytest.raises(OptionError, match="gpu-tuning-level takes 0, 1, 2 or 3"):
        delegate.load(dense_graph(), ["GpuAcc"], gpu_tuning_level=4)


@pytest.mark.parametrize("always", [False, True])
def test_a_profile_lists_kernels_and_transfers_apart(unchained, always):
    network = delegate.load(dense_graph(2), ["GpuAcc"], gpu_enable_profiling=always)
    ((_, timings),) = network.profile({"x": np.ones((24, 64), np.float32)})
    assert [(timing.label, timing.nodes, timing.macs, timing.transfer) for timing in timings] == [
        ("upload", (), 0, True),
        ("product", ("layer 0",), 24 * 64 * 64, False),
        ("product", ("layer 1",), 24 * 64 * 64, False),
        ("download", (), 0, True),
    ]
    assert timings[1].seconds > 0


def test_half_storage_rounds_operands_but_not_a_long_sum():
    graph = Graph()
    x, one = graph.input("x", (1, 112, 112, 1), "float32"), graph.constant(np.ones((1, 1), np.float32))
    graph.output("sum", graph.apply(ops.FullyConnected(), graph.apply(ops.Sum((1, 2)), x), one))
    third = graph.constant(np.full((1, 1), 1 / 3, np.float32))
    graph.output("third", graph.apply(ops.FullyConnected(), x, third))
    outputs = delegate.load(graph, ["GpuAcc"], reduce_fp32_to_fp16=True).run({"x": np.full(x.shape, 10, np.float32)})
    assert outputs["sum"].item() == 125440
    assert outputs["third"][0, 0] == 10 * np.float32(np.float16(1 / 3))


def test_threads_create_run_and_destroy_workloads():
    def work(number):
        for _ in range(5):
            network = delegate.load(sandwich_graph(), ["GpuAcc"])
            for turn in range(20):
                x = X + np.float32(100 * number + turn)
                np.testing.assert_array_equal(network.run({"x": x})["y"], 4 * x.ravel())

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork here")
def test_a_forked_child_is_told_to_use_spawn_and_the_parent_goes_on():
    source = """
import os, sys
network = delegate.load(graph, ["GpuAcc"])
network.run(inputs)
if not os.fork():
    for attempt in (lambda: network.run(inputs), lambda: delegate.load(graph, ["GpuAcc"])):
        try:
            attempt()
        except delegate.BackendUnavailableError as error:
            print("spawn" in str(error))
    del network
    sys.exit()
print(os.wait()[1], network.run(inputs)["y"])
"""
    assert run_python(LOAD + source, timeout=120).split("\n") == ["True", "True", "0 [2. 2.]", ""]
