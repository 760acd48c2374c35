"""Ops that are translated through the function by which the standard defines them."""

from collections.abc import Sequence
from typing import Any

import onnx

from ...errors import UnsupportedError
from ...graph import Tensor
from ...sizes import is_open
from ..checks import check
from ..program import Parser
from ..source import Source, imports
from ..tensors import type_code


@imports(
    "AffineGrid",
    "BlackmanWindow",
    "CausalConvWithState",
    "CenterCropPad",
    "GroupedMatMul",
    "HammingWindow",
    "HannWindow",
    "LinearAttention",
    "LogCumSumExp",
    "MeanVarianceNormalization",
    "NegativeLogLikelihoodLoss",
    "Pack",
    "RotaryEmbedding",
    "Shrink",
    "SoftmaxCrossEntropyLoss",
    "SwiGLU",
    "Unpack",
)
def by_definition(node: Source) -> Sequence[Tensor]:
    """Translate a node by inlining the function that defines its op in the ONNX standard."""
    call = node.call
    schema: Any = onnx.defs.get_schema(node.op, node.opset)  # the type stub lacks the methods for functions
    inputs = [node.optional(position) for position in range(len(call.inputs))]
    node.pass_over(*call.attributes)
    if schema.has_context_dependent_function:
        types = [_type_of(x) if x else onnx.TypeProto() for x in inputs]
        version = _version(schema.context_dependent_function_opset_versions, node.opset)
        written = schema.get_context_dependent_function_with_opset_version(
            version, call.proto.SerializeToString(), [each.SerializeToString() for each in types]
        )
    else:
        written = schema.get_function_with_opset_version(_version(schema.function_opset_versions, node.opset))
    if not written:
        raise UnsupportedError("the standard does not define it for these inputs and attributes")
    defaults = [each.default_value for each in schema.attributes.values() if each.default_value.type]
    parser = Parser(prefix=f"{next(filter(None, call.outputs))}/")
    body = parser.definition(onnx.FunctionProto.FromString(written), call, defaults)
    check(body)
    results = iter(node.inline(body, inputs))
    return [next(results) if name else node.input(0) for name in call.outputs]


def _type_of(x: Tensor) -> onnx.TypeProto:
    return onnx.helper.make_tensor_type_proto(type_code(x.dtype), [None if is_open(n) else n for n in x.shape])


def _version(offered: Sequence[int], opset: int) -> int:
    return max((version for version in offered if version <= opset), default=min(offered))
