"""The reference pages for a backend's author are complete, and their code is right."""

import dataclasses
import inspect
import re
import typing

import numpy as np
import op_reference
import pytest
from helpers import EXAMPLES

from delegate import lowering
from delegate.lowering import quantization


def page(name):
    return (EXAMPLES.parent / "docs" / f"{name}.md").read_text(encoding="utf-8")


def run_code_of(name):
    names = {}
    (code,) = re.findall(r"^```python\n(.*?)^```", page(name), re.DOTALL | re.MULTILINE)
    exec(code, names)
    return names


def exported(base):
    kinds = (kind for _, kind in inspect.getmembers(lowering, inspect.isclass) if issubclass(kind, base))
    return [kind for kind in kinds if kind not in (base, lowering.Contraction)]


def test_the_page_of_ops_is_current_and_says_what_each_does():
    assert page("graph-ops") == op_reference.current_page(), "run `make tables`"
    assert [kind.__name__ for kind in op_reference.exported_ops() if not op_reference.own_docstring(kind)] == []


def test_each_primitive_and_field_is_described():
    kinds = exported(lowering.Primitive)
    words = {word for kind in kinds for word in (kind.__name__, *(field.name for field in dataclasses.fields(kind)))}
    assert len(kinds) > 9
    assert [word for word in sorted(words) if f"`{word}`" not in page("primitives")] == []


def test_each_expression_node_and_function_is_described():
    words = [*(kind.__name__ for kind in exported(lowering.Expr)), *typing.get_args(lowering.Function)]
    assert [word for word in words if f"`{word}`" not in page("expressions")] == []


@pytest.mark.parametrize(("name", "result"), [("expressions", "lines"), ("backend-cache", "binary")])
def test_the_example_runs(name, result):
    assert run_code_of(name)[result]


@pytest.mark.parametrize("scale", [1e-11, 3e-7, 0.00123, 0.25, 0.5 - 2**-40, 0.7, 1.0, 300.5])
def test_the_requantisation_on_the_page_is_ours(scale):
    code = run_code_of("requantisation")
    values = [*range(-40, 40), *np.random.default_rng(0).integers(-(2**31), 2**31, 200).tolist()]
    x = lowering.Load(lowering.View.constant(values, np.int32))
    twice = [code["rescale"](value, *code["fixed_point"](scale)) for value in values]
    assert twice == lowering.evaluate(quantization.rescale(x, scale)).tolist()
    once = [code["rescale_double"](value, scale) for value in values]
    assert once == lowering.evaluate(quantization.rescale_double(x, scale)).tolist()
