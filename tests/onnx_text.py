"""ONNX models from text."""

import numpy as np
import onnx
import pytest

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


def in_onnx_runtime(proto, inputs):
    onnxruntime = pytest.importorskip("onnxruntime")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(proto.SerializeToString(), options).run(None, inputs)


def run(proto, backend, **inputs):
    return delegate.load(delegate.onnx.load(proto), [backend]).run(inputs)
