"""One partition of a subgraph, which the host treats as a single node."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ..backend import Backend
from ..errors import DelegateError, ExecutionError
from ..graph import Array
from ..runtime import Network
from .claim import Verdict, combine
from .importer import Importer
from .native import NativeState
from .subgraph import Subgraph

_KEPT_SPECIALIZATIONS = 4


@dataclass(frozen=True)
class Specialization:
    """The partition compiled for one set of input shapes. The lists hold indices of the host's tensors."""

    network: Network
    inputs: list[int]
    outputs: list[int]
    trimmed: list[int]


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
    ) -> None:
        """`on_placed` is told the index of each node whose verdict a compilation has changed."""
        self.subgraph = subgraph
        self.native = NativeState()
        self.current: Specialization | None = None
        self._verdicts, self._backends, self._on_placed = verdicts, backends, on_placed
        self._nodes = [subgraph.nodes[index] for index in sorted(nodes) if not verdicts[index].constant]
        self._inputs = [index for index in inputs if index >= 0 and subgraph.constant(index) is None]
        # Our other partitions find constants for themselves.
        self._outputs = [index for index in outputs if index not in subgraph.constants or index in subgraph.outputs]
        self._by_value = self._inputs_needed_by_value()
        self._dynamic = bool(self._by_value) or any(verdicts[index].trimmed for index in nodes)
        self._specializations: OrderedDict[Hashable, Specialization] = OrderedDict()

    def prepare(self) -> None:
        """Called whenever the inputs' shapes may have changed. Nobody else will size our outputs."""
        self.native.disable()
        if self._dynamic:
            for index in self._outputs:
                self.subgraph.make_dynamic(index)
            return
        compiled = self._specialize()
        self._resize_outputs(compiled)
        self.native.enable(compiled.network, compiled.inputs, compiled.outputs)

    def invoke(self) -> None:
        """The way through Python, for when there is no native one or it has failed."""
        self.native.raise_failure()
        compiled = self._specialize()
        if self._dynamic:
            self._resize_outputs(compiled)
        # A variable tensor is both read and written, and a workload's arrays must not overlap.
        inputs = [
            self.subgraph.array(i).copy() if i in compiled.outputs else self.subgraph.array(i) for i in compiled.inputs
        ]
        results = [self._result(compiled, position) for position in range(len(compiled.network.results))]
        compiled.network.execute(inputs, results)
        for index, length in zip(compiled.trimmed, results[len(compiled.outputs) :], strict=True):
            rows = results[compiled.outputs.index(index)][: int(length)]
            self.subgraph.resize(index, rows.shape)
            self.subgraph.array(index)[...] = rows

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

    def _inputs_needed_by_value(self) -> list[int]:
        needed: set[int] = set()
        for node in reversed(self._nodes):
            verdict = self._verdicts[node.index]
            needed |= verdict.static if needed.isdisjoint(node.outputs) else verdict.read
        return [index for index in self._inputs if index in needed]

    def _specialize(self) -> Specialization:
        key = (*map(self.subgraph.shape, self._inputs), *(self.subgraph.array(i).tobytes() for i in self._by_value))
        if key not in self._specializations:
            self._specializations[key] = self._compile()
            if len(self._specializations) > _KEPT_SPECIALIZATIONS:
                self.native.disable()
                self._specializations.popitem(last=False)
        self._specializations.move_to_end(key)
        self.current = self._specializations[key]
        return self.current

    def _compile(self) -> Specialization:
        importer, sources = Importer(self.subgraph), {}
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
        network = Network(importer.graph, self._backends)
        for index, source in sources.items():
            placements = [network.placements[node] for node in source.nodes if node in network.placements]
            verdict = self._verdicts[index]
            if placements and combine(placements) != (verdict.backend, verdict.reasons):
                verdict.backend, verdict.reasons = combine(placements)
                self._on_placed(index)
        return Specialization(network, importer.inputs, outputs, [i for i in outputs if i in importer.lengths])
