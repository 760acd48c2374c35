"""A small case of every kernel, as each kind of device gets it. .ci/oclgrind runs this file in the simulator."""

import numpy as np
import pyopencl as cl
import pytest
from gpuacc.devices import KINDS, Sketch, add_blockwise, bottleneck, compare_with_reference, disguised, labels, use

from delegate import ExecutionError, Graph, ops
from delegate.backend.machine_code.cpu import host_features
from delegate.testing import Tolerance
from delegate_backends.gpuacc.device.programs import Compiler
from delegate_backends.gpuacc.kernels.attention import AttentionKernel
from delegate_backends.gpuacc.kernels.attention_schedules import Split, Tiled
from delegate_backends.gpuacc.kernels.chain import ChainKernel, Schedule
from delegate_backends.gpuacc.kernels.contraction import ProductKernel
from delegate_backends.gpuacc.kernels.tiles import Tile

pytestmark = pytest.mark.only_on("GpuAcc")

SUMS = Tolerance(of_largest=1e-5)
HALVES = Tolerance(of_largest=3e-3)
BUFFERS = []


@pytest.fixture(autouse=True)
def keep_buffers(monkeypatch):
    """Oclgrind takes a new buffer for the freed one whose number it got, and misjudges what is initialised."""
    create = cl.Buffer
    monkeypatch.setattr(cl, "Buffer", lambda *arguments: BUFFERS.append(create(*arguments)) or BUFFERS[-1])


@pytest.fixture(params=KINDS)
def kind(request, monkeypatch):
    use(monkeypatch, KINDS[request.param])


def products(dtype):
    sketch = Sketch(dtype)
    sketch.add(ops.Conv2D(stride=(2, 1), padding="same"), sketch.input(2, 5, 4, 12), sketch.weights(36, 3, 2, 12))
    sketch.add(ops.FullyConnected(), sketch.input(9, 7), sketch.weights(17, 7))
    return sketch.graph


TILES = {
    "direct": Tile(4, rows=4, vectors=2, group_rows=2, group_columns=4),
    "sliced": Tile(4, rows=2, group_rows=2, group_columns=4, slices=4),
    "staged": Tile(4, rows=4, vectors=2, group_rows=4, group_columns=2, stage=4),
    "staged_and_sliced": Tile(4, rows=2, group_rows=4, group_columns=4, slices=2, stage=2),
    "staged_with_idle_fetchers": Tile(4, rows=1, group_rows=8, group_columns=2, stage=1),
}


@pytest.mark.parametrize("dtype", ["float32", "uint8"])
@pytest.mark.parametrize("tile", TILES)
def test_each_form_of_tile(monkeypatch, tile, dtype):
    use(monkeypatch, KINDS["gpu"])
    monkeypatch.setattr(ProductKernel, "default", lambda kernel: TILES[tile])
    compare_with_reference(products(dtype), SUMS)


def test_a_staged_tile_keeps_an_infinite_weight_off_the_padding(monkeypatch):
    use(monkeypatch, KINDS["gpu"])
    monkeypatch.setattr(ProductKernel, "default", lambda kernel: next(tile for tile in TILES.values() if tile.stage))
    sketch, weights = Sketch(), np.ones((6, 3, 3, 4), np.float32)
    weights.flat[0] = np.inf
    sketch.add(ops.Conv2D(padding="same"), sketch.input(1, 3, 5, 4), sketch.graph.constant(weights))
    compare_with_reference(sketch.graph, SUMS)


def test_products(kind):
    compare_with_reference(products("int8"))


def packed_products():
    """Words that are aligned, overlap or are short; either signedness; weights with an offset and without."""
    signed, unsigned = Sketch("int8"), Sketch("uint8")
    signed.add(ops.Conv2D(padding="same"), signed.input(1, 3, 3, 3), signed.weights(8, 2, 2, 3))
    signed.add(ops.FullyConnected(), signed.input(5, 7), signed.weights(17, 7))
    unsigned.add(ops.Conv2D(padding="same"), unsigned.input(1, 2, 3, 32), unsigned.weights(8, 2, 1, 16))
    unsigned.add(ops.Conv2D(padding="same"), unsigned.input(1, 2, 3, 6), unsigned.weights(4, 1, 2, 6))
    return signed.graph, unsigned.graph


def compare_packed_products(instruction):
    for graph in packed_products():
        executable = compare_with_reference(graph).stages[0].workload._executable
        assert executable.source.count(instruction) >= len(graph.nodes)


