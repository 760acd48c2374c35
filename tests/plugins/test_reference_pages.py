"""The reference pages for a backend's author are complete, and their code is right."""

import manual
import numpy as np
import op_reference
import primitive_reference
import pytest

from delegate import lowering
from delegate.lowering import quantization


@pytest.mark.parametrize("writer", [op_reference, primitive_reference], ids=["ops", "primitives"])
def test_the_generated_page_is_current(writer):
    assert manual.read(writer.PAGE) == writer.current_page(), "run `make tables`"


def test_each_op_primitive_and_expression_says_what_it_does():
    kinds = *op_reference.exported_ops(), *primitive_reference.exported(lowering.Primitive, lowering.Expr)
    assert [kind.__name__ for kind in kinds if not op_reference.own_docstring(kind)] == []


@pytest.mark.parametrize("scale", [1e-11, 3e-7, 0.00123, 0.25, 0.5 - 2**-40, 0.7, 1.0, 300.5])
def test_the_requantisation_on_the_page_is_ours(scale):
    (block,) = (block for block in manual.blocks("docs/backends/devices.md") if "def rescale" in block.text)
    exec(block.text, code := {})
    values = [*range(-40, 40), *np.random.default_rng(0).integers(-(2**31), 2**31, 200).tolist()]
    x = lowering.Load(lowering.View.constant(values, np.int32))
    twice = [code["rescale"](value, *code["fixed_point"](scale)) for value in values]
    assert twice == lowering.evaluate(quantization.rescale(x, scale)).tolist()
    once = [code["rescale_double"](value, scale) for value in values]
    assert once == lowering.evaluate(quantization.rescale_double(x, scale)).tolist()


@pytest.mark.parametrize("name", ["Activation", "Padding"])
def test_the_types_of_the_ops_fields_are_defined(name):
    assert f"**`{name}`**, as the type of a field, is" in op_reference.current_page()
