"""The backend's class. CpuRef is often just an unused fallback, so its ops are imported on first use."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from delegate.backend import Backend, Support, Workload
from delegate.backend.contract import Traits
from delegate.backend.sources import source_hash

if TYPE_CHECKING:
    from delegate.graph import Graph, Node


class CpuRef(Backend):
    """The reference backend, which evaluates each node in NumPy."""

    name = "CpuRef"
    _traits = Traits(may_match=False, may_refuse_partitions=False)
    _needs_closing = False
    wants_simplified_graphs = False  # so that it can catch a faulty graph pass

    def supports(self, node: Node[Any]) -> Support:
        from .ops import REFERENCES

        if type(node.op) in REFERENCES or callable(getattr(node.op, "reference", None)):
            return Support.yes()
        return Support.no(f"no reference for {node.op.name}")

    def compile(self, graph: Graph) -> Workload:
        from .interpreter import Interpreter
        from .ops import REFERENCES  # noqa: F401  (the import registers every op)

        return Interpreter(graph)

    def cache_key(self) -> str:
        """CpuRef saves no workloads, but a list of backends is cached only if each of them has a key."""
        return source_hash(__package__)
