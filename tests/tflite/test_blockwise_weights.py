"""Blockwise weights that are declined, and their part in the cache's key."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from helpers import FLOAT
from tflite.test_composites import outcome, refusal

import delegate
from delegate.testing import Kind, Model, open_interpreter
from delegate.testing.families.blockwise import blockwise
from delegate.tflite import fingerprint

ROWS = np.arange(4, dtype=np.int32)


def lookup():
    """The model, its table, the table's scales, and the real values."""
    model = Model()
    indices = model.input(ROWS.shape, Kind.of("int32"))
    table, real = blockwise(model, "int4", (4, 64), 32)
    model.op("EMBEDDING_LOOKUP", [indices, table], FLOAT)
    return model, table, model.tensors[table.blocks.scales], real


@pytest.mark.parametrize(
    ("field", "value", "reason"),
    [
        ("blockSize", 0, "blocks of 0 do not cut rows of 64 int4 weights into whole bytes"),
        ("blockSize", 1, "blocks of 1 do not cut"),
        ("blockSize", 48, "blocks of 48 do not cut"),
        ("blockSize", 16, "4 rows of 4 blocks cannot have the scales float16[4, 2]"),
        ("scales", 99, "there is no tensor 99"),
        ("scales", -1, "there is no tensor -1"),
        ("scales", 0, "the scales of blockwise weights must be a float16 constant"),
        ("scales", 1, "only the weights of FULLY_CONNECTED and EMBEDDING_LOOKUP can be quantised blockwise"),
        ("zeroPoints", 99, "there is no tensor 99"),
    ],
)
def test_damaged_parameters_are_declined(field, value, reason):
    model, table, *_ = lookup()
    setattr(table.blocks, field, value)
    assert reason in refusal(model.serialize())


def test_zero_points_are_declined_unless_they_are_zeros_or_left_out():
    model, table, _, real = lookup()
    points = model.constant(np.zeros((4, 2)))
    for table.blocks.zeroPoints in 0, points.index:
        assert outcome(model.serialize(), inputs=[ROWS]) == (real.tolist(), {"0": "CpuRef"})
    points.values[-1, -1] = 1
    assert refusal(model.serialize()) == "blockwise weights with zero points are not supported"


def test_other_ops_decline_them():
    model = Model()
    model.op("GATHER", [blockwise(model, "int8", (4, 64), 32)[0], model.constant([1])], FLOAT, schema.GatherOptionsT())
    assert "can be quantised blockwise" in refusal(model.serialize())


def test_models_that_differ_in_one_scale_share_no_entry(backend):
    model, _, scales, real = lookup()
    for _ in range(2):
        assert outcome(model.serialize(), backend, [ROWS]) == (real.tolist(), {"0": backend})
        scales.values[-1, -1] *= 2
        real[-1, 32:] *= 2


def test_the_fingerprint_covers_each_parameter():
    found = []

    class Hashing(delegate.Delegate):
        def _take(self, subgraph):
            found.append(fingerprint.fingerprint_of(subgraph))

    for change in {}, {"blockSize": 16}, {"scales": 99}, {"zeroPoints": 0}, {"zeroPoints": 99}:
        model, table, *_ = lookup()
        vars(table.blocks).update(change)
        open_interpreter(model.serialize(), Hashing("CpuRef"))
    assert len({each.computation for each in found}) == 5
