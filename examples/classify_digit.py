"""Prints the digit in an 8×8 picture. It is an ordinary LiteRT program, on which to try `delegate exec`."""

from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter
from PIL import Image

HERE = Path(__file__).parent

classify = Interpreter(str(HERE / "digits_int8.tflite")).get_signature_runner()
pixels = np.array(Image.open(HERE / "digit.png"), np.int16).reshape(1, 8, 8, 1)
(scores,) = classify(image=(pixels - 128).astype(np.int8)).values()
print(scores.argmax())
