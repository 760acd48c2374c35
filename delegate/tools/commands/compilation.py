"""`delegate compile`: write a cached network, which the C library runs without Python."""

from __future__ import annotations

import contextlib
import os
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ...backend import Options
from ...backend.contract import cpu_target_of
from ...backend.machine_code.cpu import CpuTarget
from ...errors import ExecutionError, InputError
from ...graph import Shape
from ...runtime.opening import open_backends
from ...runtime.store import Archive
from ...tflite import NodeReport
from ...tflite.run.delegate import DEFAULT_BACKENDS
from ...tflite.run.delegation import Delegation
from ...tflite.run.inspectable import InspectableDelegate
from ...tflite.run.node import DelegateNode
from ...tflite.run.recorder import Recorder
from ..files import File
from ..job import ByPort, Job, Progress, as_pairs, assign, prepare
from ..models.model import Model
from ..models.onnx_model import AnySession
from .compiled_file import description_of
from .explanation import Declined, group_declined
from .inference import count_placement
from .shape_ranges import Extents, first_of, greatest_of, least_of, shapes_within

_TRIAL_RUNS = 3
_DEPENDS_ON_DATA = "its shapes depend on the data, so it cannot be compiled ahead"


@dataclass(frozen=True)
class CachedNetwork:
    """The result of `compile`."""

    path: str
    bytes: int
    target: str | None
    """The CPUs that the code is for, separated by semicolons, or None if no backend makes machine code."""
    shapes: list[dict[str, Extents]]
    """Each set of input shapes that the file has code for."""
    placement: dict[str, int]
    declined: list[Declined]
    needs_python: str | None
    """Why the C library cannot run the file by itself, or None if it can."""
    needs_interpreter: str | None
    """Why `multidelegate_open` cannot run the file without an interpreter, or None if it can."""


def compile(
    model: File,
    output: File,
    backends: Sequence[str] | str = DEFAULT_BACKENDS,
    *,
    target: Sequence[str] | str | None = None,
    shapes: ByPort[Extents] = (),
    signature: str | None = None,
    progress: Progress = contextlib.nullcontext,
    **options: object,
) -> CachedNetwork:
    """Compile every signature, for each CPU that `target` lists, as in "neon,neon-dot", or else for this one.

    `shapes` are for the inputs of `signature`. If an input is given several shapes, there is code for each. An extent
    may be a `range`, and the code then covers all its values.
    """
    jobs = _jobs(model, shapes, signature, progress)
    wanted = [extents for job, extents in jobs if job.model.signature == jobs[0][0].model.signature]
    if Path(output).exists() and Path(output).samefile(model):
        raise InputError(f"{output}: that is the model itself; name another file to write")
    settings = {**options, "cached_network_filepath": output, "save_cached_network": True}
    parsed = Options.parse({**settings, "backends": backends})
    for_each_cpu = _options_by_target(parsed, target or parsed.cpu_target)
    left_out: set[str] = set()
    while True:
        archive, found = Archive(os.fspath(output)), set[str]()
        recorders = [Recorder(archive, cpu, writes_as_it_goes=False) for cpu in for_each_cpu]
        for recorder in recorders:
            attempt = replace(for_each_cpu[recorder.target], exclude_nodes=(*parsed.exclude_nodes, *sorted(left_out)))
            for job, extents in reversed(jobs):  # only the job compiled last can run without an interpreter
                recorder.input_shapes = _input_shapes(job, wanted) if extents is wanted[0] else {}
                delegate = _compile(job, extents, attempt, recorder, found)
            if not found <= left_out:
                break
        else:
            break
        left_out |= found
    for recorder in recorders:
        recorder.description = description_of(jobs[0][0].model, wanted)
        recorder.add_to_archive()
    archive.write()
    report = [_with_our_reason(node) if node.number in left_out else node for node in delegate.report()]
    return CachedNetwork(
        os.fspath(output),
        os.path.getsize(output),
        "; ".join(cpu.description for cpu in for_each_cpu if cpu) or None,
        wanted,
        count_placement(report),
        group_declined(report),
        next(filter(None, (recorder.needs_python for recorder in recorders)), None),
        next(filter(None, (recorder.needs_interpreter for recorder in recorders)), None),
    )


def _options_by_target(options: Options, names: Sequence[str] | str) -> dict[CpuTarget | None, Options]:
    """The options for each named target. An unknown name is an error here, before anything is compiled."""
    listed = names if isinstance(names, str) else ",".join(names)
    each = [replace(options, cpu_target=name) for name in map(str.strip, listed.split(",")) if name] or [options]
    return {cpu_target_of(open_backends(own)): own for own in each}


