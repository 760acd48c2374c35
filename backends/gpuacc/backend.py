"""The backend: what it takes, and the way from a graph to a workload."""

from __future__ import annotations

from typing import Any

import numpy as np

from delegate import lowering
from delegate.backend import Backend, Options, Support, Workload
from delegate.graph import Graph, Node

from .device import describe_devices, driver_calls, open_device
from .workload import GpuWorkload


class GpuAcc(Backend):
    name = "GpuAcc"

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self.device = open_device(options.gpu_device)

    def describe(self) -> dict[str, str]:
        return describe_devices(self.device)

    def supports(self, node: Node[Any]) -> Support:
        return lowering.support(node, self._accepts)

    def compile(self, graph: Graph) -> Workload:
        with driver_calls(self.device.name):
            return GpuWorkload(lowering.lower(graph), self.device, self.options)

    def _accepts(self, primitive: lowering.Primitive) -> Support:
        if self.device.target.has_doubles:
            return Support.yes()
        types = {expr.dtype for expr in lowering.walk(*primitive.expressions)}
        if np.dtype(np.float64) in types.union(view.dtype for view in primitive.operands):
            return Support.no(f"{self.device.name} has no float64")
        return Support.yes()