STAND_INS = """
int arm_dot(char4 a, char4 b) { return a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w; }
#define dot_4x8packed_ss_int(a, b) arm_dot(as_char4(a), as_char4(b))
"""


@pytest.mark.parametrize(("name", "tile"), [("khr", "staged_and_sliced"), ("arm", "direct")])
def test_the_dot_products_of_gpus(monkeypatch, name, tile):
    use(monkeypatch, {**KINDS["gpu"], "dot_product": name})
    build, stand_ins = Compiler.build, "#define arm_dot stand_in" + STAND_INS
    monkeypatch.setattr(Compiler, "build", lambda compiler, text: build(compiler, stand_ins + text))
    monkeypatch.setattr(ProductKernel, "default", lambda kernel: TILES[tile])
    versions, compile_program = set(), cl.Program.build

    def compile_as_1_2(program, options, **keywords):
        """The device at hand may lack 3.0, which the stand-in does not need."""
        versions.add(options.split()[0])
        return compile_program(program, options.replace("CL3.0", "CL1.2"), **keywords)

    monkeypatch.setattr(cl.Program, "build", compile_as_1_2)
    compare_packed_products("+= dot_4x8packed" if name == "khr" else "+= arm_dot")
    assert ("-cl-std=CL3.0" in versions) == (name == "khr")


@pytest.mark.parametrize(("name", "lanes"), [("avx512vnni", 16), ("avxvnni", 8), ("avx2", 8)])
def test_the_dot_products_of_cpus(monkeypatch, name, lanes):
    if not disguised().target.dot_product.startswith("avx") or name not in host_features():
        pytest.skip(f"it takes PoCL on a CPU with {name}")
    use(monkeypatch, {"heavy_work": 0, "dot_product": name, "lanes": lanes})
    compare_packed_products("vpmaddwd" if name == "avx2" else "vpdpbusd")


def test_products_with_computed_weights(kind):
    sketch = Sketch()
    sketch.add(ops.BatchMatMul(transpose_a=True), sketch.input(2, 3, 6, 5), sketch.input(3, 6, 9))
    sketch.add(ops.Conv2D(dilation=(1, 2), padding="same"), sketch.input(1, 3, 5, 8), sketch.input(6, 2, 2, 4))
    compare_with_reference(sketch.graph, SUMS)


def blockwise_products(rows):
    """Words of 4, 2 and 1 bytes, and scales of both types. No extent fills its last tile."""
    graph = Graph()
    x = graph.input("x", (rows, 96), "float32")
    for layer in (4, 35, 32), (2, 6, 8, "float32"), (8, 3, 3):
        graph.output(str(layer), add_blockwise(graph, x, *layer))
    return graph


def test_blockwise_products(kind):
    compare_with_reference(blockwise_products(1), SUMS)


@pytest.mark.parametrize(
    ("tile", "bits"), [("direct", 2), ("sliced", 8), ("staged", 4), ("staged_and_sliced", 2), ("staged_and_sliced", 8)]
)
def test_each_form_of_tile_on_blockwise_weights(monkeypatch, tile, bits):
    use(monkeypatch, KINDS["gpu"])
    monkeypatch.setattr(ProductKernel, "default", lambda kernel: TILES[tile])
    graph = Graph()
    graph.output("y", add_blockwise(graph, graph.input("x", (9, 96), "float32"), bits, 19, 32))
    compare_with_reference(graph, SUMS)


def compare_attention(rows, depth, width, transposed=False):
    """Two heads share 37 keys. The rows see windows of them, but for the second, which sees nothing."""
    sketch = Sketch()

    def cache(extent):
        if transposed:
            return sketch.graph.apply(ops.Transpose((1, 0)), sketch.input(extent, 37))
        return sketch.input(37, extent)

    behind = np.arange(37 - rows, 37)[:, None] - np.arange(37)
    visible = (behind >= 0) & (behind < 21)
    visible[1] = False
    operands = sketch.input(2, rows, depth), cache(depth), cache(width), sketch.graph.input("mask", (rows, 37), "bool")
    sketch.add(ops.Attention(0.5, zero_hidden_rows=True), *operands)
    compare_with_reference(sketch.graph, SUMS, {"mask": visible})


@pytest.mark.parametrize("rows", [2, 9])
def test_attention(kind, rows):
    compare_attention(rows, 4, 6)


