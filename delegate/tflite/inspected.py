"""A delegate that lets the tools and the conformance suite look inside."""

from __future__ import annotations

from collections.abc import Sequence

from ..runtime.diagnostics import Profile
from .delegate import Delegate
from .offer import Offer
from .subgraph import Subgraph


class InspectedDelegate(Delegate):
    """For one interpreter. `offers` may be used only while that lives."""

    def __init__(self, backends: Sequence[str] | str, **options: object) -> None:
        super().__init__(backends, **options)
        self.offers: list[Offer] = []
        self.first_backend = self._backends[0].name

    def time_steps(self) -> Profile:
        """To be called before an interpreter gets the delegate."""
        self._profile = Profile()
        return self._profile

    def _consider(self, subgraph: Subgraph) -> Offer:
        self.offers.append(super()._consider(subgraph))
        return self.offers[-1]
