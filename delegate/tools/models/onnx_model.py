"""Opens a .onnx file for the tools. ONNX Runtime plays XNNPACK's role as the baseline, and CpuRef is the fallback."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from ... import onnx
from ...backend import Options
from ...checking.inspector import GraphInspector, with_fallback
from ...errors import DelegateError, ExecutionError, InputError
from ...graph import Array, Shape
from ...onnx.files import Files
from ...runtime.network import load
from ...tflite.run.inspectable import InspectableDelegate
from ..files import File
from .model import Model, Port, Session

ONNX_RUNTIME = "ONNX Runtime"


class OnnxModel:
    """An ONNX model. The tools report the nodes of its imported Graph, each named after its ONNX node."""

    signature = detected_classes = None
    has_state = False

    def __init__(self, path: File) -> None:
        try:
            from ...onnx.reading import declared_inputs, parse
        except ModuleNotFoundError as error:
            raise InputError(f"{path}: {error}; pip install 'multidelegate[onnx]'") from None
        self.path, self.signatures = Path(path), list[str]()
        proto = parse(Files.at(path))
        self.inputs: list[Port] = []
        for name, (dtype, declared, has_default) in declared_inputs(proto).items():
            if has_default:
                continue
            if declared is None:
                raise InputError(f"{path}: input {name!r} is not a tensor of a known rank")
            shape = tuple(extent if isinstance(extent, int) else 1 for extent in declared)
            open_axes = tuple(axis for axis, extent in enumerate(declared) if not isinstance(extent, int))
            symbols = tuple((axis, extent) for axis, extent in enumerate(declared) if isinstance(extent, str))
            self.inputs.append(Port(name, name, len(self.inputs), shape, dtype, 0.0, 0, open_axes, symbols))
        self.outputs = [_output(value.name, ~position) for position, value in enumerate(proto.graph.output)]

    def open(
        self, shapes: Mapping[str, Shape], ours: GraphInspector | Options | None, threads: int, resolver: str = "AUTO"
    ) -> OnnxSession:
        """Load the model with `ours`; without, in ONNX Runtime, or on CpuRef if `resolver` is "BUILTIN_REF"."""
        if ours is None and resolver != "BUILTIN_REF":
            return OnnxSession(_OnnxRuntime(self.path, threads).run)
        try:
            graph = onnx.load(self.path, shapes=shapes)
            if isinstance(ours, GraphInspector):
                return OnnxSession(ours.load(graph).run)
            return OnnxSession(load(graph, **dataclasses.asdict(with_fallback(ours or Options(backends=())))).run)
        except DelegateError as error:
            raise type(error)(f"{self.path}: {error}") from None


class _OnnxRuntime:
    def __init__(self, path: Path, threads: int) -> None:
        try:
            import onnxruntime
        except ModuleNotFoundError:
            raise ExecutionError("it is not installed; pip install onnxruntime") from None
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = threads, 4
        # its threads must not spin while we are timed
        options.add_session_config_entry("session.force_spinning_stop", "1")
        with self._as_our_error():
            self._session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        self._names = [output.name for output in self._session.get_outputs()]

    def run(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        with self._as_our_error():
            return dict(zip(self._names, self._session.run(self._names, dict(inputs)), strict=True))

    @staticmethod
    @contextlib.contextmanager
    def _as_our_error() -> Iterator[None]:
        try:
            yield
        except Exception as error:  # ONNX Runtime's errors share no narrower base class
            raise ExecutionError(" ".join(str(error).split())) from None


class OnnxSession:
    """A loaded ONNX model, with the methods of Session."""

    def __init__(self, run: Callable[[Mapping[str, Array]], dict[str, Array]]) -> None:
        self.run = run
        self._inputs: Mapping[str, Array] = {}

    def feed(self, inputs: Mapping[str, Array]) -> None:
        """Set the inputs."""
        self._inputs = inputs

    def invoke(self) -> None:
        """Run on the inputs that were set."""
        self.run(self._inputs)


AnyModel = Model | OnnxModel
AnyInspector = InspectableDelegate | GraphInspector
AnySession = Session | OnnxSession


def open_model(path: File, signature: str | None = None) -> AnyModel:
    """Open a TFLite or an ONNX model, according to the file's extension."""
    if Path(path).suffix.lower() != ".onnx":
        return Model(path, signature)
    if signature is not None:
        raise InputError(f"{path}: an ONNX model has no signatures")
    return OnnxModel(path)


def inspector_for(model: AnyModel, backends: Sequence[str] | str, **options: object) -> AnyInspector:
    """The object that runs this kind of model on the backends, and reports on it."""
    return (GraphInspector if isinstance(model, OnnxModel) else InspectableDelegate)(backends, **options)


def _output(name: str, index: int) -> Port:
    """A placeholder for an output, whose shape and type are known only after a run."""
    return Port(name, name, index, (), np.dtype(np.float32), 0.0, 0, ())
