"""The backend. As a fallback it is often never used, so it imports its ops on first use."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from delegate.backend import Backend, Support, Workload
from delegate.backend.contract import Traits
from delegate.backend.sources import source_hash

if TYPE_CHECKING:
    from delegate.graph import Graph, Node


class CpuRef(Backend):
    name = "CpuRef"
    _traits = Traits(may_match=False, may_refuse_partitions=False)
    wants_simplified_graphs = False  # so that it can catch a faulty rewrite

    def supports(self, node: Node[Any]) -> Support:
        from .ops import REFERENCES

        if type(node.op) in REFERENCES or callable(getattr(node.op, "reference", None)):
            return Support.yes()
        return Support.no(f"no reference for {node.op.name}")

    def compile(self, graph: Graph) -> Workload:
        from .interpreter import Interpreter
        from .ops import REFERENCES  # noqa: F401  (importing the families fills it)

        return Interpreter(graph)

    def cache_key(self) -> str:
        """Its workloads are never saved. But without a key, the other backends of a list could not be cached."""
        return source_hash(__package__)
