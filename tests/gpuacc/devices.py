"""Whatever OpenCL device is here, described as other kinds of device so that it runs their kernels."""

import dataclasses
import itertools

import numpy as np

import delegate
from delegate import Graph, ops
from delegate.backend import Options
from delegate.graph import Quantization
from delegate.lowering import Program
from delegate.testing import EXACT, assert_matches
from delegate_backends.gpuacc import backend, discovery
from delegate_backends.gpuacc.compiler import build_workload

# With `heavy_work` at 0, small tensors get the kernels that large ones would.
_ANY = {"heavy_work": 0, "dot_product": ""}
CPU = {**_ANY, "is_cpu": True, "lanes": 16, "has_fast_local_memory": False}
GPU = {**_ANY, "is_cpu": False, "lanes": 4, "compute_units": 1, "has_fast_local_memory": True}
KINDS = {
    "cpu": CPU,
    "gpu": {**GPU, "local_bytes": 32 << 10},
    "gpu_with_light_work": {**GPU, "local_bytes": 32 << 10, "heavy_work": 1 << 30},
    "least_gpu": {**GPU, "group_limit": 1, "has_fast_local_memory": False, "divides_exactly": False},
}


def disguised(target=(), **traits):
    real = discovery.open_device("")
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


class Sketch:
    """A graph that is quickly written, in float32 or quantised."""

    def __init__(self, dtype="float32"):
        self.graph, self.dtype = Graph(), np.dtype(dtype)
        self._rng, self._names = np.random.default_rng(1), map(str, itertools.count())

    def quantization(self, scale, zero_point):
        return Quantization(scale, zero_point) if self.dtype.itemsize == 1 else None

    def input(self, *shape):
        return self.graph.input(next(self._names), shape, self.dtype, self.quantization(0.02, 3))

    def weights(self, *shape):
        values = random_array(self._rng, shape, self.dtype)
        return self.graph.constant(values, quantization=self.quantization(0.01, 120 * (self.dtype == np.uint8)))

    def apply(self, op, *inputs, scale=0.2):
        """A node that is no output."""
        return self.graph.add_node(op, *inputs, quantizations=[self.quantization(scale, 90)]).output

    def add(self, op, *inputs, scale=0.2):
        for result in self.graph.add_node(op, *inputs, quantizations=[self.quantization(scale, 100)]).outputs:
            self.graph.output(next(self._names), result)


def bottleneck(dtype):
    """A depthwise convolution, a projection with a shortcut that is an output, and an expansion."""
    sketch = Sketch(dtype)
    x = sketch.apply(ops.DepthwiseConv2D(padding="same"), sketch.input(2, 3, 5, 32), sketch.weights(1, 3, 3, 32))
    x = sketch.apply(ops.Add(), sketch.apply(ops.Conv2D(), x, sketch.weights(6, 1, 1, 32)), sketch.input(2, 3, 5, 6))
    sketch.graph.output("shortcut", x)
    sketch.add(ops.Conv2D(), x, sketch.weights(36, 1, 1, 6))
    return sketch.graph


def labels(network):
    """Of its launches."""
    return [label for label, _, _ in network.stages[0].workload._executable.steps]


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
