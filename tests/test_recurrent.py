"""State in variable tensors, and the arithmetic of integer gates."""

import numpy as np
import pytest
from helpers import feed

from delegate import Delegate
from delegate.lowering import evaluate, gates
from delegate.lowering.builder import constant
from delegate.testing import Model, assert_matches, open_interpreter
from delegate.testing.families import recurrent
from delegate.testing.runner import invoke, reference_outputs
from delegate_backends.cpuref.fixed_point import gate_logistic, gate_tanh


@pytest.mark.parametrize("scheme", ["float32", "int8"])
def test_state_carries_over_until_it_is_reset(scheme, backend, host):
    model = Model()
    recurrent.lstm(model, recurrent.RECURRENT[scheme], recurrent.LAYERS["plain"])
    inputs = model.random_inputs()
    (first,), (second,) = reference_outputs(model, [inputs, inputs])
    assert not np.allclose(first, second, atol=0.01)

    delegate = Delegate([backend], disable_tflite_runtime_fallback=True)
    interpreter = open_interpreter(model.serialize(), delegate, host)
    interpreter.allocate_tensors()
    for _ in range(2):
        for expected in first, second:
            assert_matches(invoke(interpreter, inputs)[0], expected, model.tolerance)
        interpreter.reset_all_variables()


def test_gate_tables_match_the_reference_on_every_input():
    every = np.arange(-(2**15), 2**15, dtype=np.int64)
    x = constant(every, np.int32)
    np.testing.assert_array_equal(evaluate(gates.logistic(x)), gate_logistic(every))
    for bits in range(7):
        np.testing.assert_array_equal(evaluate(gates.tanh(x, bits)), gate_tanh(every, bits))


def test_the_number_of_steps_can_change(backend, host):
    model = Model()
    recurrent.lstm(model, recurrent.RECURRENT["int8"], recurrent.LAYERS["plain"])
    reference_outputs(model, [model.random_inputs()])
    delegate = Delegate([backend], disable_tflite_runtime_fallback=True)
    interpreters = open_interpreter(model.serialize(), delegate, host), open_interpreter(model.serialize())
    for steps in 5, 1, 3:
        x = model.inputs[0].kind.random((2, steps, 19), model.rng)
        assert_matches(*(feed(interpreter, [x])[0] for interpreter in interpreters))
