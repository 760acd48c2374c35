"""Products in AMX's registers, for each way in which rows, channels and depth can fall short of one."""

import pytest
from cpuacc import guards
from cpuacc.layers import Layers, steps_for

import delegate
from delegate.testing import Model, Tolerance, assert_matches, check
from delegate.testing.families.convolution import Layer, conv_2d
from delegate.testing.families.weighted import SCHEMES
from delegate_backends.cpuacc.kernels.product.matrix_sums import MatrixWriter
from delegate_backends.cpuacc.target import chosen_target

pytestmark = [
    pytest.mark.only_on("CpuAcc"),
    pytest.mark.skipif(not chosen_target().has_matrices, reason="it needs AMX"),
]

LAYERS = {
    "one_chunk": Layer((1, 13, 15, 64), (96, 1, 1, 64), activation="RELU6"),
    "last_chunk_overlaps": Layer((1, 7, 7, 163), (83, 1, 1, 163)),
    "short_run": Layer((1, 30, 31, 43), (16, 1, 1, 43)),
    "few_channels": Layer((1, 33, 41, 32), (9, 3, 3, 32)),
    "few_rows": Layer((2, 7, 7, 70), (48, 3, 3, 70), activation="RELU"),
    "first_layer": Layer((1, 70, 66, 3), (64, 7, 7, 3), stride=(2, 2)),
    "dilated_groups": Layer((1, 19, 18, 96), (64, 2, 3, 48), dilation=(2, 3), padding="VALID"),
    "several_passes": Layer((1, 9, 9, 700), (500, 1, 1, 700)),
}


@pytest.mark.parametrize(("scheme", "side"), [("int8", "end"), ("uint8", "start")])
@pytest.mark.parametrize("layer", LAYERS)
def test_a_convolution_between_guard_pages(monkeypatch, layer, scheme, side):
    written, write = [], MatrixWriter.write
    monkeypatch.setattr(MatrixWriter, "write", lambda *arguments: written.append(write(*arguments)))
    model = Model(0)
    conv_2d(model, SCHEMES[scheme], LAYERS[layer])
    with guards.guards(side):
        check(model, "CpuAcc")
    assert written


def test_fast_math_takes_bfloat16():
    net = Layers((1, 20, 21, 72), "float32")
    graph = net.finished(net.conv(net.input, 100))
    ours = delegate.load(graph, "CpuAcc", enable_fast_math=True).run(net.feed)["0"]
    assert_matches(ours, delegate.load(graph, "CpuRef").run(net.feed)["0"], Tolerance(of_largest=1e-2))
    assert any("tdpbf16ps" in step.kernel for step in steps_for(graph, chosen_target(), fast_math=True))
