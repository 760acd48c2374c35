"""Blockwise weights that are declined, and their part in the cache's key."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers
from helpers import FLOAT, edited, feed
from tflite.composites import outcome, refusal
from tflite.hashing import computation_hash

import delegate
from delegate import Quantization
from delegate.dtypes import as_dtype
from delegate.testing import Kind, Model, assert_matches, open_interpreter
from delegate.testing.families.blockwise import blockwise, shaped, with_spec
from delegate.testing.families.weighted import TOLERANCE
from delegate.testing.runner import reference_outputs
from delegate.tflite.host import fingerprint

ROWS = np.arange(4, dtype=np.int32)
SPEC = "cint2_fp32_int4_e8m0_drq"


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
    found = set()
    shapes = {"blockShape": [1, 32]}, {"blockShape": [1, 33]}, {"blockShape": [1, 32], "zeroPoints": 0}
    for change in {}, {"blockSize": 16}, {"scales": 99}, {"zeroPoints": 0}, {"zeroPoints": 99}, *shapes:
        model, table, scales, _ = lookup()
        vars(table.blocks).update(change)
        found.add(computation_hash(model))
    scales.values[-1, -1] *= 2
    assert len(found | {computation_hash(model)}) == 9


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"blockShape": [1, 16]}, "[4, 4] blocks cannot have the scales float16[4, 2]"),
        ({"scales": 0}, "the scales of blocks must be a dense constant of float32, float16, bfloat16"),
        ({"zeroPoints": 2}, "the zero points of blocks must be a dense constant of float32, int32, int16, int8"),
        ({"scales": 1}, "this operand cannot have a scale for each block"),
    ],
)
def test_damaged_shaped_blocks_are_declined(change, reason):
    model, table, *_ = lookup()
    vars(table.blocks).update({"blockShape": [1, 32], **change})
    assert reason in refusal(model.serialize())


def layer_with(spec, version=15):
    model = Model()
    with_spec(model, model.input((2, 64), FLOAT), spec, version)
    return model


@pytest.mark.parametrize("version", [1, 14, 15, 17])
def test_the_fingerprint_covers_the_quant_spec_at_any_version(version):
    specs = [{"spec": name, "act_dilation": dilation} for name in (SPEC, SPEC[1:]) for dilation in (0.0, 1.0)]
    assert len({computation_hash(layer_with(spec, version)) for spec in specs}) == 4


@pytest.mark.parametrize("version", [14, 15])
@pytest.mark.parametrize(
    ("spec", "reason"),
    [
        ({"spec": "another", "act_dilation": 0}, "the quant_spec 'another' is not supported"),
        ({"spec": SPEC}, "must be a map with a 'spec' and a number 'act_dilation'"),
        ({"spec": SPEC, "act_dilation": -1}, "the dilation must lie between 0 and 2^30"),
        ([1, 2], "must be a map"),
    ],
)
def test_an_unknown_quant_spec_is_declined(spec, reason, version):
    assert reason in refusal(layer_with(spec, version).serialize())


def test_int2_weights_are_declined_where_a_quant_spec_could_be_missed():
    def drop_names(whole):
        for tensor in whole.subgraphs[0].tensors:
            tensor.name = None

    assert "quant_spec" in refusal(edited(layer_with({"spec": SPEC, "act_dilation": 0}, 14).serialize(), drop_names))


def test_the_table_of_the_first_release_gives_its_hashes(monkeypatch):
    """Its cached networks hold that table, and find their models by these numbers."""
    table = bytearray(fingerprint.EXTENT_TABLE)
    start = 3 * schema.BuiltinOperator.FULLY_CONNECTED
    table[start : start + 3] = 10, 0, 0
    monkeypatch.setattr(fingerprint, "EXTENT_TABLE", bytes(table))
    assert computation_hash(newer_layers()) == 0xAA1E6463B3F0FDED


def newer_layers():
    model, spec = Model(), list(flexbuffers.Dumps({"spec": SPEC, "act_dilation": 0}))
    x, weights = model.input((1, 32), FLOAT), model.constant(np.ones((2, 32)), Kind(as_dtype("int2")))
    weights.blocks = schema.BlockwiseQuantizationT(model.constant([[0.5]], "float32").index, -1, blockShape=[2, 32])
    for version in 14, 17:
        model.op("FULLY_CONNECTED", [x, weights, None], FLOAT, schema.FullyConnectedOptionsT(quantSpec=spec), version)
    return model


@pytest.mark.parametrize("op", ["CAST", "DEQUANTIZE"])
def test_scales_on_float8_are_declined(op):
    model = Model()
    model.op(op, [model.input((4,), Kind(as_dtype("float8_e4m3fn"), Quantization(0.5)))], FLOAT)
    assert refusal(model.serialize()) == "float8_e4m3fn tensors with scales are not supported"


def test_the_number_of_rows_can_change(backend):
    model, steps = Model(), Kind.of("int8")
    x = model.input((1, 64), FLOAT, signature=(-1, 64))
    with_spec(model, x, {"spec": SPEC, "act_dilation": 0})
    quantized, options = model.op("QUANTIZE", [x], steps), schema.FullyConnectedOptionsT()
    for rows, kind in (x, FLOAT), (quantized, steps):
        model.op("FULLY_CONNECTED", [rows, shaped(model, "int2_cut_short", (5, 64)), None], kind, options, 17)
    model.op(
        "BATCH_MATMUL", [quantized, shaped(model, "uint4", (2, 64, 5), -2)], steps, schema.BatchMatMulOptionsT(), 5
    )
    reference_outputs(model, [model.random_inputs()])
    ours = delegate.Delegate(backend)
    interpreters = open_interpreter(model.serialize(), ours), open_interpreter(model.serialize())
    for count in 3, 20, 7, 1:
        values = FLOAT.random((count, 64), model.rng)
        for found, wanted in zip(*(feed(interpreter, [values]) for interpreter in interpreters), strict=True):
            assert_matches(found, wanted, TOLERANCE)
    assert all(node.backend == backend or "float64" in node.reasons[backend] for node in ours.report())
