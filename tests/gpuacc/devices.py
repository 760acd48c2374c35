"""Whatever OpenCL device is here, described as other kinds of device so that it runs their kernels."""

import dataclasses

import numpy as np

import delegate
from delegate import ops
from delegate.backend import Options
from delegate.lowering import Program
from delegate.testing import EXACT, assert_matches
from delegate_backends.gpuacc import backend, device
from delegate_backends.gpuacc.building import build_workload

# With `heavy_work` at 0, small tensors get the kernels that large ones would.
CPU = {"is_cpu": True, "lanes": 16, "has_fast_local_memory": False, "heavy_work": 0}
GPU = {"is_cpu": False, "lanes": 4, "compute_units": 1, "has_fast_local_memory": True, "heavy_work": 0}
KINDS = {
    "cpu": CPU,
    "gpu": {**GPU, "local_bytes": 32 << 10},
    "gpu_with_light_work": {**GPU, "local_bytes": 32 << 10, "heavy_work": 1 << 30},
    "least_gpu": {**GPU, "group_limit": 1, "has_fast_local_memory": False, "divides_exactly": False},
}


def disguised(target=(), **traits):
    real = device.open_device("")
    return dataclasses.replace(real, target=dataclasses.replace(real.target, **dict(target)), **traits)


def use(monkeypatch, target=(), **traits):
    """Have GpuAcc open such a device."""
    chosen = disguised(target, **traits)
    monkeypatch.setattr(backend, "open_device", lambda choice: chosen)
    return chosen


def random_array(rng, shape, dtype):
    if np.dtype(dtype).kind == "f":
        return rng.standard_normal(shape).astype(dtype)
    if np.dtype(dtype).kind == "b":
        return rng.random(shape) < 0.5
    return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def add_blockwise(graph, x, bits, units, block, scale_type="float16"):
    """A layer whose weights depend on its sizes alone."""
    rng, depth = np.random.default_rng(2), x.shape[-1]
    weights = graph.constant(random_array(rng, (units, depth * bits // 8), "uint8"))
    scales = graph.constant(random_array(rng, (units, depth // block), scale_type) / 2**bits)
    return graph.apply(ops.BlockwiseFullyConnected(bits), x, weights, scales)


def compare_with_reference(graph, tolerance=EXACT, given=(), **options):
    """Run twice on random data, apart from the inputs that are `given`, and return the network."""
    rng = np.random.default_rng(0)
    network, reference = delegate.load(graph, ["GpuAcc"], **options), delegate.load(graph, ["CpuRef"])
    for _ in range(2):
        inputs = {name: random_array(rng, x.shape, x.dtype) for name, x in graph.inputs.items()} | dict(given)
        actual = network.run(inputs)
        for name, expected in reference.run(inputs).items():
            assert_matches(actual[name], expected, tolerance, name)
    return network


def run_primitives(primitives, on):
    """The outputs of primitives that read only constants."""
    outputs = [primitive.output for primitive in primitives]
    arrays = [np.empty(view.shape, view.dtype) for view in outputs]
    program = Program((), tuple(view.storage for view in outputs), tuple(primitives))
    build_workload(program, on, Options()).run([], arrays)
    return arrays
