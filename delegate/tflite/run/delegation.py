"""Delegates one subgraph of one interpreter: from the cache where it can, and with the compiler where it must."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import logging
import warnings
import weakref
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import TYPE_CHECKING

from ...backend import Backend
from ...caching import cached_property
from ...errors import BackendWarning, GraphError, OptionError, UnsupportedError, describe_error
from ...garbage import rare_collections
from ...runtime.diagnostics import Profile, log
from ...runtime.pipeline import Pipeline
from ...runtime.store import HandedBack, Inputs, Store, Variant, Variants
from ...sizes import is_open
from ..claim.record import ClaimRecord, Partition
from ..host import abi
from ..host.fingerprint import Fingerprint
from ..host.model_pages import release_model_pages
from ..host.offer import OfferedSubgraph
from .callbacks import CalledFromC
from .node import DelegateNode, NativeNode
from .recorder import Recorder

if TYPE_CHECKING:
    from .compiler import Graphs, SubgraphCompiler

_CLAIM = "claim"  # the name of the claim's entry in the store


class Delegation(CalledFromC):
    """Valid only while the interpreter lives. Each of its nodes keeps it alive, and it keeps `owner` alive."""

    def __init__(
        self,
        subgraph: OfferedSubgraph,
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
        hashes = fingerprint and (fingerprint.computation, fingerprint.details)
        model = f"TFLite subgraph {subgraph.number} {hashes} {subgraph.refusal}" if hashes else None
        self._store = Store(model, backends, recorder.archive if recorder else None)
        entry = self._store.get(_CLAIM)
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
        with rare_collections(), self._unchanged():
            from ..host.subgraph import Subgraph
            from .compiler import SubgraphCompiler

            return SubgraphCompiler(Subgraph(self.subgraph, self.fingerprint), self.backends, self._cached_claim)

    @property
    def nodes(self) -> list[DelegateNode]:
        return [node for reference in self._nodes if (node := reference())]

    def graphs(self) -> list[Graphs]:
        """The graphs of each partition's current variant. Empty without `keeps_graphs`."""
        variants = (node.current for node in self.nodes if node.current and node.current.sources)
        return [variant.sources.graphs for variant in variants if variant.sources.graphs]

    def replace_nodes(self) -> None:
        """Have TFLite replace the claimed nodes with delegate nodes."""
        is_new = self._cached_claim is None  # a cached claim has already passed the next check
        if is_new and self.backends[0].options.disable_tflite_runtime_fallback:
            self._require_every_node()
        for wave in self.claim.waves:
            with self._patterns_held_together(set(wave)):
                self.subgraph.replace(wave, self)
        self.subgraph.install_variables(self.claim.state)
        if is_new and self.compiler.verdicts_may_be_cached:
            self._store.put(_CLAIM, self.claim.to_bytes())
        if self._recorder:
            self._recorder.add_claim(self.subgraph, self.fingerprint, self.claim, self.backends[0].options)
            self._write_unless_more_is_coming(self._recorder)

    def make_node(self, address: int) -> DelegateNode:
        """Python's side of the C node at this address."""
        lists = NativeNode.from_address(address).lists
        nodes, inputs, outputs = map(abi.read_ints, (lists.nodes_to_replace, lists.input_tensors, lists.output_tensors))
        partition = self.claim.partitions.get(nodes[0])
        if partition is None or partition.nodes != list(nodes):
            partition = self.claim.partitions[nodes[0]] = self.compiler.partition(list(nodes), inputs, outputs)
        variants = Variants(self._store, partition, functools.partial(self._compile, partition))
        variants.may_open &= not (self._keeps_graphs or self.on_compiled)
        variants.may_restore = not self._keeps_graphs
        variants.on_new = functools.partial(self._on_new_variant, partition)
        own_variables = () if self.claim.shares_state else self.claim.state
        node = DelegateNode(address, self.subgraph, partition, own_variables, variants, self._profile)
        node.on_selected = functools.partial(self._on_selected, partition)
        self._nodes.append(weakref.ref(node))
        return node

    def _compile(self, partition: Partition, inputs: Inputs) -> Variant:
        with rare_collections(), self._unchanged(self.compiler.sources_of(partition)):
            try:
                variant = self.compiler.compile(partition, inputs, is_examined=self.on_compiled is not None)
            except Exception as error:
                return self._handed_back(partition, inputs, error)
        release_model_pages(self.subgraph)
        if self.on_compiled:
            self.on_compiled(partition, variant.sources.graphs)
        if not self._keeps_graphs:
            variant.sources = variant.sources._replace(graphs=None)
        return variant

    def _handed_back(self, partition: Partition, inputs: Inputs, error: Exception) -> Variant:
        """Fall back to TFLite's kernels for inputs that no backend could compile. A backend's fault still warns."""
        is_fault = not isinstance(error, GraphError | UnsupportedError)
        may_not = self.backends[0].options.disable_tflite_runtime_fallback or (is_fault and self.on_compiled)
        # A shape error would recur with exact sizes. Any other failure may come from open sizes, so retry without.
        may_compile_exactly = is_open(*inputs.numbers) and not isinstance(error, GraphError)
        if may_not or isinstance(error, OptionError) or may_compile_exactly:
            raise error
        shapes = ", ".join(str(list(shape)) for shape in inputs.shapes)
        reason = HandedBack(shapes, describe_error(error))
        if is_fault:
            warnings.warn(f"node {partition.nodes[0]} and its partition are {reason}", BackendWarning, stacklevel=1)
        move = None, {backend.name: str(reason) for backend in self.backends}, ""
        notes = [(index, move) for index in partition.nodes]
        return Variant(Pipeline([], 0, 0, [], {}), 0, notes=notes, may_be_stored=not is_fault, handed_back=reason)

    def _on_selected(self, partition: Partition, variant: Variant) -> None:
        for index in partition.nodes if self.claim.moves else ():
            self.claim.moves.pop(index, None)
        self.claim.moves.update(variant.notes)
        if variant.handed_back:
            log.info("the partition at node %d/%d is %s", self.subgraph.number, partition.nodes[0], variant.handed_back)

    def _on_new_variant(self, partition: Partition, inputs: Inputs, variant: Variant) -> None:
        if self._recorder:
            with self._unchanged(()):
                self._recorder.add_variant(self.subgraph, self.fingerprint, self.claim, partition, inputs, variant)
            self._write_unless_more_is_coming(self._recorder, besides=partition)

    def _write_unless_more_is_coming(self, recorder: Recorder, besides: Partition | None = None) -> None:
        """Write the file only once every partition is compiled, to avoid rewriting a large file many times."""
        if recorder.writes_as_it_goes and all(node.current or node.partition is besides for node in self.nodes):
            recorder.write()

    def _unchanged(self, tensors: Collection[int] | None = None) -> contextlib.AbstractContextManager[None]:
        """A guard that the model's bytes still match the fingerprint under which the results will be stored."""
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
        """While TFLite partitions a wave, make each node of a pattern appear to read all the pattern's inputs.

        TFLite puts a node in the first partition that has its inputs. Without this, it would split a pattern wherever a
        later node of it also needs the result of a node that TFLite runs.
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
