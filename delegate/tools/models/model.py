"""Opens a .tflite file or a .litertlm bundle for the tools, and runs it in an interpreter."""

from __future__ import annotations

import contextlib
import copy
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from flatbuffers import flexbuffers

from ...backend.cached_network import is_cached_network
from ...caching import cached_property
from ...errors import ExecutionError, InputError, describes_crash
from ...graph import Array, DType, Shape
from ...text import one_line
from ...tflite import Delegate
from ...tflite.host import internals
from ...tflite.host.bundle import is_bundle, main_model
from ...tflite.host.flatbuffer import FlatModel
from ..files import File, blaming
from .metadata import Metadata, read_metadata

_DETECTION = b"TFLite_Detection_PostProcess"
_WITH_STATE = ("VAR_HANDLE", "RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL", "MULTINOMIAL", "HASHTABLE", "LSTM")


@dataclass(frozen=True)
class Port:
    """An input or an output of a model. `name` comes from the signature, if there is one."""

    name: str
    tensor_name: str
    index: int
    shape: Shape
    dtype: DType
    scale: float
    """0 if the tensor is not quantised."""
    zero_point: int
    open_axes: tuple[int, ...]
    symbols: tuple[tuple[int, str], ...] = ()
    """(axis, name) for each named open axis. Axes with the same name have the same extent in every input."""
    metadata: Metadata = field(default_factory=Metadata)

    def quantize(self, real: Array) -> Array:
        """Convert real values to the port's type."""
        if not self.scale:
            return real.astype(self.dtype)
        limits = np.iinfo(self.dtype)
        stored: Array = np.clip(np.rint(real / self.scale) + self.zero_point, limits.min, limits.max)
        return stored.astype(self.dtype)

    def dequantize(self, stored: Array) -> Array:
        """Convert stored values to real ones."""
        return (stored.astype(np.float64) - self.zero_point) * self.scale if self.scale else stored

    @property
    def kind(self) -> str:
        """The type as text, as in "int8[?, 10]"."""
        extents = ", ".join("?" if axis in self.open_axes else str(extent) for axis, extent in enumerate(self.shape))
        return f"{self.dtype}[{extents}]"

    def __str__(self) -> str:
        return f"{self.name!r} ({self.kind})"


