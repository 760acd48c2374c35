"""Compares a backend with CpuRef on any graph."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import warnings
from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from ..backend import Options
from ..checking.benches import Benches
from ..checking.examination import Examination
from ..errors import ExecutionError, UnsupportedError
from ..graph import Array, Graph, Tensor
from ..runtime.network import Network, load, load_observed
from ..runtime.opening import REFERENCE_BACKEND
from ..runtime.placement.asymmetry import preferred_form
from ..runtime.placement.placement import stated_accuracy
from .compare import Tolerance, assert_matches
from .model import Kind
from .runner import RUNS, DeclinedError, faults_as_errors

WHOLE_GRAPH = Tolerance(relative=1e-4, of_largest=1e-5)
# An integer may be an index or a divisor, so try ever narrower ranges until the graph accepts the random inputs.
_INTEGER_RANGES = ((-100, 100), (1, 100), (0, 3), (0, 1), (1, 1), (0, 0))


def verify(
    graph: Graph,
    backend: str,
    *,
    inputs: Mapping[str, ArrayLike] | None = None,
    tolerance: Tolerance = WHOLE_GRAPH,
    fallback: bool = False,
    seed: int = 0,
    **options: object,
) -> None:
    """Run the graph on the backend and on CpuRef, and raise AssertionError where they differ.

    Inputs that are not given are random, and differ between the two runs. Raises DeclinedError unless the backend takes
    every node. With `fallback`, it need take only one, and CpuRef runs the others.

    If the backend states an accuracy, or does not preserve NaN and infinity, each node is checked separately and
    `tolerance` is not used. A warning names any nodes that were excused for NaN or infinity.
    """
    backends = [backend, REFERENCE_BACKEND] if fallback else [backend]
    with faults_as_errors():
        try:
            network = load_observed(graph, Options.parse({"backends": backends, **options}), lambda *_: None)
        except UnsupportedError as error:
            raise DeclinedError(str(error)) from None
    network = network._whole or network
    if network.stages and all(stage.backend.lower() != backend.lower() for stage in network.stages):
        raise DeclinedError(f"{backend} takes no node of the graph")
    reference = _reference(graph, network, Options.parse({"backends": [backend], **options}))
    rng = np.random.default_rng(seed)
    stating = [
        each.backend
        for node, each in network.placements.items()
        if each.backend and (stated_accuracy({node: each}) or not each.backend.preserves_nan_and_infinity)
    ]
    with contextlib.closing(Benches()) as benches:
        examination = Examination(network._loaded.compilation, stating[0], benches) if stating else None
        for run in range(RUNS):
            feed, expected = _reference_run(reference, inputs or {}, rng)
            if examination:
                arguments, results = network._checked(feed), network._loaded.pipeline.new_results()
                network.execute(arguments, results)
                fault = examination.any_fault(arguments, results)
                assert not fault, f"{fault.nodes[-1]} of run {run} on {backend}: {fault.mismatch}"
                continue
            for name, actual in network.run(feed).items():
                assert_matches(actual, expected[name], tolerance, f"output {name!r} of run {run} on {backend}")
    if examination and examination.left_out:
        nodes = ", ".join(str(node) for node in examination.nodes if node in examination.left_out)
        warnings.warn(f"left out, as {backend} does not preserve NaN and infinity: {nodes}", stacklevel=2)


def _reference(graph: Graph, network: Network, options: Options) -> Network:
    """Load the graph on CpuRef, with zero points for the same dynamic-range nodes as in `network`."""
    computed = {node.output: node.op for node in network._loaded.compilation.agreed}
    twin = copy.copy(graph)
    twin.nodes = [
        dataclasses.replace(node, op=computed.get(node.output, preferred_form(node, options).op))
        for node in graph.nodes
    ]
    return load(twin, [REFERENCE_BACKEND], asymmetric_activations=False)


def _reference_run(
    reference: Network, given: Mapping[str, ArrayLike], rng: np.random.Generator
) -> tuple[dict[str, ArrayLike], dict[str, Array]]:
    for integers in _INTEGER_RANGES:
        feed = {**{name: _kind(x, *integers).random(x.shape, rng) for name, x in reference.inputs.items()}, **given}
        try:
            return feed, reference.run(feed)
        except ExecutionError as error:
            problem = error
    raise ExecutionError(f"CpuRef takes none of the inputs that were tried, so pass valid `inputs`: {problem}")


def _kind(tensor: Tensor, low: int, high: int) -> Kind:
    if tensor.quantization is not None:
        return Kind.quantized(tensor.dtype, tensor.quantization)
    if tensor.dtype.kind in "iu":
        return Kind(tensor.dtype, None, max(low, 0) if tensor.dtype.kind == "u" else low, high)
    return Kind(tensor.dtype)
