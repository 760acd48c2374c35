"""A delegate that lets the tools and the conformance suite look inside."""

from __future__ import annotations

from collections.abc import Sequence

from ..graph import Graph
from ..runtime import Network
from ..runtime.diagnostics import Profile
from .delegate import Delegate
from .offer import Offer
from .report import NodeReport
from .subgraph import Subgraph


class InspectedDelegate(Delegate):
    """For one interpreter. `offers` may be used only while that lives."""

    def __init__(self, backends: Sequence[str] | str, **options: object) -> None:
        super().__init__(backends, **options)
        self.offers: list[Offer] = []
        self.compiled: tuple[Graph, Network] | None = None
        """What `adopt` was given."""
        self.first_backend = self._backends[0].name

    def time_steps(self) -> Profile:
        """To be called before an interpreter gets the delegate."""
        self._profile = Profile()
        return self._profile

    def adopt(self, graph: Graph, network: Network) -> None:
        """Report on, and time, a graph that was loaded under these options and has no interpreter."""
        self.compiled, network.totals = (graph, network), self._profile
        placements = {node.output: placement for node, placement in network.placements.items()}
        self._reports = {
            (0, index): NodeReport(0, index, node.op.name, node.name, placement.backend.name, placement.reasons)
            for index, node in enumerate(graph.nodes)
            if (placement := placements.get(node.output)) and placement.backend
        }

    def _consider(self, subgraph: Subgraph) -> Offer:
        self.offers.append(super()._consider(subgraph))
        return self.offers[-1]
