"""Methods that only Arm has, run from C under qemu."""

import subprocess

import numpy as np
import pytest

from delegate import Quantization, tools
from delegate.testing import Kind, Model
from delegate.testing.runner import reference_outputs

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
