"""The example backends."""

import ast
import importlib

import numpy as np
import pytest
from helpers import DIGITS, EXAMPLES, sandwich_graph

from delegate import Delegate
from delegate.testing import assert_matches, open_interpreter, verify
from delegate.testing.runner import invoke

TINY, TOY = [EXAMPLES / "tiny_backend" / "tiny_backend.py"], sorted((EXAMPLES / "toy_npu" / "toy_npu").glob("*.py"))


@pytest.mark.usefixtures("examples")
def test_one_op_among_others():
    verify(sandwich_graph(), "Tiny", fallback=True)


@pytest.mark.usefixtures("examples")
def test_the_primitives_run_a_whole_model(host):
    ours = Delegate(["ToyNpu"], disable_tflite_runtime_fallback=True)
    interpreters = open_interpreter(DIGITS.read_bytes(), ours, host), open_interpreter(DIGITS.read_bytes())
    (detail,) = interpreters[0].get_input_details()
    image = np.random.default_rng(0).integers(-128, 128, detail["shape"], np.int8)
    for interpreter in interpreters:
        interpreter.allocate_tensors()
    assert_matches(*(invoke(interpreter, [image])[0] for interpreter in interpreters))


@pytest.mark.parametrize(("files", "limit"), [(TINY, 40), (TOY, 400)])
def test_the_examples_stay_short(files, limit):
    assert 0 < sum(len(file.read_text().splitlines()) for file in files) < limit


@pytest.mark.parametrize("file", [*TINY, *TOY, EXAMPLES / "swish_backend.py"], ids=lambda file: file.name)
def test_the_examples_import_public_names_only(file):
    for statement in ast.walk(ast.parse(file.read_text())):
        if isinstance(statement, ast.ImportFrom) and statement.module.startswith("delegate"):
            module = importlib.import_module(statement.module)
            assert hasattr(module, "__path__"), f"{statement.module} is not a package"
            public = getattr(module, "__all__", dir(module))
            assert {alias.name for alias in statement.names} <= {*public, "lowering"}
