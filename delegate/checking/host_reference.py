"""Finds the models for which this machine's LiteRT cannot serve as the reference.

Ops are defined by the reference kernels on x86. Five of those round differently on Arm, so CpuRef replaces them there.
"""

from __future__ import annotations

import platform
from typing import Any

from ai_edge_litert import schema_py_generated as schema

_Op, _Type = schema.BuiltinOperator, schema.TensorType


def needs_cpuref_as_judge(content: bytes) -> bool:
    """Whether CpuRef must supply the expected results of this TFLite model on this machine."""
    return platform.machine() == "aarch64" and differs_on_arm(content)


def differs_on_arm(content: bytes) -> bool:
    """Whether Arm's reference kernels may give other results for this TFLite model than x86's."""
    root = schema.Model.GetRootAs(content)
    subgraphs = map(root.Subgraphs, range(root.SubgraphsLength()))
    return any(_differs(root, x, x.Operators(index)) for x in subgraphs for index in range(x.OperatorsLength()))


def _differs(root: Any, subgraph: Any, node: Any) -> bool:
    code = root.OperatorCodes(node.OpcodeIndex())
    indices = [*map(node.Inputs, range(node.InputsLength())), *map(node.Outputs, range(node.OutputsLength()))]
    tensors = [subgraph.Tensors(index) for index in indices if index >= 0]
    match max(code.BuiltinCode(), code.DeprecatedBuiltinCode()), tensors[0].Type() if tensors else None:
        case (_Op.FAKE_QUANT, _) | (_Op.GELU, _Type.INT16):
            return True
        case _Op.RESIZE_BILINEAR, _Type.UINT8:
            return bool(getattr(_options(node), "halfPixelCenters", False))
        case _Op.LSTM, _Type.UINT8:
            return bool(getattr(_options(node), "kernelType", None) == schema.LSTMKernelType.BASIC)
        case _Op.CONCATENATION, _Type.UINT8:
            return len(set(map(_scale_and_zero_point, tensors))) > 1
    return False


def _options(node: Any) -> Any:
    return schema.BuiltinOptionsCreator(node.BuiltinOptionsType(), node.BuiltinOptions())


def _scale_and_zero_point(tensor: Any) -> tuple[float, int] | None:
    quantization = tensor.Quantization()
    return (quantization.Scale(0), quantization.ZeroPoint(0)) if quantization and quantization.ScaleLength() else None
