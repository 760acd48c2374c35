"""The example model, from the real converter."""

import numpy as np
from helpers import DIGITS, EXAMPLES

import delegate
from delegate.testing import open_interpreter
from delegate.testing.runner import invoke


def test_the_example_model_is_bit_exact(backend, host):
    ours = delegate.Delegate([backend], disable_tflite_runtime_fallback=True)
    interpreters = [open_interpreter(DIGITS.read_bytes(), ours, host), open_interpreter(DIGITS.read_bytes())]
    for interpreter in interpreters:
        interpreter.allocate_tensors()
    with np.load(EXAMPLES / "digits_held_out.npz") as data:
        images, labels = np.rint(data["images"][:20] * 255 - 128).astype(np.int8), data["labels"][:20]
    found, expected = ([invoke(each, [image[None]])[0][0] for image in images] for each in interpreters)
    np.testing.assert_array_equal(found, expected)
    assert (np.argmax(found, axis=1) == labels).sum() >= 18
