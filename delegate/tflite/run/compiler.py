"""The work done for a subgraph on a cache miss: judging its nodes, and compiling its partitions."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ...backend import Backend
from ...errors import DelegateError, UnsupportedError
from ...graph import Tensor
from ...runtime.compilation import Compilation
from ...runtime.placement.support import CHECK_RAISED
from ...runtime.store import Inputs, Ports, Variant, to_json
from ...sizes import example, is_open
from ..claim.claim import judge, judge_alone, node_name, waves
from ..claim.patterns import pattern_inputs
from ..claim.profitability import runs_loops
from ..claim.record import ClaimRecord, Move, Partition
from ..claim.verdict import Verdict, combine
from ..host.context import ABSENT
from ..host.resources import find_resources
from ..host.subgraph import HostNode, Subgraph
from ..importer.bounded import last_bounded
from ..importer.idioms import set_items
from ..importer.importer import Importer
from ..importer.source import Probe, Source


class Graphs(NamedTuple):
    compilation: Compilation
    tensors: dict[int, Tensor]
    """The graph tensor for each TFLite tensor that the partition uses."""
    origins: dict[Tensor, int]
    """For the first output of each of the graph's nodes, the index of the host's node."""


class Sources(NamedTuple):
    """What a freshly compiled variant keeps of its source. A restored one has none."""

    probes: dict[int, Probe]
    """Keyed by the graph input that each computes."""
    graphs: Graphs | None
    """Kept only for the tools."""


class SubgraphCompiler:
    def __init__(self, subgraph: Subgraph, backends: Sequence[Backend], claim: ClaimRecord | None) -> None:
        """If the cache had no `claim`, judge the nodes to make one."""
        self.subgraph, self._backends = subgraph, backends
        self._positions = {index: position for position, index in enumerate(subgraph.plan)}
        self._members: dict[int, dict[HostNode, Verdict]] = {}
        self._trials: dict[int, Source] = {}
        """Each node's translation from judging. The first compilation reuses them, unless shapes have changed."""
        if claim is None:
            self.verdicts = judge(subgraph, backends, self._trials)
            self.claim = self._new_claim()
        else:
            self.verdicts = {row["index"]: Verdict.from_row(row) for row in claim.nodes()}
            self.claim = claim
            subgraph.declared_shapes.update(claim.declared_shapes)
            if any(node.op == "CALL_ONCE" and self.verdicts[index].backend for index, node in subgraph.nodes.items()):
                subgraph.resources = find_resources(subgraph)
            self._fold_constants()

    @property
    def verdicts_may_be_cached(self) -> bool:
        """False if a support check raised, so that every start repeats the warning."""
        return not any(
            x.startswith(CHECK_RAISED) for verdict in self.verdicts.values() for x in verdict.reasons.values()
        )

    def partition(self, nodes: Sequence[int], inputs: Sequence[int], outputs: Sequence[int]) -> Partition:
        """Build a Partition from the lists of nodes and tensors that TFLite gives."""
        subgraph, members = self.subgraph, self._members_of(nodes)
        inputs = [i for i in inputs if i >= 0 and i not in subgraph.constants and not subgraph.is_read_only(i)]
        # Constants need not be outputs, since our other partitions compute their own.
        outputs = [index for index in outputs if index not in subgraph.constants or index in subgraph.outputs]
        by_value = _inputs_needed_by_value(members, inputs)
        is_sized_by_run = any(x.trimmed or not x.measured.isdisjoint(inputs) for x in members.values())
        return Partition(nodes, inputs, outputs, by_value, is_sized_by_run, self._with_their_constants(nodes))

    def sources_of(self, partition: Partition) -> set[int]:
        """The tensors that the partition's nodes use, and those from which their constants were computed."""
        nodes = (self.subgraph.nodes[index] for index in partition.for_host)
        return {index for node in nodes for index in (*node.inputs, *node.outputs)}

    def _with_their_constants(self, nodes: Sequence[int]) -> list[int]:
        """These nodes, and the claimed nodes of other partitions that compute their constants, in execution order."""
        pending, found = list(nodes), set(nodes)
        while pending:
            producers = filter(None, map(self.subgraph.producers.get, self.subgraph.nodes[pending.pop()].inputs))
            verdicts = {producer.index: self.verdicts[producer.index] for producer in producers}
            new = {index for index, verdict in verdicts.items() if verdict.constant and verdict.backend} - found
            found |= new
            pending += new
        return sorted(found, key=self._positions.__getitem__)

    def compile(self, partition: Partition, inputs: Inputs, is_examined: bool) -> Variant:
        """Compile a partition for these input shapes and values. If any are open, only the first backend is used.

        With `is_examined`, padding rows are computed too, since the checker compares whole tensors.
        """
        backends = self._backends[:1] if is_open(*inputs.numbers) else self._backends
        importer, sources = Importer(self.subgraph, backends), {}
        importer.enlargements = inputs.enlargements
        importer.input_shapes = dict(zip(partition.inputs, inputs.shapes, strict=True))
        for index, values in zip(partition.by_value, inputs.values, strict=True):
            importer.fix_value(index, values if isinstance(values, tuple) else None)
        for node in self._members_of(partition.nodes):
            try:
                sources[node.index] = importer.add(node, self._trials.pop(node.index, None))
            except DelegateError as error:
                raise type(error)(f"node {node.index} ({node.op}): {error}") from None
        if importer.lengths and not partition.is_sized_by_run:
            raise UnsupportedError("at these shapes a loop's values grow")
        outputs = list(dict.fromkeys([*partition.outputs, *importer.updated]))
        for index in outputs:
            importer.graph.output(str(index), importer.tensor(index), importer.lengths.get(index))
        for handle, value in importer.variables.items():
            if value not in importer.graph.inputs.values():
                outputs.append(handle)
                importer.graph.output(str(handle), value)
        if not is_examined:
            ends = last_bounded([source.host for source in sources.values()], importer.lengths, outputs)
            importer.graph._bounds = {importer.tensor(index): importer.lengths[index] for index in ends}
        origins = {node.output: index for index, source in sources.items() for node in source.nodes}
        barred = {output: self.verdicts[index].barred for output, index in origins.items()}
        compilation = Compilation(importer.graph, backends, barred)
        if (moves := self._moves(sources, compilation)) and is_open(*inputs.numbers):
            raise UnsupportedError("it needs another backend")
        probes = {slot: source for slot, source in enumerate(importer.inputs) if isinstance(source, Probe)}
        return Variant(
            compilation.pipeline,
            nbytes=sum(example(tensor.type.nbytes) for tensor in importer.tensors.values()),
            ports=_ports(partition, importer, outputs),
            notes=list(moves.items()),
            may_be_stored=not compilation.lost_a_backend and not (is_examined and importer.lengths),
            still_suits=(lambda: all(x.present_value() is not None for x in probes.values())) if probes else None,
            sources=Sources(probes, Graphs(compilation, importer.tensors, origins)),
        )

    def _new_claim(self) -> ClaimRecord:
        subgraph = self.subgraph
        rows = [
            {"index": index, "op": node.op, "name": node_name(subgraph, node), **self.verdicts[index].to_row()}
            for index, node in subgraph.nodes.items()
        ]
        for index, verdict in self.verdicts.items():
            verdict.placements = {}  # drop them, as they keep the graph alive
            if not verdict.backend or verdict.constant:
                self._trials.pop(index, None)
        calls = {
            (body.number, bool(self.verdicts[index].backend))
            for index, node in subgraph.nodes.items()
            for body in subgraph.called_by(node)
        }
        # TFLite only inspects StableHLO bodies and never runs them, so they need no delegation.
        calls |= {(number, True) for number in map(subgraph.body_number, subgraph.nodes) if number is not None}
        groups, patterns = waves(subgraph, self.verdicts), pattern_inputs(subgraph, self.verdicts)
        loops = [node for index, node in subgraph.nodes.items() if node.op == "WHILE" and self.verdicts[index].unsteady]
        loops = loops if loops and runs_loops(self._backends[0]) else []
        unsteady = sorted({callee.number for node in loops for callee in subgraph.called_by(node)})
        resources, is_whole = subgraph.resources, all(verdict.backend for verdict in self.verdicts.values())
        state = resources.state, resources.are_shared or not is_whole
        return ClaimRecord(groups, patterns, sorted(calls), unsteady, *state, subgraph.declared_shapes, to_json(rows))

    def _fold_constants(self) -> None:
        """Compute the folded constants again, since a cached claim does not hold them."""
        importer = Importer(self.subgraph, self._backends, provisional=True)
        for index, node in self.subgraph.nodes.items():
            if self.verdicts[index].constant:
                importer.add(node)
                self.subgraph.constants.update({output: importer.tensors[output] for output in node.outputs})

    def _members_of(self, nodes: Sequence[int]) -> dict[HostNode, Verdict]:
        """The nodes of a partition that run at run time. Each multi-node idiom is merged into one node."""
        if nodes[0] not in self._members:
            # Where the host has inlined composites itself, the nodes do not run in the order of their indices.
            in_order = sorted(nodes, key=self._positions.__getitem__)
            members = {i: (self.subgraph.nodes[i], self.verdicts[i]) for i in in_order if not self.verdicts[i].constant}
            for merged, idle in set_items(self.subgraph, set(members)):
                verdict = judge_alone(self.subgraph, merged, self._backends, self.verdicts[merged.index].barred)
                if verdict.backend:
                    members = {index: member for index, member in members.items() if index not in idle}
                    members[merged.index] = merged, verdict
            self._members[nodes[0]] = dict(members.values())
        return self._members[nodes[0]]

    def _moves(self, sources: Mapping[int, Source], compilation: Compilation) -> dict[int, Move]:
        moves = {}
        for index, source in sources.items():
            placements = {node: compilation.placements[node] for node in source.nodes if node in compilation.placements}
            verdict = self.verdicts[index]
            if placements and combine(placements) != (verdict.backend, verdict.reasons, verdict.accuracy):
                moves[index] = combine(placements)
        return moves


def _ports(partition: Partition, importer: Importer, outputs: Sequence[int]) -> Ports:
    """The graph's results are its outputs, followed by the valid lengths of the bounded ones."""
    inputs = [source if isinstance(source, int) else ABSENT for source in importer.inputs]
    trimmed = [index for index in outputs if index in importer.lengths]
    slots = {index: slot for slot, index in enumerate(trimmed, len(inputs) + len(outputs))}
    lengths = [*(ABSENT for _ in inputs), *(slots.get(index, ABSENT) for index in outputs), *(ABSENT for _ in trimmed)]
    return Ports([*inputs, *outputs, *(ABSENT for _ in trimmed)], lengths, len(partition.outputs))


def _inputs_needed_by_value(members: Mapping[HostNode, Verdict], inputs: Sequence[int]) -> list[int]:
    needed: set[int] = set()
    given = set(inputs)
    for node, verdict in reversed(list(members.items())):
        own = verdict.static | (verdict.measured - given)
        needed |= own if needed.isdisjoint(node.outputs) else verdict.read
    return [index for index in inputs if index in needed]
