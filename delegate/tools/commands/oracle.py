"""The expected values of a model's outputs and, if TFLite's reference kernels can run it, of all its tensors."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from ai_edge_litert import schema_py_generated as schema

from ...checking.host_reference import needs_cpuref_as_judge
from ...checking.watching import HostValues
from ...errors import ExecutionError, UnsupportedError
from ...graph import Array
from ...runtime.opening import REFERENCE_BACKEND
from ...tflite import Delegate
from ..job import Job
from ..models.model import Model
from ..models.onnx_model import ONNX_RUNTIME, AnySession

_DEFINING = "BUILTIN_REF"
# In order of preference. The later ones serve models with an op that the earlier ones lack.
_RESOLVERS = {
    _DEFINING: "TFLite's reference kernels",
    "BUILTIN_WITHOUT_DEFAULT_DELEGATES": "TFLite's ordinary kernels",
    "AUTO": "XNNPACK",
}
_READABLE = ("FLOAT32", "FLOAT64", "FLOAT16", "COMPLEX64", "BOOL", "INT8", "UINT8", "INT16", "INT32", "INT64")
_LARGE_BYTES = 64 << 20  # for all the tensors of one run together
_UNPACKING = (schema.BuiltinOperator.DEQUANTIZE, schema.BuiltinOperator.DENSIFY)


class Answer(NamedTuple):
    """The reference's outputs for one run, and its intermediate tensors if they are available."""

    outputs: dict[str, Array]
    tensors: HostValues | None


class Oracle:
    """Gives the reference results of a job, one run after another."""

    def __init__(self, job: Job, backends: Sequence[str]) -> None:
        """If `backends` add custom ops that TFLite lacks, CpuRef runs the model."""
        self._job, self._model = job, job.model
        self._exposed: list[int] = []
        self._session: AnySession
        self._latest: dict[str, Array]
        self.resolver, self.name = _DEFINING, REFERENCE_BACKEND
        if isinstance(job.model, Model):
            self._start_interpreter(job.model, backends)
        else:
            self._start_peer(job)
        self._has_state = job.model.has_state
        self.is_slow = not self._has_state and sum(x.nbytes for x in self._latest.values()) > _LARGE_BYTES
        """Whether the model is so large, and stateless, that one run is enough by default."""

    def answers(self, runs: int) -> Iterator[Answer]:
        """Yield the reference's answer for each of the job's runs."""
        model = self._model
        repeats = len(self._job.given) == len(model.inputs) and not self._has_state
        for run in range(runs):
            inputs = self._job.inputs(run)
            if run and not repeats:
                self._latest = self._session.run(inputs)
            if self._exposed and isinstance(model, Model):
                computed = {index: self._latest[str(index)] for index in self._exposed}
                tensors = HostValues(model.subgraph, {x.index: inputs[x.name] for x in model.inputs}, computed)
                yield Answer({port.name: computed[port.index] for port in model.outputs}, tensors)
            else:
                yield Answer(self._latest, None)

    def _start_peer(self, job: Job) -> None:
        """Start ONNX Runtime, or CpuRef if that is not installed or cannot run the model."""
        try:
            self._session, self._latest = job.start(None)
            self.name = ONNX_RUNTIME
        except ExecutionError:
            self._session, self._latest = job.start(None, resolver=_DEFINING)

    def _start_interpreter(self, model: Model, backends: Sequence[str]) -> None:
        if needs_cpuref_as_judge(model.content) and self._start_cpuref(model, backends):
            return
        exposed = list(dict.fromkeys([*(port.index for port in model.outputs), *_results_of_nodes(model)]))
        for resolver, name in _RESOLVERS.items():
            is_defining = resolver == _DEFINING
            job = dataclasses.replace(self._job, model=model.exposing(exposed)) if is_defining else self._job
            try:
                self._session, self._latest = job.start(None, resolver=resolver)
            except ExecutionError as error:
                problem = error
                continue
            self.resolver, self.name, self._exposed = resolver, name, exposed if is_defining else []
            return
        if not self._start_cpuref(model, backends):
            raise problem

    def _start_cpuref(self, model: Model, backends: Sequence[str]) -> bool:
        """Start CpuRef as the reference, and return whether it can run the model."""
        other_backends = [name for name in backends if name.lower() != REFERENCE_BACKEND.lower()]
        with contextlib.suppress(ExecutionError):
            delegate = Delegate([REFERENCE_BACKEND, *other_backends], asymmetric_activations=False)
            self._session, self._latest = self._job.start(delegate, resolver=_DEFINING)
            if unchecked := [node for node in delegate.report() if node.backend not in (None, REFERENCE_BACKEND)]:
                raise UnsupportedError(
                    f"{model.path}: {unchecked[0].op} cannot be verified, since its op has no `reference`"
                )
            return True
        return False


def _results_of_nodes(model: Model) -> Iterator[int]:
    """The tensors that nodes compute and NumPy can hold, except weights that are only unpacked."""
    root = schema.Model.GetRootAs(model.content)
    subgraph, readable = root.Subgraphs(model.subgraph), {getattr(schema.TensorType, name) for name in _READABLE}
    constants = {i for i in range(subgraph.TensorsLength()) if _is_stored(root, subgraph.Tensors(i))}
    for node in map(subgraph.Operators, range(subgraph.OperatorsLength())):
        outputs = [index for index in map(node.Outputs, range(node.OutputsLength())) if index >= 0]
        code = root.OperatorCodes(node.OpcodeIndex())
        if max(code.BuiltinCode(), code.DeprecatedBuiltinCode()) in _UNPACKING and node.Inputs(0) in constants:
            constants.update(outputs)
        else:
            yield from (index for index in outputs if subgraph.Tensors(index).Type() in readable)


def _is_stored(root: Any, tensor: Any) -> bool:
    buffer = root.Buffers(tensor.Buffer())
    return bool(buffer.DataLength() or buffer.Size())
