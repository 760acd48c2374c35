"""Random number generators whose state is an input."""

from __future__ import annotations

from ai_edge_litert import schema_py_generated as schema

from ..case import cases
from ..model import Kind, Model
from .movement import in_turn


@cases()
def random_bits(model: Model) -> None:
    """In the second run the counter's lower 32 bits overflow, and in one node all 64."""
    kind = Kind.quantized("uint64", None)
    for algorithm, words, shape, dtype, counter in (
        ("THREEFRY", 2, (3, 11), "uint32", 2**32 - 2),
        ("PHILOX", 3, (17,), "int64", 2**64 - 2),
        ("DEFAULT", 2, (3,), "int32", 2**32 - 1),
    ):
        first = kind.random((words,), model.rng)
        second = first.copy()
        second[1] = counter
        options = schema.StablehloRngBitGeneratorOptionsT(getattr(schema.RngAlgorithm, algorithm))
        state = in_turn(model, first, second, dtype="uint64")
        outputs = model.node("STABLEHLO_RNG_BIT_GENERATOR", [state], [kind, Kind.of(dtype)], options)
        outputs[0].shape, outputs[1].shape = (words,), shape
