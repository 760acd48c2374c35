"""Reads a JSON list of 8×8 int8 images from each line of standard input, and prints their digits."""

import json
import sys

import numpy as np
from ai_edge_litert.interpreter import Interpreter, load_delegate

ours = load_delegate("./libmultidelegate.so", {"cached-network-filepath": "digits.mdc"})
classify = Interpreter("digits_int8.tflite", experimental_delegates=[ours]).get_signature_runner()
print("ready", flush=True)
for line in sys.stdin:
    (scores,) = classify(image=np.array(json.loads(line), np.int8).reshape(-1, 8, 8, 1)).values()
    print(scores.argmax(axis=1).tolist(), flush=True)
