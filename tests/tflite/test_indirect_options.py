"""Ops whose result depends on more than their inputs and their option struct. The cache must tell them apart."""

import ctypes

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from helpers import FLOAT, X
from tflite.hashing import computation_hash

from delegate import Delegate
from delegate.testing import Kind, Model, all_cases, open_interpreter
from delegate.testing.families.stablehlo import body
from delegate.testing.model import WithBody
from delegate.testing.runner import check
from delegate.tflite.host.fingerprint import fingerprint_of


def bucketize(model, boundary):
    model.op("BUCKETIZE", [model.input((40,), FLOAT)], Kind.of("int32"), schema.BucketizeOptionsT([-3.0, boundary]))


def generator(model, shape):
    state, options = Kind.quantized("uint64", None), schema.StablehloRngBitGeneratorOptionsT()
    outputs = model.node("STABLEHLO_RNG_BIT_GENERATOR", [model.input((2,), state)], [state, state], options)
    outputs[0].shape, outputs[1].shape = (2,), shape


def scatter(model, op):
    options = schema.StablehloScatterOptionsT(False, [], [0], [0], 1)
    inputs = [model.input((9,), FLOAT), model.constant(np.arange(8)[:, None]), model.input((8,), FLOAT)]
    model.op("STABLEHLO_SCATTER", inputs, FLOAT, WithBody(options, "updateComputationSubgraphIndex", body(op, FLOAT)))


def window(model, op, after=0):
    options = schema.StablehloReduceWindowOptionsT([1, 2], [1, 1], [1, 1], [1, 1], [0, 0, 0, after])
    called = WithBody(options, "bodySubgraphIndex", body(op, FLOAT))
    model.op("STABLEHLO_REDUCE_WINDOW", [model.input(X.shape, FLOAT), model.constant(0, FLOAT)], FLOAT, called)
    return called


def padded_window(model, after):
    """The padding lies past the 255 bytes that one field of the table of extents can count."""
    window(model, "MAXIMUM", after)


@pytest.mark.only_on("CpuAcc")
@pytest.mark.parametrize(
    ("build", "variants"),
    [
        (bucketize, (0.0, 2.0)),
        (generator, ((2,), (3,))),
        (scatter, ("", "STABLEHLO_MAXIMUM", "STABLEHLO_MINIMUM")),
        (window, ("MAXIMUM", "MINIMUM")),
        (padded_window, (0, 1)),
    ],
)
def test_each_variant_has_its_own_key_and_result(build, variants):
    keys = set()
    for variant in variants * 2:
        build(model := Model(), variant)
        check(model, "CpuAcc")
        keys.add(computation_hash(model))
    assert len(keys) == len(variants)


def test_a_body_of_two_nodes_is_declined():
    called = window(model := Model(), "MAXIMUM").decomposition
    called.outputs = [called.op("MINIMUM", [called.outputs[0], called.inputs[0]], FLOAT)]
    ours = Delegate("CpuRef")
    open_interpreter(model.serialize(), ours)
    assert "at most one node" in ours.report()[0].reasons["CpuRef"]


def test_a_body_that_was_delegated_before_its_caller_is_still_read():
    main, caller = Model(), Model()
    main.op("NEG", [main.input(X.shape, FLOAT)], FLOAT)
    called = window(caller, "MAXIMUM").decomposition
    signature = schema.SignatureDefT(
        [schema.TensorMapT("x", caller.inputs[0].index)], [schema.TensorMapT("y", caller.results()[0].index)], "f", 2
    )
    ours = Delegate("CpuRef", disable_tflite_runtime_fallback=True)
    interpreter = open_interpreter(main.serialize(called, caller, signatures=[signature]), ours)
    assert interpreter.get_signature_runner("f")(x=X)["y"].tolist() == X[:, 1:].tolist()


@pytest.mark.parametrize("name", ["rnn-float32", "bidirectional_rnn-float32"])
def test_the_padding_in_an_option_struct_is_no_part_of_the_key(host, name):
    paddings, keys = {24: (5, 6, 7), 35: (1, 2, 3, 9, 10, 11), 46: (1, 2, 3, 10, 11)}, []

    class Scribbling(Delegate):
        def _take(self, subgraph):
            for byte in 0, 255:
                for node, registration in map(subgraph.raw_node, subgraph.plan):
                    for offset in paddings[registration.builtin_code]:
                        ctypes.memset(node.builtin_data + offset, byte, 1)
                keys.append(fingerprint_of(subgraph))

    model = next(case for case in all_cases() if case.name == name).model()
    open_interpreter(model.serialize(), Scribbling("CpuRef"), host)
    assert keys == keys[:1] * 2 != []
