"""Writes small TFLite models, and makes data for them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers
from numpy.typing import ArrayLike, DTypeLike

from ..bit_packing import NARROW_INTEGERS, pack
from ..dtypes import integer_range
from ..graph import Array, DType, Quantization, Shape
from .compare import EXACT, Tolerance

Values = ArrayLike | Callable[[np.random.Generator], ArrayLike]
_QUANTIZED = ("uint8", "int8", "int16")


@dataclass(frozen=True)
class Kind:
    """An element type, its quantisation, and the range from which random elements are drawn."""

    dtype: DType
    quantization: Quantization | None = None
    low: float = -4.0
    high: float = 4.0

    @classmethod
    def of(cls, dtype: DTypeLike, low: float = -4.3, high: float = 3.9) -> Kind:
        """Real numbers between `low` and `high`. uint8, int8 and int16 are quantised, and use their whole range."""
        dtype = np.dtype(dtype)
        if dtype.name not in _QUANTIZED:
            return cls(dtype, None, max(low, 0) if dtype.kind == "u" else low, high)
        least, greatest = integer_range(dtype)
        if dtype == np.int16:
            return cls.quantized(dtype, Quantization(max(-low, high) / greatest))
        scale = (max(high, 0) - min(low, 0)) / 255
        return cls.quantized(dtype, Quantization(scale, least - round(min(low, 0) / scale)))

    @classmethod
    def quantized(cls, dtype: DTypeLike, quantization: Quantization | None) -> Kind:
        """Integers over their whole range."""
        return cls(np.dtype(dtype), quantization, *integer_range(dtype))

    def random(self, shape: Shape, rng: np.random.Generator) -> Array:
        """Random elements within this kind's range."""
        if self.dtype.kind == "b":
            return np.asarray(rng.random(shape) < 0.5)
        if "int" in self.dtype.name:
            wide = np.uint64 if self.dtype.kind == "u" else np.int64
            return np.asarray(rng.integers(int(self.low), int(self.high), shape, wide, endpoint=True)).astype(
                self.dtype
            )
        real = rng.uniform(self.low, self.high, shape)
        imaginary = 1j * rng.uniform(self.low, self.high, shape) if self.dtype.kind == "c" else 0
        return np.asarray(real + imaginary).astype(self.dtype)


@dataclass(eq=False)
class ModelTensor:
    """A tensor of a Model."""

    index: int
    kind: Kind
    shape: Shape | None
    """None for a result, until a run of the reference fills it in."""
    values: Values | None = None
    signature: Shape | None = None
    variable: bool = False
    sparsity: Any = None
    blocks: Any = None
    """The schema's `BlockwiseQuantizationT`, for weights that have a scale for each block."""
    stored_as: str = ""
    """The element type in the model, if that is not the kind's. A uint4 constant has the kind uint8."""


@dataclass(frozen=True)
class Composite:
    """The options of a STABLEHLO_COMPOSITE. Decompositions become the model's last subgraphs."""

    name: str
    decomposition: Model


@dataclass(frozen=True)
class WithBody:
    """An op's options, whose `field` will be set to the subgraph number of `decomposition`."""

    options: Any
    field: str
    decomposition: Model


@dataclass(frozen=True)
class ModelNode:
    """An operator of a Model."""

    op: str
    inputs: Sequence[ModelTensor | None]
    outputs: Sequence[ModelTensor]
    options: Any
    version: int
    intermediates: Sequence[ModelTensor]