ATTENTION_SCHEDULES = {
    "staged": Tiled(4, group_rows=2, group_columns=8, item_keys=2, staged=True),
    "direct": Tiled(4, group_rows=2, group_columns=4, item_keys=2, staged=False),
    "split": Split(16, depth_lanes=4, sharers=4, lanes=4, group_columns=4, item_vectors=2),
    "split_with_two_groups_to_a_row": Split(8, depth_lanes=1, sharers=1, lanes=4, group_columns=2, item_vectors=2),
}


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("name", ATTENTION_SCHEDULES)
def test_each_form_of_attention(monkeypatch, name, transposed):
    use(monkeypatch, KINDS["gpu"])
    schedule = ATTENTION_SCHEDULES[name]
    monkeypatch.setattr(AttentionKernel, "default", lambda kernel: schedule)
    compare_attention(11 if isinstance(schedule, Tiled) else 2, 12, 20, transposed)


def test_windows(kind):
    quantised, floats = Sketch("uint8"), Sketch()
    image = quantised.input(2, 6, 19, 32)
    quantised.add(ops.DepthwiseConv2D(stride=(2, 1), padding="same"), image, quantised.weights(1, 3, 3, 32))
    floats.add(ops.MaxPool((2, 3), stride=(1, 2), padding="same"), floats.input(1, 5, 9, 6))
    floats.add(ops.AveragePool((6, 6)), floats.input(1, 6, 7, 4))
    compare_with_reference(quantised.graph)
    compare_with_reference(floats.graph, SUMS)


@pytest.mark.parametrize(("name", "dtype", "group_size"), [("cpu", "uint8", 1), ("gpu", "float32", 16)])
def test_a_chain_whose_strips_end_within_lines(monkeypatch, name, dtype, group_size):
    use(monkeypatch, KINDS[name])
    monkeypatch.setattr(ChainKernel, "saving", lambda chain: len(chain.members))
    monkeypatch.setattr(ChainKernel, "default", lambda chain: Schedule(7, group_size))
    assert labels(compare_with_reference(bottleneck(dtype), SUMS)) == ["chain"]


def test_reductions(kind):
    sketch = Sketch()
    sketch.add(ops.Softmax(), sketch.input(3, 80))
    sketch.add(ops.Sum((0, 1)), sketch.input(70, 60, 4))
    sketch.add(ops.ReduceMax((0, 2)), sketch.input(5, 7, 3))
    compare_with_reference(sketch.graph, SUMS)


def test_maps(kind):
    sketch = Sketch()
    sketch.add(ops.Div(), sketch.input(20, 64), sketch.input(20, 1))
    sketch.add(ops.Add(), sketch.input(3, 21), sketch.input(21))
    sketch.add(ops.Transpose((1, 0)), sketch.input(32, 35))
    compare_with_reference(sketch.graph)


def test_scans_and_searches(kind):
    sketch = Sketch("int32")
    x = sketch.input(2, 70)
    for op in (ops.CumSum(1), ops.TopK(3), ops.TopK(40)):
        sketch.add(op, x)
    compare_with_reference(sketch.graph, given={x.name: np.arange(140, dtype=np.int32).reshape(2, 70) * 7 % 23})


def test_an_index_out_of_range_is_an_error_and_no_stray_access(kind):
    graph = Graph()
    x, indices = graph.input("x", (5, 8), "float32"), graph.input("indices", (5, 1), "int32")
    graph.output("gathered", graph.apply(ops.GatherNd(), x, indices))
    graph.output("scattered", graph.apply(ops.ScatterNd((5, 8)), indices, x))
    good = np.array([[4], [0], [4], [2], [4]], np.int32)
    network = compare_with_reference(graph, given={"indices": good})
    ones = np.ones((5, 8), np.float32)
    with pytest.raises(ExecutionError, match="range"):
        network.run({"x": ones, "indices": good + 1000})
    assert network.run({"x": ones, "indices": good})["scattered"][:, 0].tolist() == [1, 0, 1, 0, 3]


def test_half_storage(kind):
    sketch = Sketch()
    graph = sketch.graph
    x = graph.apply(ops.Conv2D(padding="same"), sketch.input(1, 4, 5, 3), sketch.weights(16, 2, 2, 3))
    x = graph.apply(ops.DepthwiseConv2D(padding="same"), x, sketch.weights(1, 2, 2, 16))
    sketch.add(ops.Conv2D(padding="same"), x, sketch.weights(5, 1, 2, 16))
    compare_with_reference(graph, HALVES, reduce_fp32_to_fp16=True)
