"""The backend. It imports the compiler only when there is something to compile."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from delegate.backend import Blob, Options, Support, Tolerance, Workload
from delegate.backend.contract import MachineCodeBackend, ResizableWorkload, Traits
from delegate.backend.machine_code.cpu import CpuTarget, required_words
from delegate.backend.machine_code.objects import compile_ahead, compiler_key
from delegate.backend.sources import source_hash
from delegate.caching import cached_property
from delegate.sizes import is_open

from .runtime.executable import Executable
from .runtime.team import Team
from .runtime.workload import CpuWorkload
from .target import Target, chosen_target, host_target, name_of, named_target

if TYPE_CHECKING:
    from delegate.graph import Array, Graph, Node

_OF_ROUNDED_ATTENTION = Tolerance(of_largest=0.01)  # the worst that its error guard lets through; 2e-4 is typical


class CpuAcc(MachineCodeBackend):
    name = "CpuAcc"
    _traits = Traits(may_match=False, may_refuse_partitions=False, takes_open_sizes=True)
    _needs_closing = False

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self.target = named_target(options.cpu_target) if options.cpu_target else chosen_target()
        self._team = Team(options.number_of_threads)
        self._has_been_asked = False

    def describe(self) -> dict[str, str]:
        return {"target": str(self.target)}

    def supports(self, node: Node[Any]) -> Support:
        if not self._has_been_asked:
            self._has_been_asked = True
            self._compile_driver_ahead()
        from delegate.lowering import support

        from .compiler import OPTIONAL_PRIMITIVES

        return support(node, keep=OPTIONAL_PRIMITIVES)

    def stated_accuracy(self, node: Node[Any]) -> Tolerance:
        from delegate.graph.ops.attention import is_approximate

        if self._takes_float16(self.target):
            from .passes import float16

            if float16.is_layer(node):
                return float16.ACCURACY
        return _OF_ROUNDED_ATTENTION if is_approximate(node.op) and self.target.rounds_attention else Tolerance()

    def compile(self, graph: Graph) -> Workload:
        if host_target().can_run(self.target):
            return self._load(graph, self.target)
        workload = _ForAnotherCpu(
            self._compile(graph, self.target), functools.partial(self._load, graph, chosen_target())
        )
        if any(is_open(*tensor.shape) for node in graph.nodes for tensor in (*node.inputs, *node.outputs)):
            _ = workload.stand_in  # compile it now, since sizes are open only until this compilation ends
        return workload

    @property
    def cpu_target(self) -> CpuTarget:
        target, name = self.target, name_of(self.target)
        words = tuple(required_words(target.architecture, target.features))
        return CpuTarget(f"{target} ({name})" if name else str(target), target.architecture, words, str(target.machine))

    def cache_key(self) -> str:
        return self.cache_key_for(self.cpu_target)

    def cache_key_for(self, target: CpuTarget) -> str:
        return f"{source_hash(__package__)} {compiler_key()} {target.key}"

    def restore(self, blobs: Sequence[Blob]) -> Workload | None:
        return CpuWorkload(blobs, self._team) if host_target().can_run(self.target) else None

    def _compile_driver_ahead(self) -> None:
        """Start compiling the driver on another core, while this one imports the compiler."""
        from .link.driver import write_driver

        compile_ahead(write_driver(self.target.architecture), self.target.machine)

    def _load(self, graph: Graph, target: Target) -> CpuWorkload:
        return CpuWorkload(self._compile(graph, target), self._team)

    def _compile(self, graph: Graph, target: Target) -> list[Blob]:
        from .compiler import compile_graph

        return compile_graph(graph, target, self.options.enable_fast_math, self._takes_float16(target))

    def _takes_float16(self, target: Target) -> bool:
        return target.has_float16_arithmetic and (self.options.enable_fast_math or self.options.reduce_fp32_to_fp16)


class _ForAnotherCpu(ResizableWorkload):
    """Code for another CPU, which can only be saved. Running it compiles the graph again, for this CPU."""

    def __init__(self, blobs: Sequence[Blob], compile_for_this_cpu: Callable[[], CpuWorkload]) -> None:
        self._blobs, self._compile_for_this_cpu = blobs, compile_for_this_cpu
        self.in_place = Executable.from_bytes(blobs[0].data.tobytes()).in_place

    @cached_property
    def stand_in(self) -> CpuWorkload:
        return self._compile_for_this_cpu()

    def run(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
        self.stand_in.run(inputs, outputs)

    def resize(self, results: Sequence[int]) -> None:
        self.stand_in.resize(results)

    def save(self) -> Sequence[Blob]:
        return self._blobs
