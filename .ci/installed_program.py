"""What .ci/install runs in each environment: every way in gives the reference's answer, and Numba still works."""

import importlib
import sys
import warnings

import numba
import numpy as np
from PIL import Image

import delegate

host_name, model, picture = sys.argv[1:]
host = importlib.import_module(host_name)


def answer(**details):
    interpreter = host.Interpreter(model, **details)
    interpreter.allocate_tensors()
    (port,), (result,) = interpreter.get_input_details(), interpreter.get_output_details()
    interpreter.set_tensor(port["index"], np.random.default_rng(0).integers(-128, 128, port["shape"], np.int8))
    interpreter.invoke()
    return interpreter.get_tensor(result["index"]).tolist()


expected = answer(experimental_op_resolver_type=host.OpResolverType.BUILTIN_REF)
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    ours = delegate.Delegate(backends=["GpuAcc", "CpuAcc"])
assert any("the extra [gpu]" in str(warning.message) for warning in caught)
assert answer(experimental_delegates=[ours]) == expected
assert {node.backend for node in ours.report()} == {"CpuAcc"}
assert answer(experimental_delegates=[host.load_delegate(delegate.library_path())]) == expected
if host_name.startswith("ai_edge_litert"):
    delegate.compiled_model(model)

assert numba.njit(lambda values: values.sum())(np.arange(5)) == 10  # it shares LLVM with us
Image.new("L", (8, 8)).save(picture)
