"""`delegate verify`: is the answer right, and if not, which node is wrong?

Each backend runs the model twice over: as it is, and with every node's result made an output. The second way shows
a fault at its source, even one that the outputs hide. It also prevents fusion and cannot see into a loop's body, so
a fault that it does not place is found by bisection: ever fewer nodes are delegated until the outputs are right.
"""

from __future__ import annotations

import bisect
import contextlib
import dataclasses
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..backend import Options
from ..caching import cached_property
from ..errors import ExecutionError, InputError
from ..graph import Array
from ..runtime.opening import REFERENCE_BACKEND
from ..tflite import Delegate, NodeReport
from ..tflite.delegate import DEFAULT_BACKENDS
from ..tflite.inspectable import InspectableDelegate
from .comparison import Comparison, compare, nudged, relative_error, tolerance_beside
from .dataflow import FlowNode, behind_float_arithmetic, trace, trace_graph
from .files import File
from .inference import count_placement
from .job import Job, as_job
from .model import Model
from .onnx_model import AnySession

Runs = list[dict[str, Array]]

# In order of authority. The later ones serve models with an op that the earlier ones lack.
_REFERENCES = {
    "BUILTIN_REF": "TFLite's reference kernels",
    "BUILTIN_WITHOUT_DEFAULT_DELEGATES": "TFLite's ordinary kernels",
    "AUTO": "XNNPACK",
}


@dataclass(frozen=True)
class Divergence:
    node: NodeReport
    mismatch: str


@dataclass(frozen=True)
class BackendVerification:
    backend: str
    ok: bool
    placement: dict[str, int]
    outputs: dict[str, Comparison]
    """For each output, its worst run."""
    first_divergence: Divergence | None


@dataclass(frozen=True)
class Verification:
    ok: bool
    reference: str
    runs: int
    backends: list[BackendVerification]


def verify(
    model: Job | File,
    backends: Sequence[str] | str = DEFAULT_BACKENDS,
    *,
    runs: int = 3,
    tolerance: float | None = None,
    **options: object,
) -> Verification:
    """Check each backend on its own, with the reference kernels running whatever it declines.

    A tensor with no float arithmetic behind it must be exact. `tolerance`, a relative L2 error, replaces every limit.
    """
    job, parsed = as_job(model), Options.parse({"backends": backends, **options})
    if not parsed.backends or runs < 1:
        raise InputError("there is nothing to verify without a backend and a run")
    if parsed.asymmetric_activations and isinstance(job.model, Model):  # so that the reference does the same
        job = dataclasses.replace(job, model=job.model.with_asymmetric_inputs())
    whole = _Oracle(job, runs, tolerance)
    checked = [_verify_backend(whole, {**dataclasses.asdict(parsed), "backends": [name]}) for name in parsed.backends]
    reference = _REFERENCES[whole.resolver] if isinstance(job.model, Model) else REFERENCE_BACKEND
    return Verification(all(each.ok for each in checked), reference, runs, checked)


class _Oracle:
    """The right outputs of a job's runs."""

    def __init__(self, job: Job, runs: int, tolerance: float | None) -> None:
        self.job, self.runs, self.tolerance = job, runs, tolerance
        self._inputs = [job.inputs(run) for run in range(runs)]
        self.resolver, self._expected = self._best_reference()

    def run(self, delegate: Delegate | None, resolver: str, inputs: Runs | None = None) -> tuple[AnySession, Runs]:
        first, *rest = inputs or self._inputs
        session, outputs = self.job.start(delegate, resolver=resolver, inputs=first)
        return session, [outputs, *map(session.run, rest)]

    def check(self, delegate: Delegate, inexact: set[int]) -> dict[str, Comparison]:
        return self.judge(self.run(delegate, self.resolver)[1], inexact)

    def judge(self, found: Runs, inexact: set[int]) -> dict[str, Comparison]:
        results = {}
        for port in self.job.model.outputs:
            exact = port.index not in inexact and self.resolver != "AUTO"
            allowed = 0.0 if exact else tolerance_beside(self._rounding_errors[port.name])
            allowed = allowed if self.tolerance is None else self.tolerance
            comparisons = [
                compare(actual[port.name], expected[port.name], allowed, bool(port.scale))
                for actual, expected in zip(found, self._expected, strict=True)
            ]
            results[port.name] = max(comparisons, key=lambda each: (each.mismatch is not None, each.error))
        return results

    @cached_property
    def _rounding_errors(self) -> dict[str, list[float]]:
        """By output: how far off it is with TFLite's fast kernels, and with inputs that differ in the last place."""
        errors: dict[str, list[float]] = {port.name: [] for port in self.job.model.outputs}
        generator = np.random.default_rng(0)
        moved = [{name: nudged(array, generator) for name, array in run.items()} for run in self._inputs]
        for resolver, inputs in (("AUTO", self._inputs), (self.resolver, moved)):
            with contextlib.suppress(ExecutionError):  # then a narrower tolerance applies
                for found, expected in zip(self.run(None, resolver, inputs)[1], self._expected, strict=True):
                    for name, seen in errors.items():
                        seen.append(relative_error(found[name], expected[name]))
        return errors

    def _best_reference(self) -> tuple[str, Runs]:
        *preferred, last = _REFERENCES
        for resolver in preferred:
            with contextlib.suppress(ExecutionError):
                return resolver, self.run(None, resolver)[1]
        return last, self.run(None, last)[1]


