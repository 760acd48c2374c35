"""`delegate explain`: says which backend runs each node, and why."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import graphviz

from ...errors import InputError
from ...graph import Tensor
from ...runtime import drawing
from ...runtime.drawing import Box, to_dot
from ...runtime.pipeline import Stage
from ...text import describe_reasons, generalized
from ...tflite import NodeReport
from ...tflite.run.delegate import DEFAULT_BACKENDS
from ...tflite.run.drawing import boxes_of
from ...tflite.run.inspectable import InspectableDelegate
from ..files import File, blaming
from ..job import Job, as_job
from ..models.onnx_model import inspector_for
from .inference import count_placement

_PICTURES = (".svg", ".png", ".pdf")


@dataclass(frozen=True)
class Transfer:
    """A tensor that enters or leaves a partition."""

    name: str
    type: str
    bytes: int


@dataclass(frozen=True)
class Partition:
    """Nodes that one backend runs as a unit, and the tensors that enter and leave it in each run."""

    backend: str
    subgraph: int
    nodes: list[int]
    bytes_in: int
    bytes_out: int
    inputs: list[Transfer]
    outputs: list[Transfer]


@dataclass(frozen=True)
class Declined:
    """Nodes of one op that were declined for the same kind of reason. `reasons` has the first node's wording."""

    op: str
    backend: str | None
    """Where they run instead; None for the interpreter."""
    reasons: dict[str, str]
    nodes: list[str]


@dataclass(frozen=True)
class Explanation:
    """The result of `explain`."""

    placement: dict[str, int]
    partitions: list[Partition]
    """The partitions that one run of the model compiles."""
    declined: list[Declined]
    nodes: list[NodeReport]
    boxes: list[Box] = field(repr=False)

    def draw(self, path: File) -> list[Path]:
        """Write a .dot file and, where Graphviz is installed, a picture: .svg unless `path` ends in .png or .pdf.

        Returns the files that were written.
        """
        path = Path(path)
        if not path.name:
            raise InputError(f"{path}: it is a folder, and the drawing needs a file name")
        dot = path.with_suffix(".dot") if path.suffix.lower() in ("", *_PICTURES) else path
        picture = path if path.suffix.lower() in _PICTURES else path.with_suffix(".svg")
        source = to_dot(self.boxes).encode()
        with blaming(dot, "it cannot be written"):
            dot.write_bytes(source)
        try:
            with blaming(picture, "Graphviz failed to draw it", graphviz.CalledProcessError):
                picture.write_bytes(graphviz.pipe("dot", picture.suffix[1:].lower(), source, quiet=True))
        except graphviz.ExecutableNotFound:
            return [dot]
        return [dot, picture]


def explain(model: Job | File, backends: Sequence[str] | str = DEFAULT_BACKENDS, **options: object) -> Explanation:
    """Say where each node runs, and why. It compiles and runs the model, so the answer holds for these shapes."""
    job = as_job(model)
    delegate = inspector_for(job.model, backends, **options)
    if isinstance(delegate, InspectableDelegate):
        delegate.keep_graphs()
    _session, _ = job.start(delegate)  # the graphs are freed with the session, so keep it
    in_order = sorted(delegate.graphs(), key=lambda item: (item[0], min(item[1].origins.values(), default=0)))
    partitions = [each for number, x in in_order for each in _partitions(x.compilation.stages, x.origins, number)]
    if isinstance(delegate, InspectableDelegate):
        boxes = [box for delegation in delegate.delegations for box in boxes_of(delegation)]
    else:
        boxes = [box for _, graphs in in_order for box in drawing.boxes_of(graphs.compilation)]
    report = delegate.report()
    return Explanation(count_placement(report), partitions, group_declined(report), report, boxes)


def _partitions(stages: Iterable[Stage], origins: Mapping[Tensor, int], subgraph: int) -> Iterator[Partition]:
    for stage in stages:
        nodes = sorted({origins[node.output] for node in stage.nodes})
        inputs, outputs = _transfers(stage.inputs), _transfers(stage.outputs)
        bytes_in, bytes_out = (sum(transfer.bytes for transfer in side) for side in (inputs, outputs))
        yield Partition(stage.backend, subgraph, nodes, bytes_in, bytes_out, inputs, outputs)


def _transfers(tensors: Iterable[Tensor]) -> list[Transfer]:
    return [Transfer(tensor.name, f"{tensor.dtype}{list(tensor.shape)}", tensor.type.nbytes) for tensor in tensors]


def group_declined(report: Iterable[NodeReport]) -> list[Declined]:
    """Group the declined nodes by op and reason, largest group first."""
    groups: dict[object, list[NodeReport]] = defaultdict(list)
    for node in report:
        if node.reasons:
            groups[node.op, node.backend, generalized(describe_reasons(node.reasons))].append(node)
    return [
        Declined(nodes[0].op, nodes[0].backend, nodes[0].reasons, [node.number for node in nodes])
        for nodes in sorted(groups.values(), key=len, reverse=True)
    ]
