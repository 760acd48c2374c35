"""Runs a model through the delegate and through LiteRT's reference kernels, and compares."""

from __future__ import annotations

import contextlib
import importlib
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..backend import Options, Support
from ..backend.registry import is_built_in
from ..checking.host_reference import needs_cpuref_as_judge
from ..checking.watching import WatchingDelegate
from ..errors import BackendWarning, DelegateError
from ..graph import Array, Graph, Node, ops
from ..runtime.closing import OpenBackends
from ..runtime.opening import REFERENCE_BACKEND
from ..tflite import Delegate, NodeReport
from ..tflite.host.context import HostSubgraph
from ..tflite.host.internals import op_names
from .compare import assert_matches
from .model import Model, ModelNode

REFERENCE_HOST = "ai_edge_litert"
RUNS = 2
_ORDINARY_KERNELS = "BUILTIN_WITHOUT_DEFAULT_DELEGATES"


class DeclinedError(DelegateError):
    """The backend did not claim every node. The message is its first reason."""


def open_interpreter(
    content: bytes, delegate: Any = None, host: str = REFERENCE_HOST, resolver: str = "", threads: int = 1
) -> Any:
    """An interpreter with only the given delegate, or without one an interpreter with the reference kernels."""
    module = importlib.import_module(f"{host}.interpreter")
    resolver = resolver or (_ORDINARY_KERNELS if delegate else "BUILTIN_REF")
    return module.Interpreter(
        model_content=content,
        experimental_delegates=[delegate] if delegate else [],
        experimental_op_resolver_type=module.OpResolverType[resolver],
        num_threads=threads,
    )


def invoke(interpreter: Any, inputs: Sequence[Array]) -> list[Array]:
    """Run once on these inputs, and return the outputs."""
    for detail, array in zip(interpreter.get_input_details(), inputs, strict=True):
        interpreter.set_tensor(detail["index"], array)
    interpreter.invoke()
    return [  # `get_tensor` rejects an empty tensor that was sized during the run
        interpreter.get_tensor(detail["index"]) if all(detail["shape"]) else np.empty(detail["shape"], detail["dtype"])
        for detail in interpreter.get_output_details()
    ]


def reference_outputs(model: Model, runs: Sequence[Sequence[Array]]) -> list[list[Array]]:
    """The expected outputs of each run. Also fills in the shapes of the model's results, as a converter would."""
    if model.expected is not None:
        results = model.results()
        outputs = [
            [np.asarray(values, t.kind.dtype) for values, t in zip(model.expected(*run), results, strict=True)]
            for run in runs
        ]
        for tensor, array in zip(results, outputs[0], strict=True):
            tensor.shape = array.shape
        return outputs
    content = model.serialize()
    try:  # if an op has no reference kernel, or that rejects the weights, the ordinary kernel defines the op
        is_blockwise = any(tensor.blocks for tensor in model.tensors)
        interpreter = open_interpreter(content, resolver=_ORDINARY_KERNELS if is_blockwise else "")
    except ValueError:
        interpreter = open_interpreter(content, resolver=_ORDINARY_KERNELS)
    interpreter.allocate_tensors()
    outputs = [invoke(interpreter, run) for run in runs]
    shapes = {detail["index"]: tuple(detail["shape"].tolist()) for detail in interpreter.get_tensor_details()}
    for tensor in model.tensors:
        tensor.shape = shapes.get(tensor.index) if tensor.shape is None else tensor.shape
    if needs_cpuref_as_judge(content):
        interpreter = open_interpreter(model.serialize(), Delegate([REFERENCE_BACKEND], asymmetric_activations=False))
        interpreter.allocate_tensors()
        return [invoke(interpreter, run) for run in runs]
    return outputs


@contextlib.contextmanager
def faults_as_errors() -> Iterator[None]:
    """Turn BackendWarning into an error, so that a test fails where a user's run would fall back."""
    with warnings.catch_warnings():
        warnings.simplefilter("error", BackendWarning)
        yield


def check(model: Model, backend: str, host: str = REFERENCE_HOST, threads: int = 1, **options: Any) -> None:
    """Run the model twice, on different data, wholly on one backend. Raises AssertionError or DeclinedError."""
    parsed = Options.parse({**options, "backends": [backend]})
    may_state_accuracy = not is_built_in(backend) or parsed.enable_fast_math or parsed.reduce_fp32_to_fp16
    kind = _Eager if may_state_accuracy else Delegate
    delegate = kind([backend], **_as_written(options))
    interpreter = _compare(model, delegate, host, threads)
    placed = [(node.backend or "").lower() for node in delegate.report()]
    assert placed == [backend.lower()] * len(model.nodes), f"the nodes ran on {placed}"
    assert "DELEGATE" in op_names(interpreter), "the host kept every node"
    _check_asymmetric_forms(model, backend, host, options)


class Claims(NamedTuple):
    """Which nodes of a case a backend took and declined."""

    nodes: list[tuple[str, str]]
    """The op and type of each node that the backend ran. Constant-folded nodes are not counted."""
    refusals: list[str]
    """The reason for each node that it declined."""
    left_out: Sequence[str] = ()
    """The op of each node that was excused for NaN or infinity, which the backend does not preserve."""