def _verify_backend(whole: _Oracle, options: dict[str, Any]) -> BackendVerification:
    delegate = InspectableDelegate(**options)
    _session, found = whole.run(delegate, whole.resolver)  # the delegations need it alive
    model, report = whole.job.model, delegate.report()
    flow = trace(delegate, model.subgraph) if isinstance(model, Model) else trace_graph(delegate)
    inexact = behind_float_arithmetic(flow)
    outputs = whole.judge(found, inexact)
    wrong = _first_mismatch(outputs)
    divergence = _first_divergence(whole, options, flow, outputs_wrong=bool(wrong))
    if wrong and not (divergence and divergence.node.backend):
        divergence = _bisect(whole, options, report, inexact) or divergence
    if wrong and divergence:
        divergence = _look_inside(whole, options, divergence, inexact)
    ok = not wrong and not divergence
    return BackendVerification(delegate.first_backend, ok, count_placement(report), outputs, divergence)


def _first_divergence(
    whole: _Oracle, options: dict[str, Any], flow: Sequence[FlowNode], outputs_wrong: bool
) -> Divergence | None:
    """A node that does not round must be exact if its inputs are. Any other matters only if the outputs are wrong."""
    indices = [index for node in flow for index in node.comparable]
    if not indices or not (outputs_wrong or any(node.comparable and not node.rounds for node in flow)):
        return None
    job = dataclasses.replace(whole.job, model=whole.job.model.exposing(indices))
    oracle = _Oracle(job, whole.runs, whole.tolerance)
    _, found = oracle.run(Delegate(**options), oracle.resolver)
    strict = oracle.judge(found, inexact=set())
    lenient = oracle.judge(found, inexact=set(indices)) if outputs_wrong else {}
    for node in flow:
        excused = node.rounds or any(strict[key].error for key in map(str, node.inputs) if key in strict)
        for key in map(str, node.comparable):
            comparison = lenient.get(key) if excused else strict[key]
            if comparison and comparison.mismatch:
                return Divergence(node.report, comparison.mismatch)
    return None


def _look_inside(whole: _Oracle, options: dict[str, Any], found: Divergence, inexact: set[int]) -> Divergence:
    """If a loop or a branch is at fault, leave it to the interpreter, so that the nodes in it can be told apart."""
    if found.node.op not in ("WHILE", "IF") or not found.node.backend:
        return found
    excluded = [*options["exclude_nodes"], found.node.number]
    options = {**options, "exclude_nodes": excluded, "disable_tflite_runtime_fallback": False}
    delegate = Delegate(**options)
    inner = _first_mismatch(whole.check(delegate, inexact)) and _bisect(whole, options, delegate.report(), inexact)
    is_inside = inner and inner.node.subgraph != found.node.subgraph
    return _look_inside(whole, options, inner, inexact) if inner and is_inside else found


def _bisect(
    whole: _Oracle, options: dict[str, Any], report: Sequence[NodeReport], inexact: set[int]
) -> Divergence | None:
    claimed = [node for node in report if node.backend and not node.folded]

    def mismatch_up_to(last: int) -> str | None:
        later = [list(nodes) for _, nodes in itertools.groupby(claimed[last + 1 :], lambda node: node.subgraph)]
        excluded = [*options["exclude_nodes"], *(f"{nodes[0].number}-{nodes[-1].index}" for nodes in later)]
        changed = {**options, "exclude_nodes": excluded, "disable_tflite_runtime_fallback": False}
        return _first_mismatch(whole.check(Delegate(**changed), inexact))

    last = bisect.bisect_left(range(len(claimed)), True, key=lambda last: mismatch_up_to(last) is not None)
    if last == len(claimed):  # the fault does not show every time
        return None
    return Divergence(claimed[last], f"once it is delegated too, {mismatch_up_to(last)}")


def _first_mismatch(outputs: dict[str, Comparison]) -> str | None:
    return next((f"in output {name!r}, {each.mismatch}" for name, each in outputs.items() if each.mismatch), None)
