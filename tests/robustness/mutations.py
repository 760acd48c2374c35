"""Damages the conformance models at random. A seed always gives the same model."""

import copy
import functools
import random
import re
from typing import NamedTuple

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from delegate.testing import Tolerance, all_cases
from delegate.testing.runner import reference_outputs
from delegate.tflite.host.op_codes import op_name

INTEGERS = (0, 1, 2, 3, 5, 8, -1, -2, -7, 64, 1000, 2**16, 2**30, 2**31 - 1, -(2**31))
REALS = (0.0, -1.0, float("nan"), float("inf"), 1e-38, 3e38, *(1.7 * 10.0**power for power in range(-12, 13, 2)))
TYPE_NAMES = {code: name.lower() for name, code in vars(schema.TensorType).items() if name.isupper()}


class Mutant(NamedTuple):
    description: str
    op: str
    content: bytes
    inputs: list
    """Values to repeat over whatever shapes the inputs have now."""
    tolerance: Tolerance | None
    """None if LiteRT's answer is not the right one."""


def mutant(seed):
    rng = random.Random(seed)
    case = rng.choice(all_cases())
    whole, values, tolerance = _original(case.name)
    model = _around(whole, rng.randrange(len(whole.subgraphs[0].operators)))
    node = model.subgraphs[0].operators[-1]
    inputs = [values[index] for index in model.subgraphs[0].inputs]
    changes, wanted = [], rng.choice((1, 1, 1, 2))
    while len(changes) < wanted:
        mutation = rng.choice(MUTATIONS)
        if change := mutation(rng, model, node):
            changes.append(f"{mutation.__name__}: {change}")
    op = op_name(model.operatorCodes[-1].builtinCode)
    tolerance = None if _is_wrong_in_litert(op, model, node) or _is_left_unwritten(op, model, node) else tolerance
    return Mutant(f"{case.name}; {'; '.join(changes)}", op, serialize(model), inputs, tolerance)


def _is_wrong_in_litert(op, model, node):
    """The faults that docs/numerics.md lists as not copied, and that a mutation can bring about."""
    if op == "STABLEHLO_SHIFT_LEFT":  # any other tensor in place of the counts has some that are out of range
        return True
    options = node.builtinOptions or schema.BidirectionalSequenceLSTMOptionsT()
    if op == "BIDIRECTIONAL_SEQUENCE_LSTM" and options.mergeOutputs and not options.timeMajor:
        return True
    if op == "BIDIRECTIONAL_SEQUENCE_RNN" and options.timeMajor:
        return any(_is_quantized(tensor) for tensor in model.subgraphs[0].tensors)
    if op.endswith("LSTM"):
        return not 1 <= getattr(node.builtinOptions, "fusedActivationFunction", 0) <= 5
    scales = (scale for t in model.subgraphs[0].tensors if _is_quantized(t) for scale in t.quantization.scale)
    return op.startswith(("EQUAL", "NOT_EQUAL", "LESS", "GREATER")) and any(scale >= 1 for scale in scales)


def _is_left_unwritten(op, model, node):
    """LiteRT's RESHAPE copies its input's bytes whatever the types, which fills only part of a wider output.

    A composite does the same with the tensors of its decomposition.
    """
    tensors = model.subgraphs[0].tensors
    if any(_has_other_types_than_its_decomposition(model, each) for each in model.subgraphs[0].operators):
        return True
    ends = [tensors[index] for index in (*node.inputs[:1], *node.outputs[:1]) if 0 <= index < len(tensors)]
    return op == "RESHAPE" and len(ends) == 2 and _bits(ends[0]) < _bits(ends[1])


def _has_other_types_than_its_decomposition(model, node):
    def types(graph, owner):
        return [graph.tensors[i].type for i in (*owner.inputs, *owner.outputs) if 0 <= i < len(graph.tensors)]

    body = _is_composite(node) and model.subgraphs[node.builtinOptions2.decompositionSubgraphIndex]
    return body and types(model.subgraphs[0], node) != types(body, body)


def _is_composite(node):
    return isinstance(node.builtinOptions2, schema.StableHLOCompositeOptionsT)


def _bits(tensor):
    digits = re.search(r"\d+", TYPE_NAMES.get(tensor.type, ""))
    return int(digits[0]) if digits else 8


def serialize(model):
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


