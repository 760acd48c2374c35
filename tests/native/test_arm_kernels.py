"""Methods that only Arm has, run from C under qemu."""

import subprocess

import numpy as np
import pytest

from delegate import Quantization, tools
from delegate.testing import Kind, Model
from delegate.testing.compare import assert_matches
from delegate.testing.families.convolution import Layer, conv_2d, depthwise_conv_2d
from delegate.testing.families.weighted import SCHEMES
from delegate.testing.runner import reference_outputs
from delegate_backends.cpuacc.passes import float16

pytestmark = pytest.mark.only_on("CpuAcc")


@pytest.fixture
def on_arm(for_arm, tmp_path):
    """Returns a model's outputs there, each with the reference's."""

    def run(model, inputs, target, **options):
        (expected,) = reference_outputs(model, [inputs])
        (tmp_path / "model.tflite").write_bytes(model.serialize())
        tools.compile(tmp_path / "model.tflite", tmp_path / "file", target=target, **options)
        paths = [tmp_path / str(index) for index in range(len(inputs) + len(expected))]
        for path, array in zip(paths, inputs, strict=False):
            array.tofile(path)
        subprocess.run(["qemu-aarch64", for_arm / "example", tmp_path / "file", *paths], check=True)
        outputs = zip(paths[len(inputs) :], expected, strict=True)
        return [(np.fromfile(path, x.dtype).reshape(x.shape), x) for path, x in outputs]

    return run


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize("op", ["ADD", "SUB"])
def test_every_pair_of_bytes_has_the_same_sum(on_arm, op, dtype):
    model, least, count = Model(0), np.iinfo(dtype).min, 12

    def kind():
        return Kind.quantized(dtype, Quantization(2 ** model.rng.uniform(-5, -3), least + model.rng.integers(256)))

    for _ in range(count):
        model.op(op, [model.input((256, 256), kind()) for _ in range(2)], kind())
    for found, expected in on_arm(model, list((np.indices((256, 256)) + least).astype(dtype)) * count, "neon"):
        np.testing.assert_array_equal(found, expected)


FLOAT_LAYERS = {
    "pointwise": (conv_2d, Layer((1, 5, 7, 100), (83, 1, 1, 100), activation="RELU6")),
    "in parts": (conv_2d, Layer((1, 5, 7, 200), (21, 1, 1, 200), activation="RELU")),
    "window in parts": (conv_2d, Layer((1, 9, 11, 64), (19, 3, 3, 64), stride=(2, 2))),
    "dilated": (conv_2d, Layer((1, 9, 11, 40), (19, 3, 3, 40), dilation=(2, 2))),
    "first": (conv_2d, Layer((1, 17, 20, 3), (9, 3, 3, 3), stride=(2, 2))),
    "depthwise": (depthwise_conv_2d, Layer((1, 8, 29, 38), (1, 3, 3, 38), activation="RELU6")),
    "large depthwise": (depthwise_conv_2d, Layer((1, 8, 29, 11), (1, 7, 5, 11))),
}


@pytest.mark.parametrize("name", FLOAT_LAYERS)
def test_layers_in_float16_keep_their_stated_accuracy(on_arm, name):
    build, layer = FLOAT_LAYERS[name]
    build(model := Model(0), SCHEMES["float32"], layer)
    ((found, expected),) = on_arm(model, model.random_inputs(), "neon-dot", reduce_fp32_to_fp16=True)
    assert_matches(found, expected, float16.ACCURACY)
    assert abs(found - expected).max() > 1e-4 * abs(expected).max()  # float32 would be closer


@pytest.mark.parametrize(("target", "scale"), [("neon", 1), ("neon-dot", 1e6), ("neon-dot", 1e-6)])
def test_float32_stays_where_the_core_or_the_weights_do_not_suit_float16(on_arm, target, scale):
    conv_2d(model := Model(0), SCHEMES["float32"], Layer((1, 5, 7, 24), (16, 1, 1, 24)))
    model.nodes[0].inputs[1].values *= np.float32(scale)
    ((found, expected),) = on_arm(model, model.random_inputs(), target, enable_fast_math=True)
    assert_matches(found, expected, model.tolerance)
