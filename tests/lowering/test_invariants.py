"""The checker that follows each pass in the tests finds what it should."""

import numpy as np
import pytest
from invariants import BrokenInvariant

from delegate.lowering import Call, Load, Map, Program, View
from delegate.lowering.passes import program_pass

X, Y, BETWEEN = (View.empty((4, 3), np.int32) for _ in range(3))


def copy(output, source):
    return Map(output=output, value=Load(source))


@pytest.mark.parametrize(
    ("primitives", "problem"),
    [
        ([copy(Y, X.slice(0, 1, 4))], "leaves its storage"),
        ([copy(Y.slice(1, 1, 3, -1), X)], "leaves its storage"),
        ([copy(Y, BETWEEN), copy(BETWEEN, X)], "read before it is written"),
        ([copy(BETWEEN.slice(0, 0, 3), X.slice(0, 0, 3)), copy(Y, BETWEEN)], "a part of"),
        ([copy(X, Y), copy(Y, X)], "writes to a constant or an input"),
        ([copy(BETWEEN, X)], "an output is not written"),
        ([copy(Y, X.transpose([1, 0]))], "is loaded for the shape"),
        ([Map(output=Y, value=Load(X).cast(np.int8))], "differ in type"),
        ([Map(output=Y, value=Call("add", np.int32, Load(X), Load(X).cast(np.int8)))], "add has the types"),
    ],
)
def test_a_faulty_pass_is_named(primitives, problem):
    @program_pass
    def faulty(program):
        return Program(program.inputs, program.outputs, tuple(primitives))

    with pytest.raises(BrokenInvariant, match=f"after the pass faulty: .*{problem}"):
        faulty(Program((X.storage,), (Y.storage,), (copy(Y, X),)))
