"""Where each node of a model runs, and why."""

from __future__ import annotations

from dataclasses import dataclass, field

from ...text import describe_reasons


@dataclass(frozen=True)
class NodeReport:
    subgraph: int
    index: int
    """The node's position among its subgraph's operators."""
    op: str
    name: str
    """The name of its first output."""
    backend: str | None
    """None if the node stays with the interpreter."""
    reasons: dict[str, str] = field(default_factory=dict)
    """For each backend that declined the node, why."""
    folded: bool = False
    """Whether its result follows from constants and shapes, so that it is computed once and not in each run."""
    accuracy: str = ""
    """What its backend states, such as "within 1 step". It is empty where the op's own tolerance holds."""

    @property
    def number(self) -> str:
        """As `exclude-nodes` takes it."""
        return f"{self.subgraph}/{self.index}" if self.subgraph else str(self.index)

    def __str__(self) -> str:
        where = (self.backend or "TFLite") + (", folded" if self.folded else "")
        where += f", {self.accuracy}" if self.accuracy else ""
        why = f" ({describe_reasons(self.reasons)})" if self.reasons else ""
        return f"node {self.index} of subgraph {self.subgraph}, {self.op} {self.name!r}: {where}{why}"
