"""The backend."""

from __future__ import annotations

import math
from typing import Any

from delegate.backend import Backend, DiskCache, Options, Support, Workload
from delegate.graph import Graph, Node
from delegate.lowering import lower, support

from .batches import split_batch
from .codegen.target import chosen_target
from .kernels.product import Varying
from .prepare import prepare
from .steps import steps_of
from .workload import CpuWorkload


class CpuAcc(Backend):
    name = "CpuAcc"

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self.target = chosen_target()
        self._item_shapes: dict[str, list[tuple[int, ...]] | None] = {}

    def describe(self) -> dict[str, str]:
        return {"target": str(self.target)}

    def supports(self, node: Node[Any]) -> Support:
        return support(node)

    def compile(self, graph: Graph) -> Workload:
        threads = max(self.options.number_of_threads, 1)
        batch = math.gcd(*(x.shape[0] if x.shape else 1 for x in (*graph.inputs.values(), *graph.outputs.values())))
        program, rounds = split_batch(lower(graph), batch, threads)
        program = prepare(program, self.target, self.options.enable_fast_math)
        varying = self._varying(graph)
        steps = [step for primitive in program.primitives for step in steps_of(primitive, self.target, varying)]
        return CpuWorkload(program, steps, self.target, threads, DiskCache(), rounds)

    def _varying(self, graph: Graph) -> Varying:
        """A graph that comes again was resized, and will be again in the same way."""
        name, shapes = graph.nodes[-1].name, [x.shape[1:] for x in graph.inputs.values()]
        if name not in self._item_shapes:
            self._item_shapes[name] = shapes
            return Varying.NONE
        if self._item_shapes[name] == shapes:
            return Varying.BATCH
        self._item_shapes[name] = None
        return Varying.ALL
