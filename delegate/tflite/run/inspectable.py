"""A delegate that lets the tools and the conformance suite look inside."""

from __future__ import annotations

from collections.abc import Sequence

from ...graph import Graph
from ...runtime.diagnostics import Profile
from ...runtime.network import Network
from ...runtime.placement.placement import stated_accuracy
from ..claim.report import NodeReport
from ..host.fingerprint import Fingerprint
from ..host.offer import OfferedSubgraph
from .compiler import Graphs
from .delegate import Delegate
from .delegation import Delegation
from .recorder import Recorder


class InspectableDelegate(Delegate):
    """For one interpreter. `delegations` may be used only while that lives."""

    def __init__(self, backends: Sequence[str] | str, **options: object) -> None:
        super().__init__(backends, **options)
        self.delegations: list[Delegation] = []
        self.compiled: list[tuple[Graph, Network]] = []
        """What `adopt` was given. Each counts as a subgraph."""
        self.first_backend = self._backends[0].name

    def time_steps(self) -> Profile:
        """To be called before an interpreter gets the delegate."""
        self._profile = Profile()
        return self._profile

    def keep_graphs(self) -> None:
        """To be called before an interpreter gets the delegate, if `graphs` is to be used."""
        self._keeps_graphs = True

    def record_into(self, recorder: Recorder) -> None:
        """To be called before an interpreter gets the delegate."""
        self._recorder = recorder

    def describe(self, backend: str) -> dict[str, str]:
        """Nothing, if it is not among ours."""
        return next((each.describe() for each in self._backends if each.name == backend), {})

    def graphs(self) -> list[tuple[int, Graphs]]:
        """Those of each partition that has been compiled, with the number of its subgraph."""
        return [(each.subgraph.number, graphs) for each in self.delegations for graphs in each.graphs()]

    def adopt(self, graph: Graph, network: Network) -> None:
        """Report on, and time, a graph that was loaded under these options and has no interpreter."""
        self.compiled.append((graph, network))
        network.totals = self._profile

    def report(self) -> list[NodeReport]:
        if not self.compiled:
            return super().report()
        placements = {node.output: x for _, network in self.compiled for node, x in network.placements.items()}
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
            for number, (graph, _) in enumerate(self.compiled)
            for index, node in enumerate(graph.nodes)
            if (placement := placements.get(node.output)) and placement.backend
        ]

    def _delegation(self, subgraph: OfferedSubgraph, fingerprint: Fingerprint | None) -> Delegation:
        self.delegations.append(super()._delegation(subgraph, fingerprint))
        return self.delegations[-1]