class Model:
    """One entry point of a model file: the named signature, or else the first, or else the main subgraph."""

    def __init__(self, path: File, signature: str | None = None) -> None:
        self.path = Path(path)
        with blaming(path, "it cannot be read"):
            self.content = main_model(path) if is_bundle(path) else self.path.read_bytes()
        if is_cached_network(str(path)):
            raise InputError(f"{path}: it is a compiled file, which only `delegate explain` takes; name its model")
        if not schema.Model.ModelBufferHasIdentifier(self.content, 0):
            raise InputError(f"{path}: it is not a TFLite model")
        with blaming(path, "it is truncated, damaged, or too new for this interpreter", ValueError, RuntimeError):
            interpreter = Interpreter(model_content=self.content)  # this verifies the file, so that we can trust it
        root = schema.Model.GetRootAs(self.content)
        signatures = {_text(each.SignatureKey()): each for each in _items(root, "SignatureDefs")}
        if signature is not None and signature not in signatures:
            raise InputError(f"{path}: there is no signature {signature!r}; it has {list(signatures) or 'none'}")
        self.signatures = list(signatures)
        self.signature = next(iter(signatures), None) if signature is None else signature
        chosen = None if self.signature is None else signatures[self.signature]
        self.subgraph: int = chosen.SubgraphIndex() if chosen else 0
        self.entry_subgraphs: set[int] = {0, *(each.SubgraphIndex() for each in signatures.values())}
        self._table = root.Subgraphs(self.subgraph)
        inputs, outputs = read_metadata(str(path), root, self.content, self.subgraph)
        with blaming(path, "an input or an output has a type that NumPy lacks", ValueError):
            self.inputs = self._ports(interpreter, chosen, "Inputs", inputs)
            self.outputs = self._ports(interpreter, chosen, "Outputs", outputs)

    @cached_property
    def has_state(self) -> bool:
        """Whether a run may depend on earlier runs."""
        model = FlatModel(self.content)
        has_stateful_ops = model.ops & {getattr(schema.BuiltinOperator, name) for name in _WITH_STATE}
        has_unknown_ops = model.custom_ops - {_DETECTION.decode()}
        return bool(has_stateful_ops or has_unknown_ops or any(map(model.variables, model.subgraphs)))

    @cached_property
    def detected_classes(self) -> int | None:
        """The number of classes, if the model has a TFLite_Detection_PostProcess node."""
        root = schema.Model.GetRootAs(self.content)
        nodes = (
            x
            for x in _items(self._table, "Operators")
            if root.OperatorCodes(x.OpcodeIndex()).CustomCode() == _DETECTION
        )
        return next((flexbuffers.Loads(bytes(node.CustomOptionsAsNumpy())).get("num_classes") for node in nodes), None)

    def exposing(self, indices: Sequence[int]) -> Model:
        """A copy whose outputs are these tensors, each named by its index."""
        other = copy.copy(self)
        other.content = FlatModel(self.content).with_outputs({self.subgraph: indices})
        interpreter = Interpreter(model_content=other.content)
        other.outputs = [self._port(interpreter, index, str(index)) for index in indices]
        return other

    def symmetric_nodes(self) -> set[tuple[int, int]]:
        """The subgraph and the index of each node that `asymmetric_activations` would change."""
        found = set()
        for number, subgraph in enumerate(_items(schema.Model.GetRootAs(self.content), "Subgraphs")):
            for index, node in enumerate(_items(subgraph, "Operators")):
                if not getattr(_options_of(node), "asymmetricQuantizeInputs", True):
                    x, *others = (subgraph.Tensors(tensor) for tensor in _items(node, "Inputs") if tensor >= 0)
                    if x.Type() == schema.TensorType.FLOAT32 and any(map(_has_plain_scales, others)):
                        found.add((number, index))
        return found

    def with_asymmetric_inputs(self, nodes: Collection[tuple[int, int]]) -> Model:
        """A copy in which these nodes set `asymmetric_quantize_inputs`."""
        root, tables = schema.Model.GetRootAs(self.content), {}
        for number, index in nodes:
            options, builder = _options_of(root.Subgraphs(number).Operators(index)), flatbuffers.Builder(64)
            options.asymmetricQuantizeInputs = True
            builder.Finish(options.Pack(builder))
            tables[number, index] = bytes(builder.Output())
        other = copy.copy(self)
        other.content = FlatModel(self.content).with_options(tables)
        return other

    def open(
        self, shapes: Mapping[str, Shape], delegate: Delegate | None, threads: int, resolver: str = "AUTO"
    ) -> Session:
        """Create an interpreter with these input shapes."""
        return Session(self, shapes, delegate, threads, resolver)

    def _ports(self, interpreter: Any, signature: Any, side: str, metadata: Sequence[Metadata]) -> list[Port]:
        names = {each.TensorIndex(): _text(each.Name()) for each in _items(signature, side)} if signature else {}
        ports: dict[str, Port] = {}
        described = dict(zip(_items(self._table, side), metadata, strict=False))
        for index in dict.fromkeys(_items(self._table, side)):
            name = names.get(index) or _text(self._table.Tensors(index).Name())
            name = name if name and name not in ports else f"{name}#{index}"
            ports[name] = replace(self._port(interpreter, index, name), metadata=described.get(index, Metadata()))
        return list(ports.values())

    def _port(self, interpreter: Any, index: int, name: str) -> Port:
        detail = internals.tensor_details(interpreter, index, self.subgraph)
        dtype = np.dtype(detail["dtype"])
        scale, zero_point = detail["quantization"] if dtype.kind in "iu" else (0.0, 0)
        open_axes = tuple(np.flatnonzero(detail["shape_signature"] < 0).tolist())
        return Port(name, detail["name"], index, tuple(detail["shape"].tolist()), dtype, scale, zero_point, open_axes)


