"""Delegates one subgraph of one interpreter: from the cache where it can, and with the compiler where it must."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import logging
import weakref
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import TYPE_CHECKING

from ..backend import Backend
from ..caching import cached_property
from ..errors import UnsupportedError
from ..runtime.diagnostics import Profile, log
from ..runtime.partition_cache import PartitionCache
from ..runtime.specialization import Inputs, Specializations, takes_open_sizes
from . import abi
from .callbacks import callbacks
from .claim_record import ClaimRecord, Partition
from .compiled import CompiledPartition
from .delegate_node import DelegateNode
from .fingerprint import Fingerprint
from .host import HostSubgraph
from .model_pages import release_model_pages
from .open_partitions import OpenPartitions
from .state import install

if TYPE_CHECKING:
    from .compiler import Graphs, SubgraphCompiler
    from .recorder import Recorder

CLAIM = "claim"  # the name of that entry in the cache


class Delegation:
    """It may be used only while the interpreter lives. Each of its nodes keeps it alive, and so `owner` too."""

    def __init__(
        self,
        subgraph: HostSubgraph,
        fingerprint: Fingerprint | None,
        backends: Sequence[Backend],
        owner: object,
        profile: Profile | None = None,
        recorder: Recorder | None = None,
        keeps_graphs: bool = False,
    ) -> None:
        """With `keeps_graphs`, each partition is compiled even if it is in the cache, so that its graph can be seen."""
        self.subgraph, self.fingerprint, self.backends = subgraph, fingerprint, backends
        self._owner, self._profile, self._recorder, self._keeps_graphs = owner, profile, recorder, keeps_graphs
        self.on_compiled: Callable[[Partition, Graphs], None] | None = None
        self._nodes: list[weakref.ref[DelegateNode]] = []
        model = fingerprint and f"TFLite subgraph {subgraph.number} {fingerprint.computation} {fingerprint.details}"
        model = model and model + (subgraph.refusal or "")
        self.cache = PartitionCache.if_possible(model, backends) if model else None
        entry = self.cache and self.cache.get(CLAIM)
        self._cached_claim = ClaimRecord.from_bytes(entry) if entry else None
        self.claim = self._cached_claim or self.compiler.claim
        if log.isEnabledFor(logging.INFO):
            for report in self.claim.reports(subgraph.number):
                log.log(logging.DEBUG if report.backend else logging.INFO, "%s", report)
        log.info(
            "subgraph %d: took %d of %d nodes", subgraph.number, sum(map(len, self.claim.waves)), len(subgraph.plan)
        )

    @cached_property
    def compiler(self) -> SubgraphCompiler:
        from .compiler import SubgraphCompiler
        from .subgraph import Subgraph

        with self._unchanged():
            return SubgraphCompiler(Subgraph(self.subgraph, self.fingerprint), self.backends, self._cached_claim)

    @property
    def nodes(self) -> list[DelegateNode]:
        return [node for reference in self._nodes if (node := reference())]

    def replace_nodes(self, delegate: abi.Delegate) -> None:
        """Have the host put nodes of ours in the place of those that were claimed."""
        is_new = self._cached_claim is None  # one from the cache has met these options before
        if is_new and self.backends[0].options.disable_tflite_runtime_fallback:
            self._require_every_node()
        for wave in self.claim.waves:
            with self._patterns_held_together(set(wave)):
                callbacks().replace(self.subgraph, delegate, wave, self.make_node)
        for state in self.claim.state:
            install(self.subgraph, state)
        if is_new and self.cache and self.compiler.verdicts_may_be_cached:
            self.cache.put(CLAIM, self.claim.to_bytes())
        if self._recorder:
            self._recorder.add_claim(self)

    def make_node(self, nodes: Sequence[int], inputs: Sequence[int], outputs: Sequence[int]) -> DelegateNode:
        nodes = sorted(nodes)
        partition = self.claim.partitions.get(nodes[0])
        if partition is None or partition.nodes != nodes:
            partition = self.claim.partitions[nodes[0]] = self.compiler.partition(nodes, inputs, outputs)
        may_open = takes_open_sizes(self.backends[0]) and not (self._recorder or self._keeps_graphs or self.on_compiled)
        opener = OpenPartitions(partition, functools.partial(self._compile, partition), self.cache)
        specializations = Specializations(functools.partial(self._obtain, partition), opener if may_open else None)
        homes = [state.home for state in self.claim.state]
        node = DelegateNode(self.subgraph, partition, specializations, self._profile, homes)
        self._nodes.append(weakref.ref(node))
        return node

    def _obtain(self, partition: Partition, inputs: Inputs) -> CompiledPartition:
        name = partition, inputs
        entry = self.cache.get(name) if self.cache and not self._keeps_graphs else None
        compiled = CompiledPartition.restore(entry, self.cache) if entry and self.cache else None
        if compiled:
            log.info("restored %d nodes from the cache", len(partition.nodes))
        else:
            compiled = self._compile(partition, inputs)
            if self.cache and (saved := compiled.save()):
                self.cache.put(name, saved[0])
        for index in partition.nodes if self.claim.moves else ():
            self.claim.moves.pop(index, None)
        self.claim.moves.update(compiled.moves)
        if self._recorder:
            self._recorder.add_partition(self, partition, inputs, compiled)
        return compiled

    def _compile(self, partition: Partition, inputs: Inputs) -> CompiledPartition:
        with self._unchanged(self.compiler.sources_of(partition)):
            compiled = self.compiler.compile(partition, inputs, is_examined=self.on_compiled is not None)
        release_model_pages(self.subgraph)
        if self.on_compiled and compiled.graphs:
            self.on_compiled(partition, compiled.graphs)
        return compiled if self._keeps_graphs else compiled._replace(graphs=None)

    def _unchanged(self, tensors: Collection[int] | None = None) -> contextlib.AbstractContextManager[None]:
        """What is stored under the fingerprint must come from the bytes that were hashed."""
        return self.fingerprint.unchanged(tensors) if self.fingerprint else contextlib.nullcontext()

    def _require_every_node(self) -> None:
        verdicts = self.compiler.verdicts
        reports = self.claim.reports(self.subgraph.number)
        if declined := [report for report in reports if not report.backend and not verdicts[report.index].constant]:
            raise UnsupportedError(
                f"fallback is disabled, but {len(declined)} node(s) were declined, first {declined[0]}"
            )

    @contextlib.contextmanager
    def _patterns_held_together(self, wave: set[int]) -> Iterator[None]:
        """While the host groups a wave, each node of a pattern appears to read all that the pattern reads.

        The host puts a node in the first partition that has its inputs. Left alone, it would cut a pattern in two
        wherever a later node also needs a result of the host's.
        """
        lists = {index: abi.int_array(inputs) for index, inputs in self.claim.pattern_inputs if index in wave}
        originals = {}
        try:
            for index, inputs in lists.items():
                node, _ = self.subgraph.raw_node(index)
                originals[index], node.inputs = node.inputs, ctypes.addressof(inputs)
            yield
        finally:
            for index, original in originals.items():
                self.subgraph.raw_node(index)[0].inputs = original  # looked up again, as the nodes may have moved
