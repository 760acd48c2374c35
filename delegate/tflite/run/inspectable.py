"""A delegate that lets the tools and the conformance suite look inside."""

from __future__ import annotations

from collections.abc import Sequence

from ...runtime.diagnostics import Profile
from ..host.fingerprint import Fingerprint
from ..host.offer import OfferedSubgraph
from .compiler import Graphs
from .delegate import Delegate
from .delegation import Delegation
from .recorder import Recorder


class InspectableDelegate(Delegate):
    """A delegate for a single interpreter. `delegations` is valid only while that interpreter exists."""

    def __init__(self, backends: Sequence[str] | str, **options: object) -> None:
        super().__init__(backends, **options)
        self.delegations: list[Delegation] = []
        self.first_backend = self._backends[0].name

    def time_steps(self) -> Profile:
        """Time each step of every run into the returned profile. Call this before creating the interpreter."""
        self._profile = Profile()
        return self._profile

    def keep_graphs(self) -> None:
        """Keep the compiled graphs, for `graphs`. Call this before creating the interpreter."""
        self._keeps_graphs = True

    def record_into(self, recorder: Recorder) -> None:
        """Pass the compiled code to `recorder`. Call this before creating the interpreter."""
        self._recorder = recorder

    def describe(self, backend: str) -> dict[str, str]:
        """The named backend's description, which is empty if the delegate does not use that backend."""
        return next((each.describe() for each in self._backends if each.name == backend), {})

    def graphs(self) -> list[tuple[int, Graphs]]:
        """The graphs of each compiled partition, with the number of its subgraph."""
        return [(each.subgraph.number, graphs) for each in self.delegations for graphs in each.graphs()]

    def _delegation(self, subgraph: OfferedSubgraph, fingerprint: Fingerprint | None) -> Delegation:
        self.delegations.append(super()._delegation(subgraph, fingerprint))
        return self.delegations[-1]
