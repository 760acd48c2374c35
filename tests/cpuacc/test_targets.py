"""The hot kernels compile for each target to the instructions that they were written for. Nothing is run."""

import re

import numpy as np
import pytest
from cpuacc.layers import Layers, steps_for

import delegate
from delegate import OptionError, ops
from delegate.backend import Options, create_backend
from delegate.backend.machine_code.llvm import Compiler
from delegate_backends.cpuacc.codegen import instructions
from delegate_backends.cpuacc.codegen.vector import Code
from delegate_backends.cpuacc.target import TARGET_VARIABLE, host_target, named_target

pytestmark = pytest.mark.only_on("CpuAcc")

LAYERS = {
    "pointwise": lambda net: net.conv(net.input, 96),
    "3x3": lambda net: net.conv(net.input, 64, 3),
    "depthwise": lambda net: net.depthwise(net.input),
    "tanh": lambda net: net.graph.apply(ops.Tanh(), net.input, quantization=TANH if net.kind.quantization else None),
}
TANH = delegate.Quantization(1 / 128)
BY_LANE = r"\s+v\d+\.4s, v\d+\.\w+, v\d+\.\w+\[\d\]"
YMM = r"\s.*%ymm"
PRODUCTS = {
    ("neon", "float32"): "fmla" + BY_LANE,
    ("neon", "int8"): "smlal2?",
    ("neon-dot", "float32"): "fmla" + BY_LANE,
    ("neon-dot", "int8"): "sdot" + BY_LANE,
    ("neon-i8mm", "int8"): "smmla",
    ("avx2", "float32"): "vfmadd...ps" + YMM,
    ("avx2", "int8"): "vpmaddwd" + YMM,
    ("avx-vnni", "int8"): "vpdpbusd" + YMM,
}
VECTOR_ON_STACK = r"\b[qd]\d+, \[sp|%ymm.*\(%rsp\)|\(%rsp\).*%ymm"
LANE_BY_LANE = r"\b([us]mov|vpextr[bw]|vpinsr[bw])\b"


def compiled(target, dtype, layer):
    """The assembly of the kernel that does most of a layer's work."""
    net = Layers((1, 14, 14, 128), dtype)
    steps = steps_for(net.finished(LAYERS[layer](net)), named_target(target))
    return Compiler(named_target(target).machine).emit_assembly(max(steps, key=lambda step: step.cycles).kernel)


def innermost_loops(text):
    """The blocks that branch back to their own label."""
    return [match[0] for match in re.finditer(r"^(\.?LBB\w+):(?:\n\t.*)*?\n\t\S+\t\1$", text, re.MULTILINE)]


@pytest.mark.parametrize("layer", ["pointwise", "3x3"])
@pytest.mark.parametrize(("target", "dtype"), PRODUCTS)
def test_products_stay_in_registers(target, dtype, layer):
    text = compiled(target, dtype, layer)
    loops = [loop for loop in innermost_loops(text) if len(re.findall(PRODUCTS[target, dtype], loop)) >= 8]
    assert loops
    assert not any(re.search(VECTOR_ON_STACK, loop) for loop in loops)
    assert not re.search(LANE_BY_LANE, text)


@pytest.mark.parametrize(
    ("target", "dtype", "layer", "expected"),
    [
        ("neon", "float32", "depthwise", "fmla fmax fmin"),
        ("neon", "float32", "tanh", "fmla fdiv"),
        ("neon", "int8", "pointwise", "smull sadalp fmla"),
        ("neon", "int8", "depthwise", "smull saddw fmla"),
        ("neon", "int8", "tanh", "tbx"),
        ("neon-dot", "int8", "pointwise", "fmla sqxtn"),
        ("neon-dot", "int8", "depthwise", "sdot fmla sqxtn"),
        ("avx2", "float32", "depthwise", "vfmadd231ps"),
        ("avx2", "int8", "depthwise", "vpmaddwd vpackssdw"),
        ("avx2", "int8", "tanh", "vpshufb"),
    ],
)
def test_other_kernels_use_vectors(target, dtype, layer, expected):
    text = compiled(target, dtype, layer)
    assert [name for name in expected.split() if not re.search(rf"\t{name}\t(v\d|.*%ymm)", text)] == []
    assert not re.search(LANE_BY_LANE, text)


def attention(net):
    rows = net.graph.apply(ops.Reshape((-1, 64)), net.input)
    return net.graph.apply(ops.Attention(), rows, rows, rows)


def blockwise(net):
    weights, scales = net.rng.integers(0, 256, (96, 64), np.uint8), np.ones((96, 4), np.float16)
    return net.graph.apply(ops.BlockwiseFullyConnected(), net.input, *map(net.graph.constant, (weights, scales)))


@pytest.mark.parametrize(
    ("target", "layer", "product"),
    [
        ("neon", attention, "fmla"),
        ("avx2", attention, "vfmadd...ps"),
        ("avx512", attention, "vfmadd...ps"),
        ("neon-dot", blockwise, "sdot"),
        ("avx2", blockwise, "vpmaddubsw"),
        ("avx512-vnni", blockwise, "vpdpbusd"),
    ],
)
def test_the_products_of_a_transformer_stay_in_registers(monkeypatch, target, layer, product):
    monkeypatch.setitem(LAYERS, "own", layer)
    loop = max(innermost_loops(compiled(target, "float32", "own")), key=lambda x: len(re.findall(product, x)))
    products, spills = (len(re.findall(x, loop.replace("%zmm", "%ymm"))) for x in (product, VECTOR_ON_STACK))
    assert products >= max(24, 10 * spills)


def test_the_variable_lowers_the_target(monkeypatch):
    monkeypatch.setenv(TARGET_VARIABLE, "NEON" if host_target().is_arm else "SSE2")
    assert create_backend("CpuAcc", Options()).describe()["target"].endswith("128-bit vectors, 16-bit dot products")


@pytest.mark.parametrize("name", ["avx3", "avx2" if host_target().is_arm else "neon"])
def test_a_target_that_cannot_run_is_an_error(monkeypatch, name):
    monkeypatch.setenv(TARGET_VARIABLE, name)
    with pytest.raises(OptionError, match=f"'{name}', but this CPU can run only (sse2|neon)"):
        delegate.Delegate(["CpuAcc"])


def test_another_architecture_gets_no_assembly_to_parse(monkeypatch):
    monkeypatch.setattr(instructions, "host_architecture", lambda: "aarch64")
    code = Code(named_target("avx512"))
    x = instructions.broadcast(code.scratch("float32", 1))
    instructions.add_product(x, x, x)
    assert " asm " not in code.source()