class Model:
    """Builds a TFLite subgraph. Unless `outputs` is set, its outputs are the results that no node reads."""

    def __init__(self, seed: int = 0) -> None:
        self.rng = np.random.default_rng(seed)
        self.tensors: list[ModelTensor] = []
        self.nodes: list[ModelNode] = []
        self.inputs: list[ModelTensor] = []
        self.outputs: list[ModelTensor] = []
        self.tolerance: Tolerance = EXACT
        self.expected: Callable[..., Sequence[ArrayLike]] | None = None
        """A function from the inputs to the expected outputs, for a model where LiteRT is not the reference."""
        self.may_decline = False
        """Whether a built-in backend other than CpuRef is allowed to decline the model."""
        self._constants: list[ModelTensor] = []

    def tensor(self, shape: Shape | None, kind: Kind, **details: Any) -> ModelTensor:
        """Add a tensor. `details` are further fields of ModelTensor."""
        self.tensors.append(ModelTensor(len(self.tensors), kind, shape, **details))
        return self.tensors[-1]

    def input(self, shape: Shape, kind: Kind, values: Values | None = None, **details: Any) -> ModelTensor:
        """Add an input. Each run draws it from `kind`, unless `values` is an array or a function that draws one."""
        self.inputs.append(self.tensor(shape, kind, values=values, **details))
        return self.inputs[-1]

    def constant(self, values: ArrayLike, kind: Kind | str = "int32") -> ModelTensor:
        """Add a tensor that holds these values."""
        kind = kind if isinstance(kind, Kind) else Kind(np.dtype(kind))
        array = np.asarray(values).astype(kind.dtype)
        self._constants.append(self.tensor(array.shape, kind, values=array))
        return self._constants[-1]

    def random_constant(self, shape: Shape, kind: Kind) -> ModelTensor:
        """Add a tensor that holds random values of this kind."""
        return self.constant(kind.random(shape, self.rng), kind)

    def op(
        self, op: str, inputs: Sequence[ModelTensor | None], output: Kind, options: Any = None, version: int = 1
    ) -> ModelTensor:
        """Add a node. `options` is one of the schema's `...OptionsT` objects, a `Composite`, or a custom op's bytes."""
        return self.node(op, inputs, [output], options, version)[0]

    def node(
        self,
        op: str,
        inputs: Sequence[ModelTensor | None],
        outputs: Sequence[Kind],
        options: Any = None,
        version: int = 1,
        intermediates: Sequence[ModelTensor] = (),
    ) -> list[ModelTensor]:
        """Add a node of any number of outputs, and return their tensors."""
        results = [self.tensor(None, kind) for kind in outputs]
        self.nodes.append(ModelNode(op, inputs, results, options, version, intermediates))
        return results

    def random_inputs(self) -> list[Array]:
        """The arrays for one run. Each call draws new ones."""
        arrays = []
        for tensor in self.inputs:
            assert tensor.shape is not None
            values = tensor.values(self.rng) if callable(tensor.values) else tensor.values
            values = tensor.kind.random(tensor.shape, self.rng) if values is None else values
            arrays.append(np.asarray(values).astype(tensor.kind.dtype).reshape(tensor.shape))
        return arrays

    def results(self) -> list[ModelTensor]:
        """The model's `outputs`, or if none were set, the results that no node reads."""
        read = {tensor for node in self.nodes for tensor in node.inputs}
        return self.outputs or [tensor for node in self.nodes for tensor in node.outputs if tensor not in read]

    def serialize(self, *other_subgraphs: Model, signatures: Sequence[Any] = ()) -> bytes:
        """The content of a .tflite file, in which this is the first subgraph."""
        model = schema.ModelT(version=3, buffers=[schema.BufferT()], operatorCodes=[], signatureDefs=list(signatures))
        subgraphs = [self, *other_subgraphs]
        for subgraph in subgraphs:  # the list grows during the loop
            options = (node.options for node in subgraph.nodes)
            called = (each.decomposition for each in options if isinstance(each, Composite | WithBody))
            subgraphs += [body for body in dict.fromkeys(called) if body not in subgraphs]
        model.subgraphs = [subgraph._subgraph(model, subgraphs) for subgraph in subgraphs]
        builder = flatbuffers.Builder()
        builder.Finish(model.Pack(builder), b"TFL3")
        return bytes(builder.Output())

    def _subgraph(self, model: Any, subgraphs: Sequence[Model]) -> Any:
        return schema.SubGraphT(
            tensors=[_tensor(model, tensor, tensor in self._constants) for tensor in self.tensors],
            inputs=_indices(self.inputs),
            outputs=_indices(self.results()),
            operators=[_operator(model, node, subgraphs) for node in self.nodes],
        )


def _indices(tensors: Sequence[ModelTensor | None]) -> list[int]:
    return [-1 if tensor is None else tensor.index for tensor in tensors]


def _tensor(model: Any, tensor: ModelTensor, constant: bool) -> Any:
    dtype = tensor.stored_as or tensor.kind.dtype.name
    result = schema.TensorT(
        name=f"t{tensor.index}",
        type=getattr(schema.TensorType, dtype.upper()),
        shape=list(tensor.shape or ()),
        shapeSignature=tensor.signature and list(tensor.signature),
        isVariable=tensor.variable,
        sparsity=tensor.sparsity,
    )
    if quantization := tensor.kind.quantization:
        result.quantization = schema.QuantizationParametersT(
            scale=list(quantization.scales),
            zeroPoint=list(quantization.zero_points),
            quantizedDimension=quantization.axis,
        )
    if tensor.blocks:
        kind = schema.QuantizationDetails.BlockwiseQuantization
        result.quantization = schema.QuantizationParametersT(detailsType=kind, details=tensor.blocks)
    if constant:
        data = np.asarray(tensor.values).ravel()
        if bits := NARROW_INTEGERS.get(dtype.removeprefix("u")):
            data = pack(data, bits)
        result.buffer = len(model.buffers)
        model.buffers.append(schema.BufferT(data=data.view(np.uint8)))
    return result


def _operator(model: Any, node: ModelNode, subgraphs: Sequence[Model]) -> Any:
    custom = not node.op.isupper()
    code = schema.BuiltinOperator.CUSTOM if custom else getattr(schema.BuiltinOperator, node.op)
    operator = schema.OperatorT(
        opcodeIndex=len(model.operatorCodes),
        inputs=_indices(node.inputs),
        outputs=_indices(node.outputs),
        intermediates=_indices(node.intermediates),
    )
    model.operatorCodes.append(
        schema.OperatorCodeT(
            deprecatedBuiltinCode=min(code, 127),
            builtinCode=code,
            customCode=node.op if custom else None,
            version=node.version,
        )
    )
    if custom:
        operator.customOptions = list(node.options or b"")
    elif isinstance(node.options, Composite):
        operator.builtinOptions2Type = schema.BuiltinOptions2.StableHLOCompositeOptions
        number = subgraphs.index(node.options.decomposition)
        operator.builtinOptions2 = schema.StableHLOCompositeOptionsT(node.options.name, number, flexbuffers.Dumps({}))
    elif node.options is not None:
        options = node.options
        if isinstance(options, WithBody):
            setattr(options.options, options.field, subgraphs.index(options.decomposition))
            options = options.options
        name = type(options).__name__.removesuffix("T")
        if hasattr(schema.BuiltinOptions, name):
            operator.builtinOptions, operator.builtinOptionsType = options, getattr(schema.BuiltinOptions, name)
        else:  # newer ops' options are in the schema's second union
            operator.builtinOptions2, operator.builtinOptions2Type = options, getattr(schema.BuiltinOptions2, name)
    return operator