def coverage_of(nodes: Iterable[Node[Any]]) -> list[tuple[str, str]]:
    """The op and the type of each node. The type is its first input's, unless that is a condition or an index."""
    takes_indices_first = (ops.Select, ops.ScatterNd, ops.OneHot)
    tensors = (
        (node, node.output if isinstance(node.op, takes_indices_first) or not node.inputs else node.inputs[0])
        for node in nodes
    )
    return [(node.op.name, tensor.dtype.name) for node, tensor in tensors]


class _Eager(WatchingDelegate):
    """Bypasses the backend's `worthwhile`, since no case is large enough to be worth a transfer."""

    def _backends_for(self, subgraph: HostSubgraph) -> OpenBackends:
        backends = super()._backends_for(subgraph)
        backends[0].worthwhile = lambda graph: Support.yes()  # type: ignore[method-assign]
        return backends


def check_claims(model: Model, backend: str, host: str = REFERENCE_HOST, **options: Any) -> Claims:
    """Like `check`, for a backend that may take any part of the model. CpuRef runs the rest."""
    delegate = _Eager([backend, REFERENCE_BACKEND], **_as_written(options))
    with contextlib.closing(delegate):
        # the graphs are freed with the interpreter, so keep it
        _interpreter = _compare(model, delegate, host, threads=1)
        placements = {node: each for _, x in delegate.graphs() for node, each in x.compilation.placements.items()}
        left_out = [node.op for node in delegate.left_out()]
    _check_asymmetric_forms(model, backend, host, options)
    taken = [node for node, placement in placements.items() if backend not in placement.reasons]
    return Claims(
        coverage_of(taken), [each.reasons[backend] for each in placements.values() if backend in each.reasons], left_out
    )


def _as_written(options: Mapping[str, Any]) -> dict[str, Any]:
    """Add the options that forbid a fallback to TFLite and require the reference kernels' arithmetic."""
    spelt = {key.replace("-", "_"): value for key, value in options.items()}
    return {**spelt, "disable_tflite_runtime_fallback": True, "asymmetric_activations": False}


def _check_asymmetric_forms(model: Model, backend: str, host: str, options: Mapping[str, Any]) -> None:
    """By default, dynamic-range nodes get zero points that the model does not ask for. Check those against CpuRef."""
    is_on = Options.parse({**options, "backends": [backend]}).asymmetric_activations
    if not is_on or not any(map(_is_symmetric, model.nodes)):
        return
    backends = list(dict.fromkeys([backend, REFERENCE_BACKEND]))
    delegate = _Eager(backends, **{**_as_written(options), "asymmetric_activations": True})
    with contextlib.closing(delegate), faults_as_errors():
        interpreter = open_interpreter(model.serialize(), delegate, host)
        interpreter.allocate_tensors()
        invoke(interpreter, model.random_inputs())
        wrong = delegate.examine()
        assert not wrong, f"with asymmetric activations, {wrong[0]}: {wrong[1]}"


def _is_symmetric(node: ModelNode) -> bool:
    """Whether the node quantises a float input symmetrically, although it has an option for zero points."""
    if getattr(node.options, "asymmetricQuantizeInputs", True):
        return False
    x, *others = (tensor.kind for tensor in node.inputs if tensor)
    return x.dtype == "float32" and any(kind.quantization for kind in others)


def _compare(model: Model, delegate: Delegate, host: str, threads: int) -> Any:
    runs = [model.random_inputs() for _ in range(RUNS)]
    expected = reference_outputs(model, runs)
    with faults_as_errors():
        try:
            interpreter = open_interpreter(model.serialize(), delegate, host, threads=threads)
        except RuntimeError:
            reasons = [reason for node in delegate.report() if not node.backend for reason in node.reasons.values()]
            if reasons:
                raise DeclinedError(reasons[0]) from None
            raise
        interpreter.allocate_tensors()
        for run, (inputs, wanted) in enumerate(zip(runs, expected, strict=True)):
            found = invoke(interpreter, inputs)
            if isinstance(delegate, WatchingDelegate) and any(node.accuracy for node in delegate.report()):
                _examine(delegate, run)  # a stated accuracy applies to each node, not to the outputs
                continue
            try:
                for position, pair in enumerate(zip(found, wanted, strict=True)):
                    assert_matches(*pair, model.tolerance, f"output {position} of run {run}")
            except AssertionError:
                if not isinstance(delegate, WatchingDelegate):
                    raise
                _examine(delegate, run)
                if not delegate.left_out():
                    raise
    return interpreter


def _examine(delegate: WatchingDelegate, run: int) -> None:
    if wrong := delegate.examine():
        node, how = wrong
        problem = f"node {node.number}, {node.op} {node.name!r}, is wrong in run {run}: {how}"
        raise AssertionError(f"{problem}\n{_as_imported(delegate, node)}".strip()) from None


def _as_imported(delegate: WatchingDelegate, wrong: NodeReport) -> Graph:
    """The graph's nodes for a node of the model. They print with their attributes, such as strides."""
    nodes = {
        node.name: node  # once, though it may have been compiled for several shapes
        for subgraph, graphs in delegate.graphs()
        for node in graphs.compilation.placements
        if (subgraph, graphs.origins.get(node.output)) == (wrong.subgraph, wrong.index)
    }
    return Graph.of({}, list(nodes.values()), {})
