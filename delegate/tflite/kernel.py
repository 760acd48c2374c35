"""One partition of a subgraph, which the host treats as a single node."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np

from ..backend import Backend
from ..errors import DelegateError, ExecutionError
from ..graph import Array, Tensor, TensorType
from ..runtime import Network
from ..runtime.diagnostics import Profile
from .claim import Verdict, combine, judge_alone
from .idioms import set_items
from .importer import Importer, Probe
from .native import NativeState
from .subgraph import Subgraph

# A few are always kept. Small ones are kept by the hundred, since a loop may bring a new shape in each iteration.
_FEWEST_KEPT, _MOST_KEPT, _KEPT_BYTES = 4, 256, 32 * 2**20


@dataclass(frozen=True, eq=False)
class Specialization:
    """The partition compiled for one set of input shapes. The lists hold indices of the host's tensors."""

    key: Hashable
    network: Network
    inputs: list[int | Probe]
    outputs: list[int]
    trimmed: list[int]
    nbytes: int
    """Of all the tensors in the graph, as a measure of the memory that it holds."""
    types: dict[int, TensorType]
    """Of each of the host's tensors that the partition touches."""
    origins: dict[Tensor, int]
    """For the first output of each of the network's nodes, the index of the host's node."""

    def suits(self, key: Hashable) -> bool:
        return key == self.key and all(x.present_value() is not None for x in self.inputs if isinstance(x, Probe))


