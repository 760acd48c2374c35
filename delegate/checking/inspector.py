"""Loads graphs for the tools and keeps their compilations. `InspectableDelegate` does the same for TFLite models."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from ..backend import Options
from ..graph import Graph
from ..runtime.compilation import Compilation
from ..runtime.diagnostics import Profile
from ..runtime.network import Network, load_observed
from ..runtime.opening import REFERENCE_BACKEND, open_backends
from ..runtime.placement.placement import stated_accuracy
from ..tflite import NodeReport
from ..tflite.run.compiler import Graphs


def with_fallback(options: Options) -> Options:
    """Add CpuRef as the last backend, to play the role that TFLite's own kernels have for a TFLite model."""
    if options.disable_tflite_runtime_fallback:
        return options
    return dataclasses.replace(options, backends=(*options.backends, REFERENCE_BACKEND))


class GraphInspector:
    """Loads one network, and records how it was compiled. Each compiled graph is reported as a subgraph."""

    def __init__(self, backends: Sequence[str] | str, **options: object) -> None:
        self.options = Options.parse({"backends": backends, **options})
        self.first_backend = open_backends(self.options)[0].name
        self._compiled: list[tuple[Graph, Graphs]] = []
        self._profile: Profile | None = None

    def time_steps(self) -> Profile:
        """Enable profiling, and return the profile that runs will fill. Call it before `load`."""
        self._profile = Profile()
        return self._profile

    def load(self, graph: Graph) -> Network:
        """Compile the graph into a network."""
        network = load_observed(graph, with_fallback(self.options), self._on_graph)
        network.totals = self._profile or network.totals
        return network

    def graphs(self) -> list[tuple[int, Graphs]]:
        """Each graph compiled so far, with its subgraph number."""
        return [(number, graphs) for number, (_, graphs) in enumerate(self._compiled)]

    def report(self) -> list[NodeReport]:
        """Where each node was placed, and why."""
        placements = {node.output: x for _, each in self._compiled for node, x in each.compilation.placements.items()}
        return [
            NodeReport(
                number,
                index,
                node.op.name,
                node.name,
                placement.backend.name,
                placement.reasons,
                accuracy=stated_accuracy({node: placement}),
            )
            for number, (graph, _) in enumerate(self._compiled)
            for index, node in enumerate(graph.nodes)
            if (placement := placements.get(node.output)) and placement.backend
        ]

    def _on_graph(self, graph: Graph, compilation: Compilation) -> None:
        origins = {node.output: index for index, node in enumerate(graph.nodes)}
        self._compiled.append((graph, Graphs(compilation, {}, origins)))