def _jobs(
    model: File, shapes: ByPort[Extents], signature: str | None, progress: Progress
) -> list[tuple[Job, dict[str, Extents]]]:
    """A job for each set of shapes, at its smallest non-empty extents, and then one for each other signature."""
    opened = prepare(model, signature=signature).model
    if not isinstance(opened, Model):
        raise InputError(f"{model}: only a TFLite model can be compiled to a file")
    sets: list[list[tuple[str | None, Extents]]] = [[]]
    for name, shape in as_pairs(shapes):
        if sets[-1] and (len(sets[-1]) == len(opened.inputs) or (name and name in dict(sets[-1]))):
            sets.append([])
        sets[-1].append((name, shape))
    jobs: list[tuple[Job, dict[str, Extents]]] = []
    for pairs in sets:
        if any(isinstance(extent, range) and not extent for _, extents in pairs for extent in extents):
            raise InputError("a range of extents is empty; write its least value first, as in 1..16")
        first = [(name, first_of(extents)) if name else first_of(extents) for name, extents in pairs]
        job = prepare(model, shapes=first, signature=signature, progress=progress)
        given = {port.name: tuple(extents) for port, extents in assign(opened, pairs, "shapes")}
        jobs.append((job, {**job.shapes, **given}))
    others = (prepare(model, signature=x, progress=progress) for x in opened.signatures if x != opened.signature)
    return jobs + [(job, dict(job.shapes)) for job in others]


def _input_shapes(job: Job, wanted: Sequence[dict[str, Extents]]) -> dict[int, tuple[Shape, Shape, Shape]]:
    def ends(name: str) -> tuple[Shape, Shape]:
        least, greatest = (zip(*(end(each[name]) for each in wanted), strict=True) for end in (least_of, greatest_of))
        return tuple(map(min, least)), tuple(map(max, greatest))

    return {port.index: (job.shapes[port.name], *ends(port.name)) for port in job.model.inputs}


def _compile(
    job: Job, extents: dict[str, Extents], options: Options, recorder: Recorder, depending_on_data: set[str]
) -> InspectableDelegate:
    """Compile one job. Claimed nodes whose shapes depend on the data are added to `depending_on_data`."""
    assert isinstance(job.model, Model)
    delegate = InspectableDelegate(**vars(options))
    delegate.record_into(recorder)
    recorder.entry_subgraph = job.model.subgraph
    recorder.ports = [port.index for port in job.model.inputs], [port.index for port in job.model.outputs]
    recorder.names = {port.index: port.name for port in (*job.model.outputs, *job.model.inputs)}
    with job.progress(f"Compiling for {', '.join(options.backends)}"):
        session = job.model.open(job.shapes, delegate, options.number_of_threads or 1)
        nodes = [node for delegation in delegate.delegations for node in delegation.nodes]
        called = {node.subgraph.number for node in nodes} - job.model.entry_subgraphs
        is_unprepared = any(node.subgraph.number == job.model.subgraph and not node.current for node in nodes)
        needs_runs = bool(called or is_unprepared) and not any(node.partition.is_dynamic for node in nodes)
        if needs_runs:
            _try_out(job, session)
        found = {number for delegation in delegate.delegations for number in _depending_on_data(delegation)}
        depending_on_data.update(found)
        for shapes in () if found else shapes_within(extents):
            with contextlib.suppress(ExecutionError):  # the model need not be valid for every shape in a range
                session.resize(shapes)
                if needs_runs:
                    session.run({port.name: np.zeros(shapes[port.name], port.dtype) for port in job.model.inputs})
    return delegate


def _try_out(job: Job, session: AnySession) -> None:
    """Run a few times, because shapes inside or after a loop or a branch are known only during a run."""
    for run in range(_TRIAL_RUNS):
        inputs = job.inputs(run)
        # Larger integers make for longer loops.
        counts = {name: x + x.dtype.type(run) for name, x in inputs.items() if x.dtype in ("int32", "int64")}
        try:
            session.run({**inputs, **{name: np.asarray(x) for name, x in counts.items()}})
        except ExecutionError as error:
            if not run:
                cure = "to compile on your own inputs, run the model with save-cached-network"
                warnings.warn(
                    f"the file may lack code, as a run on random inputs failed ({error}); {cure}", stacklevel=4
                )


def _depending_on_data(delegation: Delegation) -> Iterator[str]:
    """The nodes whose shapes depend on the data, and all the nodes downstream of them."""
    seeds = {index for node in delegation.nodes for index in _unpredictable(node, delegation)}
    if not seeds:
        return
    subgraph, tensors = delegation.compiler.subgraph, set[int]()
    for report in delegation.claim.reports(subgraph.number):
        node = subgraph.nodes[report.index]
        if report.index in seeds or not tensors.isdisjoint(node.inputs):
            tensors.update(node.outputs)
            if report.backend:
                yield report.number


def _unpredictable(node: DelegateNode, delegation: Delegation) -> Sequence[int]:
    partition = node.partition
    if not partition.is_dynamic:
        return partition.nodes if len(node.variants) > 1 else ()
    subgraph, verdicts = delegation.compiler.subgraph, delegation.compiler.verdicts
    folded = {output for index in partition.nodes if verdicts[index].folded for output in subgraph.nodes[index].outputs}

    def is_cause(index: int) -> bool:
        needed = (verdicts[index].static | verdicts[index].measured) - folded
        return verdicts[index].trimmed or any(subgraph.constant(tensor) is None for tensor in needed)

    return list(filter(is_cause, partition.nodes)) or partition.nodes


def _with_our_reason(node: NodeReport) -> NodeReport:
    return replace(node, reasons=dict.fromkeys(node.reasons, _DEPENDS_ON_DATA))
