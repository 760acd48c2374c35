"""What became of one subgraph that the host offered to the delegate."""

from __future__ import annotations

import weakref
from collections.abc import Sequence

from ..backend import Backend
from ..errors import DelegateError, UnsupportedError
from ..graph import TensorType
from ..runtime.diagnostics import Profile, log
from ..runtime.drawing import Box, Wire
from ..runtime.placement import describe_reasons
from .claim import judge, node_report
from .kernel import Kernel
from .report import NodeReport
from .subgraph import ABSENT, Subgraph


class Offer:
    """The verdicts and the kernels of a subgraph. Like the subgraph, it may be used only while the interpreter lives.

    It keeps `reports` up to date. Each kernel keeps it alive, and so keeps alive `owner` too.
    """

    def __init__(
        self,
        subgraph: Subgraph,
        backends: Sequence[Backend],
        reports: dict[tuple[int, int], NodeReport],
        profile: Profile | None,
        owner: object,
    ) -> None:
        self.subgraph = subgraph
        self.verdicts = judge(subgraph, backends)
        self._backends, self._reports, self._profile, self._owner = backends, reports, profile, owner
        self._kernels: list[weakref.ref[Kernel]] = []
        for index in self.verdicts:
            self._record(index)
        claimed = sum(bool(verdict.backend) for verdict in self.verdicts.values())
        log.info("subgraph %d: took %d of %d nodes", subgraph.number, claimed, len(self.verdicts))

    def require_every_node(self) -> None:
        declined = [index for index, verdict in self.verdicts.items() if not verdict.backend and not verdict.constant]
        if declined:
            first = self._reports[self.subgraph.number, declined[0]]
            raise UnsupportedError(f"fallback is disabled, but {len(declined)} node(s) were declined, first {first}")

    def make_kernel(self, nodes: Sequence[int], inputs: Sequence[int], outputs: Sequence[int]) -> Kernel:
        kernel = Kernel(
            self.subgraph, self.verdicts, self._backends, nodes, inputs, outputs, self._record, self._profile
        )
        self._kernels.append(weakref.ref(kernel))
        return kernel

    @property
    def kernels(self) -> list[Kernel]:
        return [kernel for reference in self._kernels if (kernel := reference())]

    def boxes(self) -> list[Box]:
        """The nodes that a run computes, for a drawing."""
        subgraph = self.subgraph
        # The host does not resize the tensors inside a partition.
        types = {i: type_ for kernel in self.kernels if kernel.current for i, type_ in kernel.current.types.items()}
        running = {i: v for i, v in self.verdicts.items() if not v.constant and not v.folded}
        folded = {output for i, node in subgraph.nodes.items() if i not in running for output in node.outputs}

        def wires(indices: Sequence[int]) -> tuple[Wire, ...]:
            return tuple(
                Wire((subgraph.number, index), subgraph.name(index), types.get(index) or self._declared_type(index))
                for index in indices
                if index != ABSENT and index not in folded and not subgraph.is_read_only(index)
            )

        boxes = []
        for index in running:
            node, report = subgraph.nodes[index], self._reports[subgraph.number, index]
            title, why = f"{report.number} {node.op}", describe_reasons(report.reasons)
            boxes.append(Box(title, report.name, report.backend, why, wires(node.inputs), wires(node.outputs)))
        return boxes

    def _declared_type(self, index: int) -> TensorType | None:
        try:
            return self.subgraph.type(index)
        except DelegateError:  # a string or a resource
            return None

    def _record(self, index: int) -> None:
        report = node_report(self.subgraph, self.subgraph.nodes[index], self.verdicts[index])
        self._reports[self.subgraph.number, index] = report
        log.debug("%s", report)