@functools.cache
def _original(name):
    model = next(case for case in all_cases() if case.name == name).model()
    inputs = model.random_inputs()
    reference_outputs(model, [inputs])
    values = {tensor.index: array for tensor, array in zip(model.inputs, inputs, strict=True)}
    return schema.ModelT.InitFromPackedBuf(model.serialize(), 0), values, None if model.expected else model.tolerance


def _around(whole, position):
    """A copy with one node and those that it needs, and with only their tensors, which keep their indices.

    It also has every decomposition.
    """
    graph = whole.subgraphs[0]
    nodes, used = [], set(graph.operators[position].outputs)
    for node in reversed(graph.operators[: position + 1]):
        if used.intersection(node.outputs):
            nodes.insert(0, copy.deepcopy(node))
            used.update(node.inputs, node.outputs, node.intermediates)
    blocks = (getattr(graph.tensors[index].quantization, "details", None) for index in used if index >= 0)
    used.update([each.scales for each in blocks if each])
    bodies = copy.deepcopy(whole.subgraphs[1:])
    model = schema.ModelT(version=3, buffers=[schema.BufferT()], operatorCodes=[])
    for node in (*(node for body in bodies for node in body.operators or ()), *nodes):
        model.operatorCodes.append(copy.copy(whole.operatorCodes[node.opcodeIndex]))
        node.opcodeIndex = len(model.operatorCodes) - 1
        node.inputs, node.outputs = list(node.inputs), list(node.outputs)
    tensors = [copy.deepcopy(graph.tensors[i]) if i in used else schema.TensorT() for i in range(max(used) + 1)]
    for tensor in (*tensors, *(tensor for body in bodies for tensor in body.tensors)):
        if tensor.buffer:
            model.buffers.append(copy.deepcopy(whole.buffers[tensor.buffer]))
            tensor.buffer = len(model.buffers) - 1
    inputs = [index for index in graph.inputs if index in used]
    model.subgraphs = [schema.SubGraphT(tensors, inputs, list(nodes[-1].outputs), nodes), *bodies]
    return model


def _pick(rng, model, node, wanted=lambda tensor: True):
    tensors = model.subgraphs[0].tensors
    indices = [int(i) for i in (*node.inputs, *node.outputs) if 0 <= i < len(tensors) and wanted(tensors[i])]
    return (index := rng.choice(indices), tensors[index]) if indices else (None, None)


def _is_quantized(tensor):
    scales = getattr(tensor.quantization, "scale", None)  # blockwise weights have none here
    return scales is not None and len(scales) > 0


def _integer(rng, old):
    return rng.choice((*INTEGERS, *[int(np.clip(int(old) + step, -(2**31), 2**31 - 1)) for step in (-1, 1)] * 3))


def _edit(rng, values, new):
    """Change, drop or add one element."""
    values, action = list(values), rng.random()
    if values and action < 0.7:
        position = rng.randrange(len(values))
        values[position] = new(values[position])
    elif values and action < 0.85:
        del values[rng.randrange(len(values))]
    else:
        values.insert(rng.randint(0, len(values)), new(1))
    return values


def shape(rng, model, node):
    """A constant mostly gets the data that its new shape calls for, or the interpreter would refuse it at once."""
    index, tensor = _pick(rng, model, node)
    if tensor is None:
        return None
    old = [] if tensor.shape is None else [int(extent) for extent in tensor.shape]
    tensor.shape, tensor.shapeSignature = _edit(rng, old, lambda extent: _integer(rng, extent)), None
    data, before, after = (
        model.buffers[tensor.buffer].data,
        np.prod(old, dtype=float),
        np.prod(tensor.shape, dtype=float),
    )
    if data is not None and before > 0 and 0 <= after < 2**17 and not tensor.sparsity and rng.random() < 0.9:
        model.buffers[tensor.buffer].data = np.resize(data, int(np.ceil(len(data) / before * after)))
    return f"tensor {index} from {old} to {tensor.shape}"


def option(rng, model, node):
    """Strides, dilations, windows, axes, masks and enumerations."""
    options = node.builtinOptions or (not _is_composite(node) and node.builtinOptions2) or schema.AbsOptionsT()
    fields = {name: old for name, old in vars(options).items() if old is not None}
    if not fields:
        return None
    name, old = rng.choice(list(fields.items()))
    if isinstance(old, bool):
        new = not old
    elif isinstance(old, float):
        new = rng.choice(REALS)
    elif isinstance(old, int):
        is_enumeration = name.endswith(("Function", "Type", "Format", "padding", "mode", "combiner", "algorithm"))
        new = rng.randrange(7) if is_enumeration else _integer(rng, old)
    else:
        new = _edit(rng, old, lambda element: _integer(rng, element))
    setattr(options, name, new)
    return f"{name} from {old} to {new}"


