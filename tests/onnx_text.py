"""ONNX models from text."""

import numpy as np
import onnx

import delegate
import delegate.onnx


def model(inputs, body, opset=21, outputs="y", **weights):
    """In ONNX's text format. Each keyword is the shape of a random initialiser, or its array."""
    header = f'<ir_version: 10, opset_import: ["": {opset}, "other": 1, "com.microsoft": 1]>'
    proto = onnx.parser.parse_model(f"{header} g ({inputs}) => ({outputs}) {{ {body} }}")
    rng = np.random.default_rng(0)
    for name, given in weights.items():
        array = rng.uniform(0.1, 1, given).astype(np.float32) if isinstance(given, tuple) else np.asarray(given)
        proto.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return proto


def run(proto, backend, **inputs):
    return delegate.load(delegate.onnx.load(proto), [backend]).run(inputs)
