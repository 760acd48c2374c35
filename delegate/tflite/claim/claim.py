"""Decides which nodes of a subgraph the delegate takes."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ...backend import Backend, Options
from ...backend.contract import traits_of
from ...errors import DelegateError, GraphError, UnsupportedError
from ...graph import Node, Shape
from ...graph.ops.control import inner_nodes
from ...runtime.placement.exclusion import Candidate, barred_backends
from ...runtime.placement.placement import Placement, place_node
from ..host import abi
from ..host.context import ABSENT
from ..host.op_codes import installed_names
from ..host.resources import VARIABLE_OPS, find_resources, uses_variables
from ..host.subgraph import HostNode, OpenExtents, Resources, Subgraph
from ..importer import ops as importers  # noqa: F401  (fills the table of translations)
from ..importer.importer import Importer
from ..importer.inlining import UnsteadyShapesError
from ..importer.registry import ROWS
from ..importer.source import Source
from .patterns import claim_patterns
from .profitability import STRANDED, refused_nodes, stranded_nodes
from .verdict import Verdict

# If an earlier delegate needs static shapes, TFLite prepares the graph first and then allows no dynamic tensor. Shapes
# that depend on results computed during that step stay static only if TFLite keeps computing them.
_ALREADY_KNOWN = "the interpreter computes it while it prepares the model"
_ROOMY_EXTENTS = (64, 240)  # larger than most windows, and divisible by most blocks
_LIKELY_RANKS, _SMALL_BLOCKS = (4, 3, 2, 1, 5), 24
_OTHER_EXTENTS, _KEEPING_SHAPES = (3, 3), ("WHILE", "IF", "ASSIGN_VARIABLE")


def known_ops() -> list[str]:
    return [*installed_names().values(), *(op for op, _ in ROWS)]


def judge(subgraph: Subgraph, backends: Sequence[Backend], trials: dict[int, Source]) -> dict[int, Verdict]:
    """A verdict for each node, by its index. The trial translations are stored in `trials` for reuse."""
    if flaw := subgraph.flaw:
        return {index: Verdict(reasons={backend.name: flaw for backend in backends}) for index in subgraph.nodes}
    if any(node.op in VARIABLE_OPS for node in subgraph.nodes.values()):
        subgraph.resources = find_resources(subgraph)
    verdicts = _judge_nodes(subgraph, backends, trials)
    if not subgraph.resources.left_to_the_host and (obstacle := _why_the_host_needs_variables(subgraph, verdicts)):
        subgraph.resources = Resources(f"its variables stay with the interpreter, since {obstacle}")
        subgraph.constants.clear()  # they include the variables' handles
        trials.clear()
        verdicts = _judge_nodes(subgraph, backends, trials)
    return verdicts


def _why_the_host_needs_variables(subgraph: Subgraph, verdicts: Mapping[int, Verdict]) -> str:
    left = [index for index, verdict in verdicts.items() if not verdict.backend]
    # Each partition makes its own handles, so one that comes out of a loop or a branch cannot reach another partition.
    read = {x for node in subgraph.nodes.values() for x in node.inputs if x in subgraph.producers and x != ABSENT}
    needs_one_partition = any(subgraph.is_handle(x) and subgraph.producers[x].op != "VAR_HANDLE" for x in read)
    # Report constant nodes last: a handle stays with TFLite only because of a later node, whose reason says more.
    for index in sorted(left, key=lambda index: verdicts[index].constant):
        node = subgraph.nodes[index]
        if uses_variables(subgraph, node) or (needs_one_partition and not verdicts[index].constant):
            return f"node {index} ({node.op}) does: {next(iter(verdicts[index].reasons.values()))}"
    return "some shapes depend on the data" if len(waves(subgraph, verdicts)) > 1 else ""


def _judge_nodes(subgraph: Subgraph, backends: Sequence[Backend], trials: dict[int, Source]) -> dict[int, Verdict]:
    importer = Importer(subgraph, backends, provisional=True)
    barred = _barred_with_callees(subgraph, backends)
    verdicts = {}
    for index, node in subgraph.nodes.items():
        verdicts[index] = _trial(importer, node, backends, barred[index], trials)
        # Retry the node alone, since the provisional shapes or a guessed value may have made it invalid. Or a backend
        # may lack the ops that track a padded input's length, which the node does not need in a later partition.
        may_do_alone = verdicts[index].invalid or (verdicts[index].carried and not verdicts[index].backend)
        if may_do_alone and not (alone := judge_alone(subgraph, node, backends, barred[index])).invalid:
            verdicts[index] = alone
    _try_other_extents(subgraph, verdicts, backends)
    if any(traits_of(backend).may_match for backend in backends):
        claim_patterns(importer, verdicts, _wave_numbers(subgraph, verdicts), backends)
    _drop_refused_partitions(importer, verdicts, backends)
    options = backends[0].options
    # A caller that excludes nodes by hand, as `delegate verify` does, expects all the others to be taken.
    if subgraph.resources.left_to_the_host and not (options.disable_tflite_runtime_fallback or options.exclude_nodes):
        for index in list(stranded_nodes(subgraph, verdicts, importer.tensors)):
            verdicts[index] = Verdict(reasons={backend.name: STRANDED for backend in backends})
    _leave_constants_that_the_host_reads(subgraph, verdicts, backends)
    return verdicts


def _drop_refused_partitions(importer: Importer, verdicts: Mapping[int, Verdict], backends: Sequence[Backend]) -> None:
    """Move the nodes of each partition that is not worth its transfers to the next backend, until none refuses."""
    while True:
        claimed = {index: verdict.placements for index, verdict in verdicts.items() if verdict.backend}
        refused = list(refused_nodes(importer.subgraph, claimed, importer.tensors, backends))
        for index, name, reason in refused:
            verdict = verdicts[index]
            verdict.barred, verdict.pattern = {**verdict.barred, name: reason}, ()
            verdict.place({node: _place(node, backends, verdict.barred) for node in verdict.placements})
        if not refused:
            return


def waves(subgraph: Subgraph, verdicts: Mapping[int, Verdict]) -> list[list[int]]:
    """The claimed nodes, in groups that must not share a partition.

    A partition's shapes are fixed before it runs. So a node whose shape depends on a value that the run computes
    belongs to a later wave than the node that computes it, unless it accepts that tensor padded; see `bounded`. A loop
    whose values grow may have to run twice, so it shares its partition only with nodes that accept them padded. An IF
    that is compiled separately for each condition gets its own partition, since several in one partition would need a
    variant for each combination.
    """
    groups: dict[tuple[int, int], list[int]] = defaultdict(list)
    loops: dict[int, int] = {}  # for each bounded tensor: the loop that decides its length, or -1
    for index, wave in _wave_numbers(subgraph, verdicts).items():
        verdict, node = verdicts[index], subgraph.nodes[index]
        grows = verdict.trimmed and node.op == "WHILE"
        is_apart = grows or _is_chosen_by_data(subgraph, verdicts, node)
        loop = index if is_apart else max((loops.get(tensor, -1) for tensor in verdict.carried), default=-1)
        loops.update(dict.fromkeys(node.outputs, loop))
        if verdict.backend:
            groups[wave, loop].append(index)
    return [groups[wave] for wave in sorted(groups)]


def _wave_numbers(subgraph: Subgraph, verdicts: Mapping[int, Verdict]) -> dict[int, int]:
    shape_known: dict[int, int] = defaultdict(int)  # by tensor: the first wave that can know its shape
    value_known: dict[int, int] = defaultdict(int)
    bounded: set[int] = set()
    numbers = {}
    for index, node in subgraph.nodes.items():
        verdict = verdicts[index]
        shapes = (shape_known[i] + (i in bounded and i not in verdict.carried) for i in node.inputs)
        numbers[index] = wave = max([0, *shapes, *(value_known[i] for i in verdict.static | verdict.measured)])
        bounded.update(node.outputs if verdict.trimmed else ())
        for output in node.outputs:
            shape_known[output] = wave + _is_chosen_by_data(subgraph, verdicts, node)
            value_known[output] = wave + (not verdict.folded)
    return numbers


def _is_chosen_by_data(subgraph: Subgraph, verdicts: Mapping[int, Verdict], node: HostNode) -> bool:
    """Whether the node is an IF whose condition must be read before each run, and does not follow from shapes."""
    if node.op != "IF" or verdicts[node.index].static.isdisjoint(node.inputs[:1]):
        return False
    chooser = subgraph.producers.get(node.inputs[0])
    return not (verdicts[chooser.index].folded if chooser else subgraph.is_read_only(node.inputs[0]))


def judge_alone(subgraph: Subgraph, node: HostNode, backends: Sequence[Backend], barred: Mapping[str, str]) -> Verdict:
    """Judge a node without its neighbours, trying shapes that the model allows until one is valid."""
    at_open_extents = ((extents, dict[int, Shape]()) for extents in _trial_extents(subgraph, node))
    at_other_ranks = ((None, shapes) for shapes in _trial_shapes(subgraph, node))
    for open_extents, shapes in itertools.chain(at_open_extents, at_other_ranks):
        importer = Importer(subgraph, backends, provisional=True, open_extents=open_extents)
        importer.input_shapes = shapes
        verdict = _trial(importer, node, backends, barred, {})
        if not verdict.invalid:
            break
    return verdict


def node_name(subgraph: Subgraph, node: HostNode) -> str:
    return subgraph.name(node.outputs[0]) if node.outputs and node.outputs[0] != ABSENT else ""


def _barred(subgraph: Subgraph, options: Options) -> dict[int, dict[str, str]]:
    candidates = {index: Candidate(node.op, node_name(subgraph, node)) for index, node in subgraph.nodes.items()}
    return barred_backends(options, candidates, subgraph.number)


def _barred_with_callees(subgraph: Subgraph, backends: Sequence[Backend]) -> dict[int, dict[str, str]]:
    """The backends barred from each node, including those barred from any node in a subgraph that it calls."""
    options = backends[0].options
    barred = _barred(subgraph, options)
    for index, node in subgraph.nodes.items():
        if any(x != ABSENT and subgraph.raw(x).allocation_type == abi.KNOWN_WHEN_PREPARED for x in node.outputs):
            barred[index] = {backend.name: _ALREADY_KNOWN for backend in backends}
    for index, node in subgraph.nodes.items() if options.exclude_ops or options.exclude_nodes else ():
        for body in subgraph.called_by(node):
            for inner, reasons in _barred(body, options).items():
                for name, reason in reasons.items():
                    barred[index].setdefault(name, f"node {body.number}/{inner} ({body.nodes[inner].op}): {reason}")
    return barred


def _trial_extents(subgraph: Subgraph, node: HostNode) -> list[OpenExtents | None]:
    """Extents to try for open axes. The stored 1 may be too small for a window, or may not match another tensor."""
    tensors = [index for index in (*node.inputs, *node.outputs) if index != ABSENT]
    extents = dict.fromkeys(extent for index in tensors for extent in subgraph.shape(index, (-1, -1)))
    if -1 not in extents:
        return [None]
    likely = [*(extent for extent in extents if extent > 1), *_ROOMY_EXTENTS]
    return [None, *((other, last) for last in likely for other in (1, last, *_ROOMY_EXTENTS))]


def _trial_shapes(subgraph: Subgraph, node: HostNode) -> Iterator[dict[int, Shape]]:
    """Shapes to try for inputs with no stored shape: each rank, with the extents of the node's other tensors.

    The converter stores no shape if it cannot infer the rank, as after a custom op. The tensor then looks like a
    scalar.
    """
    unknown = [index for index in node.inputs if index in subgraph.producers and not subgraph.shape(index)]
    unknown = [index for index in unknown if index != ABSENT and index not in subgraph.constants]
    others = (subgraph.shape(index) for index in (*node.inputs, *node.outputs) if index != ABSENT)
    likely = dict.fromkeys([*(extent for shape in others for extent in reversed(shape)), 2, _SMALL_BLOCKS])
    choices = dict.fromkeys([tuple(unknown), *((index,) for index in unknown)]) if unknown else {}
    for chosen, rank, last, other in itertools.product(choices, _LIKELY_RANKS, likely, (1, _SMALL_BLOCKS)):
        for shape in {(1, *[other] * (rank - 2), last)[-rank:]: None, (last,) * rank: None}:
            yield dict.fromkeys(chosen, shape)


def _trial(
    importer: Importer,
    node: HostNode,
    backends: Sequence[Backend],
    barred: Mapping[str, str],
    trials: dict[int, Source],
) -> Verdict:
    subgraph = importer.subgraph
    allowed = [backend for backend in backends if backend.name not in barred]
    if not allowed:
        return Verdict(reasons={backend.name: barred[backend.name] for backend in backends})
    try:
        source = trials[node.index] = importer.add(node)
    except DelegateError as error:
        return _refusal(error, backends)
    folded = all(importer.tensors[output].data is not None for output in node.outputs) and not source.nodes
    trimmed = any(output in importer.lengths for output in node.outputs)
    is_pure = not trimmed and not source.has_guessed
    constant = (
        folded
        and is_pure
        and all(i == ABSENT or i in subgraph.constants or subgraph.is_read_only(i) for i in node.inputs)
    )
    if constant:
        subgraph.constants.update({output: importer.tensors[output] for output in node.outputs})
    verdict = Verdict(
        allowed[0].name, {}, folded, constant, False, trimmed, source.read, source.static, source.measured, barred
    )
    verdict.carried = source.carried
    if source.nodes:
        verdict.place({own: _place(own, backends, barred) for own in source.nodes})
    return verdict


def _refusal(error: DelegateError, backends: Sequence[Backend]) -> Verdict:
    reasons = {backend.name: str(error) for backend in backends}
    return Verdict(
        reasons=reasons, invalid=isinstance(error, GraphError), unsteady=isinstance(error, UnsteadyShapesError)
    )


def _try_other_extents(subgraph: Subgraph, verdicts: dict[int, Verdict], backends: Sequence[Backend]) -> None:
    """Recheck loops, branches and variables at other extents, since the stored extent of 1 can hide a shape change."""
    at_risk = {i for i, node in subgraph.nodes.items() if verdicts[i].backend and node.op in _KEEPING_SHAPES}
    tensors = (tensor for node in subgraph.nodes.values() for tensor in node.inputs if tensor != ABSENT)
    if not at_risk or all(subgraph.shape(x) == subgraph.shape(x, _OTHER_EXTENTS) for x in tensors):
        return
    branches = {index for index in at_risk if subgraph.nodes[index].op == "IF"}
    _try_extents(subgraph, verdicts, backends, _OTHER_EXTENTS, at_risk)
    # A branch may be valid only for long inputs, or only for non-empty ones. Skip this if we keep variables, since
    # splitting the graph there would force them back to TFLite.
    for extents in (_ROOMY_EXTENTS, (0, 0)) if branches and not subgraph.resources.handles else ():
        _try_extents(subgraph, verdicts, backends, extents, branches, may_decline=all(extents))


def _try_extents(
    subgraph: Subgraph,
    verdicts: dict[int, Verdict],
    backends: Sequence[Backend],
    extents: OpenExtents,
    at_risk: set[int],
    may_decline: bool = True,
) -> None:
    """Add what these extents show to the verdicts of the nodes that are `at_risk`."""
    importer = Importer(subgraph, backends, provisional=True, open_extents=extents)
    for index, node in subgraph.nodes.items():
        verdict = verdicts[index]
        try:
            source = importer.add(node)
            if bool(source.lengths) != verdict.trimmed:
                raise UnsteadyShapesError("whether its values grow depends on their shapes")
        except UnsupportedError as error:
            if index in at_risk and may_decline:
                verdicts[index] = _refusal(error, backends)
        except DelegateError:  # the model does not allow these extents
            continue
        else:
            if index in at_risk and verdict.backend:
                verdict.read, verdict.static = verdict.read | source.read, verdict.static | source.static
                placements = {own: _place(own, backends, verdict.barred) for own in source.nodes if may_decline}
                if not all(placement.backend for placement in placements.values()):
                    verdict.place(placements)


def _place(node: Node[Any], backends: Sequence[Backend], barred: Mapping[str, str]) -> Placement:
    """Place a node. A loop or a branch stays with TFLite if a preferred backend wants some of the nodes inside it."""
    placement = place_node(node, backends, barred)
    if placement.backend is None:
        return placement
    preferred = backends[: backends.index(placement.backend)]
    for inner in inner_nodes(node) if preferred else ():
        if rival := place_node(inner, preferred, {}).backend:
            reason = f"{rival.name} comes first, and gets the nodes in it one by one"
            return Placement(None, {each.name: placement.reasons.get(each.name, reason) for each in backends})
    return placement


def _leave_constants_that_the_host_reads(
    subgraph: Subgraph, verdicts: dict[int, Verdict], backends: Sequence[Backend]
) -> None:
    """Leave to TFLite the nodes that unpack its kernels' weights, or it would not treat those as constants."""
    host_reads: set[int] = set()
    for index, node in reversed(subgraph.nodes.items()):
        if verdicts[index].constant and not host_reads.isdisjoint(node.outputs):
            reason = "it makes a constant for a node that stays with the interpreter"
            verdicts[index] = Verdict(reasons={backend.name: reason for backend in backends}, constant=True)
        if not verdicts[index].backend:
            host_reads.update(node.inputs)