class Session:
    """A model in an interpreter. Nodes that `delegate` declines go to `resolver`'s kernels, by default XNNPACK."""

    def __init__(
        self, model: Model, shapes: Mapping[str, Shape], delegate: Delegate | None, threads: int, resolver: str = "AUTO"
    ) -> None:
        self._model = model
        self._shapes: Mapping[str, Shape] = {port.name: port.shape for port in model.inputs}
        with self._explained():
            self._interpreter = Interpreter(
                model_content=model.content,
                experimental_delegates=[delegate] if delegate else [],
                experimental_op_resolver_type=OpResolverType[resolver],
                num_threads=threads,
            )
            # Use the native object, since the public methods reach other subgraphs only through a signature runner,
            # which reallocates on every call.
            self._wrapper = internals.native_object(self._interpreter)
        self.resize(shapes)

    def resize(self, shapes: Mapping[str, Shape]) -> None:
        """Resize the inputs, and allocate the tensors."""
        before, self._shapes = self._shapes, shapes
        with self._explained():
            for port in self._model.inputs:
                if shapes[port.name] != before[port.name]:
                    shape = np.array(shapes[port.name], np.int32)
                    self._wrapper.ResizeInputTensor(port.index, shape, False, self._model.subgraph)
            self._wrapper.AllocateTensors(self._model.subgraph)

    def feed(self, inputs: Mapping[str, Array]) -> None:
        """Set the inputs."""
        for port in self._model.inputs:
            self._wrapper.SetTensor(port.index, inputs[port.name], self._model.subgraph)

    def invoke(self) -> None:
        """Run on the inputs that were set."""
        self._wrapper.Invoke(self._model.subgraph)

    def run(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        """Set the inputs, run, and return the outputs by name."""
        with self._explained():
            self.feed(inputs)
            self.invoke()
            return {port.name: self._output(port) for port in self._model.outputs}

    def _output(self, port: Port) -> Array:
        shape = self._wrapper.TensorSize(port.index, self._model.subgraph)
        if not shape.all():  # GetTensor rejects an empty tensor that was sized during the run
            return np.empty(shape, port.dtype)
        return np.asarray(self._wrapper.GetTensor(port.index, self._model.subgraph))

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (RuntimeError, ValueError) as error:
            ours = re.search("multidelegate: (.*)", str(error))  # the host's own message may come before ours
            cause = ours[1] if ours else one_line(error)
            if describes_crash(cause):
                hint = "--option logging-severity=debug shows the traceback"
                raise ExecutionError(f"{self._model.path}: {cause}; {hint}") from None
            chosen = [port for port in self._model.inputs if port.open_axes or self._shapes[port.name] != port.shape]
            shapes = ", ".join(f"{port} of shape {list(self._shapes[port.name])}" for port in chosen)
            context = f"with {shapes} (see --shape): " if chosen else ""
            raise ExecutionError(f"{self._model.path}: {context}{cause}") from None


def _options_of(node: Any) -> Any:
    return schema.BuiltinOptionsCreator(node.BuiltinOptionsType(), node.BuiltinOptions())


def _has_plain_scales(tensor: Any) -> bool:
    """Whether a tensor holds integers that are quantised per tensor or per channel, rather than per block."""
    is_integer = tensor.Type() in [getattr(schema.TensorType, name) for name in ("INT8", "UINT8", "INT4", "INT2")]
    return bool(is_integer and tensor.Quantization() and tensor.Quantization().ScaleLength())


def _items(table: Any, name: str) -> list[Any]:
    return [getattr(table, name)(index) for index in range(getattr(table, f"{name}Length")())]


def _text(stored: bytes | None) -> str:
    return (stored or b"").decode(errors="replace")