class Kernel:
    def __init__(
        self,
        subgraph: Subgraph,
        verdicts: Mapping[int, Verdict],
        backends: Sequence[Backend],
        nodes: Sequence[int],
        inputs: Sequence[int],
        outputs: Sequence[int],
        on_placed: Callable[[int], None],
        profile: Profile | None,
    ) -> None:
        """`on_placed` is told the index of each node whose verdict a compilation has changed."""
        self.subgraph = subgraph
        self.native = NativeState()
        self.current: Specialization | None = None
        self._verdicts, self._backends, self._on_placed, self._profile = verdicts, backends, on_placed, profile
        self._nodes = {subgraph.nodes[i]: verdicts[i] for i in sorted(nodes) if not verdicts[i].constant}
        self._merge_idioms()
        self._inputs = [index for index in inputs if index >= 0 and subgraph.constant(index) is None]
        # Our other partitions find constants for themselves.
        self._outputs = [index for index in outputs if index not in subgraph.constants or index in subgraph.outputs]
        self._by_value = self._inputs_needed_by_value()
        self._dynamic = bool(self._by_value) or any(
            verdict.trimmed or not verdict.measured.isdisjoint(self._inputs) for verdict in self._nodes.values()
        )
        self._specializations: list[Specialization] = []
        """The one used last comes first."""

    def prepare(self) -> None:
        """Called whenever the inputs' shapes may have changed. Nobody else will size our outputs."""
        if self._dynamic:
            for index in self._outputs:
                self.subgraph.make_dynamic(index)
            return
        compiled = self._specialize()
        self._resize_outputs(compiled)
        if not self.native.enabled:  # a loop prepares its body on every invoke, mostly with the same shapes
            self.native.enable(compiled.network, cast(list[int], compiled.inputs), compiled.outputs)

    def invoke(self) -> None:
        """The way through Python, for when there is no native one or it has failed."""
        self.native.raise_failure()
        compiled = self._specialize()
        if self._dynamic:
            self._resize_outputs(compiled)
        inputs = [self._argument(compiled, source) for source in compiled.inputs]
        results = [self._result(compiled, position) for position in range(len(compiled.network.results))]
        compiled.network.execute(inputs, results)
        for index, length in zip(compiled.trimmed, results[len(compiled.outputs) :], strict=True):
            rows = results[compiled.outputs.index(index)][: int(length)]
            self.subgraph.resize(index, rows.shape)
            self.subgraph.array(index)[...] = rows

    def _argument(self, compiled: Specialization, source: int | Probe) -> Array:
        if isinstance(source, Probe):
            return np.asarray(source.present_value())
        # A variable tensor is both read and written, and a workload's arrays must not overlap.
        return self.subgraph.array(source).copy() if source in compiled.outputs else self.subgraph.array(source)

    def _result(self, compiled: Specialization, position: int) -> Array:
        tensor = compiled.network.results[position]
        if position >= len(compiled.outputs) or compiled.outputs[position] in compiled.trimmed:
            return np.empty(tensor.shape, tensor.dtype)
        array = self.subgraph.array(compiled.outputs[position])
        if array.size != tensor.size:
            raise ExecutionError(f"the interpreter changed an input of {tensor} without preparing the graph again")
        return array.reshape(tensor.shape)

    def _resize_outputs(self, compiled: Specialization) -> None:
        for index, tensor in zip(self._outputs, compiled.network.results, strict=False):
            if index not in compiled.trimmed:
                self.subgraph.resize(index, tensor.shape)

    def _merge_idioms(self) -> None:
        for merged, idle in set_items(self.subgraph, {node.index for node in self._nodes}):
            verdict = judge_alone(self.subgraph, merged, self._backends, self._verdicts[merged.index].barred)
            if verdict.backend:
                kept = (item for item in self._nodes.items() if item[0].index not in idle)
                self._nodes = dict((merged, verdict) if item[0].index == merged.index else item for item in kept)

    def _inputs_needed_by_value(self) -> list[int]:
        needed: set[int] = set()
        inputs = set(self._inputs)
        for node, verdict in reversed(self._nodes.items()):
            own = verdict.static | (verdict.measured - inputs)
            needed |= own if needed.isdisjoint(node.outputs) else verdict.read
        return [index for index in self._inputs if index in needed]

    def _specialize(self) -> Specialization:
        key = (*map(self.subgraph.shape, self._inputs), *(self.subgraph.array(i).tobytes() for i in self._by_value))
        kept = self._specializations
        current = next((known for known in kept if known.suits(key)), None)
        if current is None or current is not self.current:
            self.native.disable()
            self.current = current = current or self._compile(key)
            kept[:] = [current, *(other for other in kept if other is not current)][:_MOST_KEPT]
            while len(kept) > _FEWEST_KEPT and sum(other.nbytes for other in kept) > _KEPT_BYTES:
                kept.pop()
        return current

    def _compile(self, key: Hashable) -> Specialization:
        importer, sources = Importer(self.subgraph, self._backends), {}
        for index in self._by_value:
            importer.fix_value(index, self.subgraph.array(index).copy())
        for node in self._nodes:
            try:
                sources[node.index] = importer.add(node)
            except DelegateError as error:
                raise type(error)(f"node {node.index} ({node.op}): {error}") from None
        outputs = list(dict.fromkeys([*self._outputs, *importer.updated]))
        for index in outputs:
            importer.graph.output(str(index), importer.tensor(index), importer.lengths.get(index))
        origins = {node.output: index for index, source in sources.items() for node in source.nodes}
        barred = {output: self._verdicts[index].barred for output, index in origins.items()}
        network = Network(importer.graph, self._backends, barred)
        network.totals = self._profile
        for index, source in sources.items():
            placements = [network.placements[node] for node in source.nodes if node in network.placements]
            verdict = self._verdicts[index]
            if placements and combine(placements) != (verdict.backend, verdict.reasons):
                verdict.backend, verdict.reasons = combine(placements)
                self._on_placed(index)
        nbytes = sum(tensor.type.nbytes for tensor in importer.tensors.values())
        trimmed = [index for index in outputs if index in importer.lengths]
        types = {index: tensor.type for index, tensor in importer.tensors.items()}
        return Specialization(key, network, importer.inputs, outputs, trimmed, nbytes, types, origins)
