"""Runs a generated case in each way that a program might, and says what went wrong."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ...backend import ALIGNMENT, Backend, TooLargeError, aligned_bytes
from ...checking.examination import Examination
from ...checking.reference import Trace
from ...checking.ways import other_ways
from ...errors import BackendUnavailableError, BackendWarning, DelegateError, ExecutionError
from ...graph import Array, Node, Tensor
from ...runtime.compilation import Compilation
from ...runtime.opening import reference_backend
from ...runtime.pipeline import Pipeline
from .site import Site
from .sketch import Sketch

_POISON = 0xA5


class WrongError(AssertionError):
    """The backend failed a case."""


def run_case(sketch: Sketch, backend: Backend) -> list[Node[Any]]:
    """The nodes that the backend computed, which are none if it lacks the memory. Raises WrongError."""
    site = sketch.build()
    nodes = zip(site.graph.nodes, sketch.layers, strict=True)
    barred = {node.output: {backend.name: "the case leaves it out"} for node, layer in nodes if layer.on_host}
    has_host = barred and backend.name != reference_backend().name
    backends = [backend, reference_backend()] if has_host else [backend]
    try:
        compilation = Compilation(site.graph, backends, barred if has_host else {})
        with contextlib.closing(compilation.pipeline), contextlib.closing(Examination(compilation, backend)) as judge:
            _Runs(site, compilation, judge, backend).check()
    except (DelegateError, BackendWarning) as error:
        if isinstance(error, BackendUnavailableError) or isinstance(error.__cause__, TooLargeError):
            return []
        raise WrongError(str(error)) from error
    return [node for node, placement in compilation.placements.items() if placement.backend is backend]


class _Runs:
    def __init__(self, site: Site, compilation: Compilation, examination: Examination, backend: Backend) -> None:
        self._site, self._compilation, self._backend = site, compilation, backend
        self._examination, self._rng = examination, np.random.default_rng(0)

    def check(self) -> None:
        """Bad data comes between good runs, since a failure must not leave anything behind."""
        pipeline, trace = self._compilation.pipeline, self._examination.trace
        first, second = trace(self._random_inputs()), trace(self._random_inputs())
        self._expect(pipeline, first, "in the first run")
        self._expect(pipeline, second, "in the second run")
        for way, each in itertools.chain([("by `run`", pipeline)], other_ways(pipeline, self._backend)):
            for what, inputs in self._spoilt_inputs():
                try:
                    right = trace(inputs)
                except ExecutionError as error:
                    self._expect_error(each, inputs, f"{what}, {way}, the run must raise ExecutionError: {error}")
                else:
                    self._expect(each, right, f"{what}, {way}")
            self._expect(each, first, f"in a later run, {way}")

    def _random_inputs(self) -> list[Array]:
        return [self._site.kinds[tensor].random(tensor.shape, self._rng) for tensor in self._compilation.inputs]

    def _spoilt_inputs(self) -> Iterator[tuple[str, list[Array]]]:
        for position, tensor in enumerate(self._compilation.inputs):
            for value in self._site.bad_values.get(tensor, ()):
                inputs = self._random_inputs()
                inputs[position].flat[-1] = value
                yield f"with {value} in {tensor.name}", inputs

    def _expect(self, pipeline: Pipeline, right: Trace, when: str) -> None:
        results = self._execute(pipeline, [right.values[tensor] for tensor in self._compilation.inputs])
        if fault := self._examination.wrong_whole(right, results):
            fault = (len(self._examination.nodes) > 1 and self._examination.wrong_node(right)) or fault
            raise WrongError(f"{fault.nodes[-1]} is wrong {when}: {fault.mismatch}")

    def _expect_error(self, pipeline: Pipeline, inputs: Sequence[Array], problem: str) -> None:
        try:
            self._execute(pipeline, inputs)
        except ExecutionError:
            return
        raise WrongError(problem)

    def _execute(self, pipeline: Pipeline, inputs: Sequence[Array]) -> list[Array]:
        """On arrays between guard bytes, which are spoilt afterwards, since they are valid during the call alone."""
        tensors = (*self._compilation.inputs, *self._compilation.results)
        blocks, arrays = zip(*map(_guarded, tensors), strict=True)
        for array, values in zip(arrays, inputs, strict=False):
            array[...] = values
        pipeline.execute(arrays[: len(inputs)], arrays[len(inputs) :])
        for tensor, array, values in zip(tensors, arrays, inputs, strict=False):
            if array.tobytes() != values.tobytes():
                raise WrongError(f"the run wrote into its input {tensor.name}")
        results = [array.copy() for array in arrays[len(inputs) :]]
        for tensor, block in zip(tensors, blocks, strict=True):
            if (block[:ALIGNMENT] != _POISON).any() or (block[-ALIGNMENT:] != _POISON).any():
                raise WrongError(f"the run wrote outside {tensor.name}")
            block[:] = _POISON
        return results


def _guarded(tensor: Tensor) -> tuple[Array, Array]:
    block = aligned_bytes(tensor.type.nbytes + 2 * ALIGNMENT)
    block[:] = _POISON
    return block, np.ndarray(tensor.shape, tensor.dtype, block, ALIGNMENT)
