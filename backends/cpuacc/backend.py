"""The backend."""

from __future__ import annotations

import math
from typing import Any

from delegate.backend import Backend, DiskCache, Options, Support, Workload
from delegate.graph import Graph, Node
from delegate.lowering import lower, support

from .batches import split_batch
from .codegen.target import chosen_target
from .prepare import prepare
from .steps import steps_of
from .workload import CpuWorkload


class CpuAcc(Backend):
    name = "CpuAcc"

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self.target = chosen_target()
        self._seen: set[str] = set()

    def describe(self) -> dict[str, str]:
        return {"target": str(self.target)}

    def supports(self, node: Node[Any]) -> Support:
        return support(node)

    def compile(self, graph: Graph) -> Workload:
        threads = max(self.options.number_of_threads, 1)
        batch = math.gcd(*(x.shape[0] if x.shape else 1 for x in (*graph.inputs.values(), *graph.outputs.values())))
        program, rounds = split_batch(lower(graph), batch, threads)
        program = prepare(program, self.target, self.options.enable_fast_math)
        # A graph that comes again was resized, and will be again. Its kernels then favour reuse over a perfect fit.
        resized = graph.nodes[-1].name in self._seen
        self._seen.add(graph.nodes[-1].name)
        steps = [step for primitive in program.primitives for step in steps_of(primitive, self.target, resized)]
        return CpuWorkload(program, steps, self.target, threads, DiskCache(), rounds)
