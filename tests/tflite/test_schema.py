"""The pinned LiteRT has no option, version or kind of quantisation that we would pass over without knowing it."""

import inspect

import pytest
from ai_edge_litert import schema_py_generated as schema
from helpers import FLOAT
from tflite.hashing import computation_hash

from delegate.testing import Model, all_cases, open_interpreter
from delegate.testing.model import Composite, WithBody
from delegate.tflite.host.abi import ELEMENT_TYPES, OTHER_TYPES
from delegate.tflite.host.op_codes import CODES, installed_names
from delegate.tflite.importer.registry import ROWS

# The fields that we do not read, although we take their ops.
WITHOUT_EFFECT = {
    "CastOptions": "inDataType outDataType",  # the tensors tell, as for the next four
    "Conv2DOptions": "quantizedBiasType",
    "SplitOptions": "numSplits",
    "SplitVOptions": "numSplits",
    "UnidirectionalSequenceLSTMOptions": "diagonalRecurrentTensors",
    "SparseToDenseOptions": "validateIndices",  # no kernel reads this or the next
    "StablehloGatherOptions": "indicesAreSorted",
}
# Their cases need several subgraphs. The tests of loops, variables and composites show which fields count.
OF_CALLERS = {
    "CallOnceOptions": "initSubgraphIndex",
    "IfOptions": "thenSubgraphIndex elseSubgraphIndex",
    "WhileOptions": "condSubgraphIndex bodySubgraphIndex",
    "VarHandleOptions": "container sharedName",
    "StableHLOCompositeOptions": "name decompositionSubgraphIndex compositeAttributes "
    "compositeAttributesFormat version",
}
OF_REFUSED_OPS = {
    "CallOptions": "CALL",
    "ConcatEmbeddingsOptions": "CONCAT_EMBEDDINGS",
    "HashtableOptions": "HASHTABLE",
    "LSHProjectionOptions": "LSH_PROJECTION",
    "RandomOptions": "RANDOM_UNIFORM RANDOM_STANDARD_NORMAL MULTINOMIAL",
    "SkipGramOptions": "SKIP_GRAM",
    "StablehloBroadcastInDimOptions": "STABLEHLO_BROADCAST_IN_DIM",
    "StablehloCaseOptions": "STABLEHLO_CASE",
    "StablehloCompareOptions": "STABLEHLO_COMPARE",
    "StablehloConcatenateOptions": "STABLEHLO_CONCATENATE",
    "StablehloConvolutionOptions": "STABLEHLO_CONVOLUTION",
    "StablehloCustomCallOptions": "STABLEHLO_CUSTOM_CALL",
    "StablehloDotGeneralOptions": "STABLEHLO_DOT_GENERAL",
    "StablehloDynamicSliceOptions": "STABLEHLO_DYNAMIC_SLICE",
    "StablehloIotaOptions": "STABLEHLO_IOTA",
    "StablehloReduceOptions": "STABLEHLO_REDUCE",
    "StablehloSliceOptions": "STABLEHLO_SLICE",
    "StablehloSortOptions": "STABLEHLO_SORT",
    "StablehloTransposeOptions": "STABLEHLO_TRANSPOSE",
    "StablehloWhileOptions": "STABLEHLO_WHILE",
}


def fields_of(table):
    return list(inspect.signature(table).parameters)


def tables():
    names = (name for union in (schema.BuiltinOptions, schema.BuiltinOptions2) for name in vars(union))
    return {name: getattr(schema, f"{name}T") for name in names if name.endswith("Options")}


def options_of(node):
    return node.options.options if isinstance(node.options, WithBody) else node.options


def other_values(value):
    if isinstance(value, int | float):
        return [not value] if isinstance(value, bool) else [not value, value + 1, value + 2]
    return [[each + 1 for each in value or [0]]]


def changes_the_hash(model, options, field):
    """A value that the host refuses counts too."""
    before, value = computation_hash(model), getattr(options, field)
    try:
        for other in other_values(value):
            setattr(options, field, other)
            if computation_hash(model) != before:
                return True
    except ValueError:
        return True
    finally:
        setattr(options, field, value)
    return False


def test_each_option_is_read_or_known_to_have_no_effect():
    """The hash covers just the layouts that the importers read. So a field that does not change it is not read."""
    read, tried = {}, set()
    for case in all_cases():
        for node in (model := case.model()).nodes:
            options, key = options_of(node), (node.op, node.version)
            if key in tried or options is None or isinstance(options, bytes | bytearray | Composite):
                continue
            tried.add(key)
            found = read.setdefault(type(options).__name__.removesuffix("T"), set())
            called = node.options.field if isinstance(node.options, WithBody) else None
            found.update(x for x in vars(options) if x in found or x == called or changes_the_hash(model, options, x))
    unread = {name: [x for x in fields_of(table) if x not in read.get(name, ())] for name, table in tables().items()}
    listed = {name: " ".join(fields) for name, fields in unread.items() if fields and name not in OF_REFUSED_OPS}
    assert listed == WITHOUT_EFFECT | OF_CALLERS
    assert [op for ops in OF_REFUSED_OPS.values() for op in ops.split() if (op, False) in ROWS] == []


@pytest.mark.parametrize("resolver", ["BUILTIN_REF", "BUILTIN_WITHOUT_DEFAULT_DELEGATES"])
def test_no_op_has_a_newer_version_than_we_take(resolver):
    def is_registered(op, version):
        model = Model()
        model.op(op, [model.input((1,), FLOAT)], FLOAT, version=version)
        try:
            open_interpreter(model.serialize(), resolver=resolver)
        except ValueError as error:
            return "Didn't find op" not in str(error)
        return True

    assert is_registered("FULLY_CONNECTED", ROWS["FULLY_CONNECTED", False].newest_version)
    assert [op for (op, _), row in ROWS.items() if op.isupper() and is_registered(op, row.newest_version + 1)] == []


def test_each_type_and_kind_of_quantisation_is_known():
    def names(enumeration):
        return {name for name in vars(enumeration) if not name.startswith("_")}

    assert names(schema.TensorType) == {name.upper() for name in (*ELEMENT_TYPES.values(), *OTHER_TYPES.values())}
    refused = {"CustomQuantization", "MultiAxisQuantization"}
    assert names(schema.QuantizationDetails) == {"NONE", "BlockwiseQuantization", *refused}
    assert fields_of(schema.BlockwiseQuantizationT) == ["scales", "zeroPoints", "blockSize", "blockShape"]
    assert (
        " ".join(fields_of(schema.QuantizationParametersT))
        == "min max scale zeroPoint detailsType details quantizedDimension"
    )


def test_the_layouts_have_the_schemas_codes():
    assert {name: code for code, name in installed_names().items()} == CODES
