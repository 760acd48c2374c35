"""Runs a generated case in each way that a program might, and says what went wrong."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from ...backend import Backend, TooLargeError
from ...checking.benches import Benches
from ...checking.examination import Examination
from ...checking.reference import Trace
from ...checking.running import other_ways
from ...errors import BackendUnavailableError, BackendWarning, DelegateError, ExecutionError
from ...graph import Array, Node
from ...runtime.compilation import Compilation
from ...runtime.opening import reference_backend
from ...runtime.pipeline import Pipeline
from .site import Twist
from .sketch import Sketch

_MANY_RUNS = 260  # enough to wrap a ring buffer of commands or an 8-bit counter


class WrongError(AssertionError):
    """The backend failed a case."""


def run_case(sketch: Sketch, backend: Backend, left_out: list[str] | None = None) -> list[Node[Any]]:
    """Return the nodes that the backend computed, or [] if it ran out of memory. Raises WrongError on a failure.

    `left_out` gets the op of each node that was excused for NaN or infinity.
    """
    try:
        with contextlib.closing(_Runs(sketch, backend)) as runs:
            runs.check()
            if Twist.of(sketch.layers[0].seed) is Twist.COMPANY:
                with contextlib.closing(_Runs(sketch, backend, is_twin=True)) as twin:
                    runs.check_beside(twin)
                runs.expect_first("after another workload was closed")
    except (DelegateError, BackendWarning) as error:
        if isinstance(error, BackendUnavailableError) or isinstance(error.__cause__, TooLargeError):
            return []
        raise WrongError(str(error)) from error
    if left_out is not None:
        left_out += (node.op.name for node in runs._examination.left_out)
    return runs.nodes


class _Runs:
    def __init__(self, sketch: Sketch, backend: Backend, is_twin: bool = False) -> None:
        self._site = site = sketch.build(is_twin)
        nodes = zip(site.graph.nodes, sketch.layers, strict=True)
        barred = {node.output: {backend.name: "the case leaves it out"} for node, layer in nodes if layer.on_host}
        has_host = barred and backend.name != reference_backend().name
        backends = [backend, reference_backend()] if has_host else [backend]
        self._compilation = Compilation(site.graph, backends, barred if has_host else {})
        self.nodes = [node for node, each in self._compilation.placements.items() if each.backend is backend]
        self._backend, self._benches, self._rng = backend, Benches(), np.random.default_rng(int(is_twin))
        self._examination = Examination(self._compilation, backend, self._benches)
        self._traces = [self._examination.trace(self._random_inputs()) for _ in range(2)]

    def close(self) -> None:
        self._benches.close()
        self._compilation.pipeline.close()

    def check(self) -> None:
        """Run valid inputs before and after invalid ones, to check that a failed run leaves no bad state behind."""
        pipeline, trace = self._compilation.pipeline, self._examination.trace
        first, second = self._traces
        self.expect_first("in the first run")
        self._expect(pipeline, second, "in the second run")
        self._expect(pipeline, first, "with arrays that are aligned only to their elements", is_aligned=False)
        for way, each in itertools.chain([("by `run`", pipeline)], other_ways(pipeline, self._backend)):
            for what, inputs in self._bad_inputs():
                try:
                    right = trace(inputs)
                except ExecutionError as error:
                    self._expect_error(each, inputs, f"{what}, {way}, the run must raise ExecutionError: {error}")
                else:
                    self._expect(each, right, f"{what}, {way}")
            self._expect(each, first, f"in a later run, {way}")

    def check_beside(self, twin: _Runs) -> None:
        self.expect_first("after another graph was compiled")
        twin.expect_first("beside another workload")
        with ThreadPoolExecutor(1) as thread:
            theirs = thread.submit(twin._many_results)
            both = [(self, self._many_results()), (twin, theirs.result())]
        for runs, distinct in both:
            for number, results in distinct:
                runs._judge(runs._traces[number % 2], results, f"in run {number + 1} of many, beside another thread")

    def expect_first(self, when: str) -> None:
        self._expect(self._compilation.pipeline, self._traces[0], when)

    def _many_results(self) -> list[tuple[int, list[Array]]]:
        """Run many times, alternating the two traces' inputs. Returns each distinct result with its run's number."""
        distinct: dict[object, tuple[int, list[Array]]] = {}
        for number in range(_MANY_RUNS):
            results = self._examination.results_of(self._compilation.pipeline, self._inputs(self._traces[number % 2]))
            distinct.setdefault((number % 2, *(array.tobytes() for array in results)), (number, results))
        return list(distinct.values())

    def _inputs(self, trace: Trace) -> list[Array]:
        return [trace.values[tensor] for tensor in self._compilation.inputs]

    def _random_inputs(self) -> list[Array]:
        return [self._site.kinds[tensor].random(tensor.shape, self._rng) for tensor in self._compilation.inputs]

    def _bad_inputs(self) -> Iterator[tuple[str, list[Array]]]:
        for position, tensor in enumerate(self._compilation.inputs):
            for value in self._site.bad_values.get(tensor, ()):
                inputs = self._random_inputs()
                inputs[position].flat[-1] = value
                yield f"with {value} in {tensor.name}", inputs

    def _expect(self, pipeline: Pipeline, right: Trace, when: str, is_aligned: bool = True) -> None:
        self._judge(right, self._examination.results_of(pipeline, self._inputs(right), is_aligned), when)

    def _judge(self, right: Trace, results: Sequence[Array], when: str) -> None:
        if fault := self._examination.wrong_whole(right, results):
            fault = (len(self._examination.nodes) > 1 and self._examination.wrong_node(right)) or fault
            raise WrongError(f"{fault.nodes[-1]} is wrong {when}: {fault.mismatch}")

    def _expect_error(self, pipeline: Pipeline, inputs: Sequence[Array], problem: str) -> None:
        try:
            self._examination.results_of(pipeline, inputs)
        except ExecutionError:
            return
        raise WrongError(problem)