def no_options(rng, model, node):
    if node.customOptions is not None and len(node.customOptions):
        node.customOptions = _edit(rng, node.customOptions, lambda _: rng.choice((0, 1, 127, 255, rng.randrange(256))))
        return "a byte of the custom ones"
    if node.builtinOptions is None or rng.random() < 0.7:
        return None
    node.builtinOptions, node.builtinOptionsType = None, 0
    return "removed"


def integer_constant(rng, model, node):
    """Axes, sizes, paddings, permutations and indices."""
    index, tensor = _pick(rng, model, node, lambda t: t.buffer and TYPE_NAMES[t.type] in ("int32", "int64"))
    data = tensor and model.buffers[tensor.buffer].data
    if data is None or not len(data) or len(data) % np.dtype(TYPE_NAMES[tensor.type]).itemsize:
        return None
    values = np.array(data).view(TYPE_NAMES[tensor.type])
    position = rng.randrange(values.size)
    old, values[position] = values[position], _integer(rng, values[position])
    model.buffers[tensor.buffer].data = values.view(np.uint8)
    return f"element {position} of tensor {index} from {old} to {values[position]}"


def scale(rng, model, node):
    """Also the number of per-channel scales."""
    index, tensor = _pick(rng, model, node, _is_quantized)
    if tensor is None:
        return None
    quantization, new = tensor.quantization, rng.choice(REALS)
    quantization.scale = _edit(rng, quantization.scale, lambda _: new)
    if rng.random() < 0.8:
        quantization.zeroPoint = np.resize(quantization.zeroPoint, len(quantization.scale))
    return f"{new} among the {len(quantization.scale)} of tensor {index}"


def zero_point(rng, model, node):
    index, tensor = _pick(rng, model, node, _is_quantized)
    if tensor is None:
        return None
    quantization, new = tensor.quantization, _integer(rng, 0)
    if rng.random() < 0.25:
        quantization.quantizedDimension = new
        return f"axis {new} for tensor {index}"
    quantization.zeroPoint = _edit(rng, quantization.zeroPoint, lambda _: new)
    return f"{new} among the {len(quantization.zeroPoint)} of tensor {index}"


def tensor_index(rng, model, node):
    graph = model.subgraphs[0]
    node = rng.choice(graph.operators)
    used = [int(index) for other in graph.operators for index in (*other.inputs, *other.outputs)]
    side = rng.choice(("inputs", "inputs", "outputs"))
    old = [int(index) for index in getattr(node, side)]
    setattr(node, side, _edit(rng, old, lambda _: rng.choice((*used, -1, rng.randint(-2, len(graph.tensors))))))
    return f"{side} from {old} to {[int(index) for index in getattr(node, side)]}"


def buffer(rng, model, node):
    index, tensor = _pick(rng, model, node, lambda tensor: model.buffers[tensor.buffer].data is not None)
    if tensor is None:
        return None
    stored = model.buffers[tensor.buffer]
    stored.data = stored.data[: rng.choice((0, 1, len(stored.data) // 2, len(stored.data) - 1))]
    return f"tensor {index} cut to {len(stored.data)} bytes"


def kind(rng, model, node):
    index, tensor = _pick(rng, model, node)
    if tensor is None:
        return None
    action = rng.random()
    if action < 0.2:
        tensor.isVariable = not tensor.isVariable
        return f"tensor {index} variable {tensor.isVariable}"
    if action < 0.4 and tensor.quantization:
        tensor.quantization = None
        return f"tensor {index} not quantised"
    tensor.type = rng.choice(list(TYPE_NAMES))
    return f"tensor {index} {TYPE_NAMES[tensor.type]}"


def sparsity(rng, model, node):
    index, tensor = _pick(rng, model, node, lambda tensor: tensor.sparsity)
    if tensor is None:
        return None
    level = rng.choice(tensor.sparsity.dimMetadata)
    if level.arrayIndices is None:
        level.denseSize = _integer(rng, level.denseSize)
    else:
        vector = rng.choice((level.arraySegments, level.arrayIndices))
        vector.values = _edit(rng, vector.values, lambda _: rng.randrange(256))
    return f"a level of tensor {index}"


MUTATIONS = (
    *[shape, option, integer_constant] * 3,
    *[scale, tensor_index] * 2,
    *[no_options, zero_point, buffer, kind, sparsity],
)
