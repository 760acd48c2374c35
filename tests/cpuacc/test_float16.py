"""Which layers take float16 on Arm, and what CpuAcc states of them. tests/native/test_arm_kernels.py runs them."""

import re

import numpy as np
import pytest
from cpuacc.layers import Layers, steps_for

from delegate import ops
from delegate.backend import Options, Tolerance
from delegate.backend.machine_code.llvm import Compiler
from delegate_backends.cpuacc import CpuAcc
from delegate_backends.cpuacc.passes import float16
from delegate_backends.cpuacc.target import named_target

pytestmark = pytest.mark.only_on("CpuAcc")

TARGET = named_target("neon-dot")


def kernels_of(graph):
    return [Compiler(TARGET.machine).emit_assembly(step.kernel) for step in steps_for(graph, TARGET, float16=True)]


def test_tensors_between_layers_are_never_widened():
    net = Layers((1, 14, 14, 32), "float32")
    _, first, second, last = kernels_of(net.finished(net.conv(net.depthwise(net.conv(net.input, 64)), 32)))
    assert re.search(r"fmla\s+v\d+\.8h, v\d+\.8h, v\d+\.h\[\d\]", first)
    assert re.search(r"fmla\s+v\d+\.8h", second)
    assert ["fcvt" in kernel for kernel in (first, second, last)] == [False, False, True]


def test_a_fourier_transform_keeps_float32():
    net = Layers((16, 1, 64), "float32")
    spectrum = net.graph.apply(ops.Rfft2D((1, 64)), net.input)
    assert not any(".8h" in kernel for kernel in kernels_of(net.finished(spectrum)))


def test_a_sum_that_has_no_long_parts_keeps_float32():
    net = Layers((4, 257), "float32")
    assert not any(".8h" in kernel for kernel in kernels_of(net.finished(net.dense(net.input, 16))))


@pytest.mark.parametrize("option", ["enable_fast_math", "reduce_fp32_to_fp16", "debug_data"])
@pytest.mark.parametrize("target", ["neon", "neon-dot", "avx2"])
def test_the_accuracy_is_stated_only_for_layers_that_may_take_it(target, option):
    net = Layers((1, 4, 4, 8), np.float32)
    layer, other = net.finished(net.apply(ops.Tanh(), net.conv(net.input, 8))).nodes
    backend = CpuAcc(
        Options(cpu_target=target, save_cached_network=True, cached_network_filepath="unused", **{option: True})
    )
    takes_it = target == "neon-dot" and option != "debug_data"
    assert backend.stated_accuracy(layer) == (float16.ACCURACY if takes_it else Tolerance())
    assert backend.stated_accuracy(other) == Tolerance()
