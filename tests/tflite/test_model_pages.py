"""A large model's weights are resident once, in their packed form."""

import re
from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from helpers import FLOAT

from delegate import Delegate
from delegate.testing import Model
from delegate.testing.runner import invoke

pytestmark = pytest.mark.only_on("CpuAcc")


@pytest.mark.parametrize("excluded", ["", "FULLY_CONNECTED"])
@pytest.mark.parametrize("source", ["file", "bytes"])
def test_the_models_own_copy_is_released_and_stays_readable(tmp_path, source, excluded):
    model, path = Model(), tmp_path / "large.tflite"
    weights = model.constant(np.ones((2048, 1024)), "float32")
    operands = [model.input((1, 1024), FLOAT), weights, None]
    model.op("FULLY_CONNECTED", operands, FLOAT, schema.FullyConnectedOptionsT()).shape = (1, 2048)
    path.write_bytes(model.serialize())
    for _start in ("cold", "warm"):
        given = {"model_path": str(path)} if source == "file" else {"model_content": path.read_bytes()}
        interpreter = Interpreter(**given, experimental_delegates=[Delegate(exclude_ops=excluded)])
        interpreter.allocate_tensors()
        assert (invoke(interpreter, [np.ones((1, 1024), np.float32)])[0] == 1024).all()
        if source == "file" and not excluded:
            sizes = re.findall(rf"{re.escape(str(path))}\n(?:.*\n)*?Rss: +(\d+)", Path("/proc/self/smaps").read_text())
            assert max(map(int, sizes)) < 4096  # kilobytes, of 8,192
