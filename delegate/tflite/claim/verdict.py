"""What was decided about one TFLite node."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ...graph import Node
from ...runtime.placement.placement import Placement, stated_accuracy
from .record import Move

_SETS = ("read", "static", "measured", "carried")


@dataclass
class Verdict:
    """Which backend takes a TFLite node, why the others do not, and what the node needs from its inputs."""

    backend: str | None = None
    reasons: dict[str, str] = field(default_factory=dict)
    folded: bool = False
    constant: bool = False
    """Whether it was folded from the model's constants alone, and so does not depend on input shapes."""
    invalid: bool = False
    """Whether its op is not defined on the shapes or values that were tried."""
    trimmed: bool = False
    """Whether the number of rows of an output depends on the data."""
    read: set[int] = field(default_factory=set)
    """Copied from the node's `Source`, like `static`, `measured` and `carried`."""
    static: set[int] = field(default_factory=set)
    measured: set[int] = field(default_factory=set)
    barred: Mapping[str, str] = field(default_factory=dict)
    """The backends that the options keep the node off, with the reasons."""
    placements: Mapping[Node[Any], Placement] = field(default_factory=dict)
    """The placement of each graph node that the TFLite node was translated into."""
    pattern: tuple[int, ...] = ()
    """The indices of the nodes that are claimed together, this one among them."""
    unsteady: bool = False
    """Whether it was declined because shapes in the subgraphs that it calls change from call to call."""
    carried: set[int] = field(default_factory=set)
    accuracy: str = ""

    def place(self, placements: Mapping[Node[Any], Placement]) -> None:
        """Store the placements, and derive the backend, the reasons and the accuracy from them."""
        self.placements = placements
        self.backend, self.reasons, self.accuracy = combine(placements)

    def to_row(self) -> dict[str, Any]:
        """The fields as JSON values, without the placements."""
        fields = {name: sorted(value) if name in _SETS else value for name, value in vars(self).items()}
        del fields["placements"]
        return fields

    @classmethod
    def from_row(cls, row: Mapping[str, Any]) -> Verdict:
        """The inverse of `to_row`. Unknown keys are ignored."""
        fields = {name: value for name, value in row.items() if name in cls.__dataclass_fields__}
        return cls(**{**fields, **{name: set(row[name]) for name in _SETS}})


def combine(placements: Mapping[Node[Any], Placement]) -> Move:
    """The backend, the reasons and the accuracy for a TFLite node that became one or more graph nodes."""
    reasons = {who: reason for placement in placements.values() for who, reason in placement.reasons.items()}
    names = [placement.backend.name for placement in placements.values() if placement.backend]
    return (names[-1], reasons, stated_accuracy(placements)) if len(names) == len(placements) else (None, reasons, "")
