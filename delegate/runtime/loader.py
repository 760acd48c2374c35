"""Gets a network's compiled graphs from the store, and compiles those that the store lacks.

A warm start builds no graph, so the compiler is imported only where it is used.
"""

from __future__ import annotations

import functools
import math
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ..backend import Backend, Timing
from ..garbage import rare_collections
from ..sizes import example
from .diagnostics import Profile
from .opening import open_backends
from .store import Archive, Inputs, Store, Variant, Variants

if TYPE_CHECKING:
    from ..graph import Array, Graph
    from .compilation import Compilation
    from .pipeline import Pipeline, Stage
    from .placement.placement import Barred

Build = Callable[[Inputs], tuple["Graph", object]]
"""Builds the graph for some inputs, and JSON-serialisable notes that are stored with it."""
Observer = Callable[["Graph", "Compilation"], None]


class Loader:
    """The backends of one network, and the options that they were created with."""

    def __init__(self, backends: Sequence[Backend], observer: Observer | None = None) -> None:
        """`observer` is called with every graph. With one, nothing is restored, and no size stays open."""
        self.backends, self.options, self.observer = backends, backends[0].options, observer
        self._archive = Archive.at(self.options.cached_network_filepath) if self.options.save_cached_network else None
        self._pipelines: weakref.WeakSet[Pipeline] = weakref.WeakSet()

    def store(self, key: str | None) -> Store:
        """The store for the model with this cache key."""
        return Store(key, self.backends, self._archive)

    def load(
        self, key: str | None, build: Callable[[], Graph], is_whole: bool = True, barred: Barred | None = None
    ) -> LoadedGraph:
        """Restore or compile a graph of fixed shapes. `key` must cover everything that it depends on."""
        variants = GraphVariants(self, self.store(key), is_whole, lambda _: (build(), None), is_whole, barred)
        return variants.select(Inputs([], []))

    def compile(self, graph: Graph, is_whole: bool, barred: Barred | None) -> Compilation:
        """Compile a graph. If `barred` is None, the options say which nodes are kept off which backends."""
        from .compilation import Compilation
        from .drawing import boxes_of, serialize_to_dot
        from .placement.exclusion import Candidate, barred_backends

        if barred is None:
            candidates = dict(enumerate(Candidate(node.op.name, node.name) for node in graph.nodes))
            by_index = barred_backends(self.options, candidates, are_all=is_whole)
            barred = {graph.nodes[index].output: reasons for index, reasons in by_index.items()}
        compilation = Compilation(graph, self.backends or open_backends(self.options), barred)
        self._pipelines.add(compilation.pipeline)
        if not self.backends:  # a closed network was asked for its stages
            compilation.pipeline.close()
        if self.options.serialize_to_dot:
            serialize_to_dot(boxes_of(compilation), self.options.serialize_to_dot)
        if self.observer:
            self.observer(graph, compilation)
        return compilation

    def adopt(self, _inputs: Inputs, variant: Variant) -> None:
        """Register a variant that was just compiled or restored, so that it is closed and saved with the network."""
        self._pipelines.add(variant.pipeline)
        if self._archive:
            self._archive.write()

    def close(self) -> None:
        """Close every pipeline, and release the backends."""
        for pipeline in list(self._pipelines):
            pipeline.close()
        self.backends = ()


class GraphVariants:
    """The compiled variants of one of a model's graphs. `name` distinguishes it from the model's other graphs."""

    def __init__(
        self,
        loader: Loader,
        store: Store,
        name: object,
        build: Build,
        is_whole: bool = False,
        barred: Barred | None = None,
    ) -> None:
        self._compile = functools.partial(_compile, loader, build, is_whole, barred)
        self._variants = variants = Variants(store, name, self._compile, exact_compilations=1)
        variants.may_open &= not (is_whole or loader.observer)
        variants.may_restore = not (loader.observer or loader.options.serialize_to_dot)
        variants.learns_from_earlier_processes, variants.on_new = True, loader.adopt

    def select(self, inputs: Inputs) -> LoadedGraph:
        """The graph for these inputs. It is valid until the next call, which may resize it."""
        variant = self._variants.select(inputs)
        if not isinstance(variant.sources, LoadedGraph):
            variant.sources = LoadedGraph(variant, self._compile)
        loaded: LoadedGraph = variant.sources
        loaded.selected_for = inputs
        return loaded


def _compile(loader: Loader, build: Build, is_whole: bool, barred: Barred | None, inputs: Inputs) -> Variant:
    with rare_collections():
        graph, notes = build(inputs)
        compilation = loader.compile(graph, is_whole, barred)
    tensors = {tensor for node in graph.nodes for tensor in node.inputs}
    return Variant(
        compilation.pipeline,
        sum(math.prod(map(example, x.shape)) * x.dtype.itemsize for x in tensors),
        notes=(list(graph.inputs), list(graph.outputs), list(graph.lengths), notes),
        may_be_stored=not (compilation.lost_a_backend or compilation.had_a_faulty_check),
        sources=compilation,
    )


class LoadedGraph:
    """A graph that is ready to run, whether it was compiled or restored."""

    def __init__(self, variant: Variant, compile_for: Callable[[Inputs], Variant]) -> None:
        self.pipeline = variant.pipeline
        self.input_names, self.output_names, self._trimmed, self.notes = variant.notes
        self.selected_for = Inputs([], [])
        self._original: Compilation | None = variant.sources
        # drop it if unneeded, since it may keep a whole model in memory
        self._compile_for = None if self._original else compile_for
        self._recompiled: tuple[Inputs, Compilation] | None = None

    @property
    def compilation(self) -> Compilation:
        """The nodes and stages. A restored graph has none, so it is compiled again; runs do not use that code."""
        if self._original:
            return self._original
        assert self._compile_for
        if not self._recompiled or self._recompiled[0] != self.selected_for:
            self._recompiled = self.selected_for, self._compile_for(self.selected_for).sources
        return self._recompiled[1]

    def ready_arrays(self, given: Mapping[str, Any]) -> list[Array] | None:
        """The arrays in the order of the inputs, or None if any of them needs converting or is wrong."""
        names, arrays = self.input_names, list[Any]()
        if type(given) is not dict or len(given) != len(names):
            return None
        for position, (shape, dtype) in enumerate(self.pipeline.input_types):
            x = given.get(names[position])
            if type(x) is not np.ndarray or x.shape != shape or x.dtype != dtype or not x.flags.c_contiguous:
                return None
            arrays.append(x)
        return arrays

    def run(self, inputs: Sequence[Array], totals: Profile | None) -> list[Array]:
        """Run, and return the results as new arrays. If `totals` is given, time the steps into it."""
        results = self.pipeline.new_results()
        self.pipeline.execute(inputs, results, totals)
        return results

    def run_timed(self, inputs: Sequence[Array], timings: list[tuple[Stage, list[Timing]]]) -> list[Array]:
        """Run, and add each stage with the times of its steps to `timings`."""
        restored_results = None if self._original else self.run(inputs, None)
        compilation = self.compilation
        results = compilation.pipeline.new_results()
        timings += zip(compilation.stages, compilation.pipeline.profile(inputs, results), strict=True)
        return results if restored_results is None else restored_results

    def by_name(self, results: Sequence[Array]) -> dict[str, Array]:
        """The outputs by name. Those with a length are cut to it."""
        outputs = {}
        for position, name in enumerate(self.output_names):
            outputs[name] = results[position]
        if self._trimmed:
            for name, length in zip(self._trimmed, results[len(outputs) :], strict=True):
                outputs[name] = outputs[name][: int(length)]
        return outputs
