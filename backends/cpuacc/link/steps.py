"""From primitives to the kernels that compute them."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator

from delegate.lowering import (
    Attention,
    Compaction,
    Map,
    Primitive,
    Reduce,
    Scan,
    Scatter,
    Suppression,
    TopK,
)
from delegate.lowering.optional import FirstEquals
from delegate.sizes import assume, example, is_open

from ..codegen.vector import Address, Code
from ..kernels.attention import AttentionInParts, FewRows, ManyRows, RedoneRows, RowChecker
from ..kernels.compaction import write_compaction
from ..kernels.depthwise import Depthwise, DepthwiseWriter
from ..kernels.elementwise import write_map
from ..kernels.first_equals import write_first_equals
from ..kernels.loop_nest import Work
from ..kernels.product import Layout, Product, write_product
from ..kernels.reduce import write_reduce
from ..kernels.scan import write_scan
from ..kernels.sort import Sort, write_sort
from ..kernels.suppression import write_suppression
from ..kernels.top_k import write_top_k
from ..kernels.winograd import Transform, write_transform
from ..passes.blockwise import PackedProduct
from ..passes.chains import Chain
from ..passes.contractions import Redo
from ..passes.in_place import CarryOver
from ..passes.rows import first_strip
from ..passes.spare_rows import Shortened
from ..passes.winograd import Winograd, bytes_per_tile, expand, tile_counts
from ..target import Target
from .chain_plan import ChainPlan
from .step import Step
from .strips import Walk, by_plan, by_walks

_WINOGRAD_BYTES = 160 << 10  # for the temporaries of a strip, so that they stay in the second cache
_FEWEST_TILES = 8  # in a strip, since each one reads all the weights
_FEWEST_STRIPS = 6  # for threads to share them evenly


def steps_of(primitive: Primitive, target: Target) -> Iterator[Step]:
    code = Code(target)
    match primitive:
        case CarryOver():
            source, output = (code.address(view).address() for view in (primitive.source, primitive.output))
            with code.when(source.apply("not_equal", output)):
                work = write_map(code, primitive)
        case Map() | Scatter():
            work = write_map(code, primitive)
        case Redo():
            with code.when(code.address(primitive.trouble).load() > 0):
                work = write_reduce(code, primitive)._replace(cycles=0)
        case Chain():
            yield _chain_step(primitive, target)
            return
        case Shortened():
            yield _shortened_step(primitive, target)
            return
        case Winograd():
            yield from _winograd_steps(primitive, target)
            return
        case Transform():
            work = write_transform(code, primitive)
        case Reduce():
            work = write_reduce(code, primitive)
        case Scan():
            work = write_scan(code, primitive)
        case Compaction():
            work = write_compaction(code, primitive)
        case Sort():
            work = write_sort(code, primitive)
        case Suppression():
            work = write_suppression(code, primitive)
        case FirstEquals():
            work = write_first_equals(code, primitive)
        case AttentionInParts():
            work = FewRows(code, primitive).write()
        case RedoneRows():
            work = RowChecker(code, primitive).write()
        case Attention():
            work = ManyRows(code, primitive).write()
        case Depthwise():
            work = DepthwiseWriter(code, primitive).write()
        case PackedProduct():
            yield from steps_of(primitive.unpacked(), target)
            return
        case Product():
            layout = Layout(primitive, target)
            for packing in layout.constants.preparation:
                yield from steps_of(packing, target)
            work = write_product(code, layout)
        case _:
            assert isinstance(primitive, TopK)
            work = write_top_k(code, primitive)
    yield _step(primitive, code, work)


def _chain_step(chain: Chain, target: Target) -> Step:
    plan = ChainPlan(chain.links, target.strips)
    groups = {
        (index, height): list(steps_of(link.strip(height), target))
        for index, link in enumerate(chain.links)
        for height in dict.fromkeys(map(len, plan.strips[index]))
    }
    step = by_plan(groups, plan, target)
    return dataclasses.replace(step, label=_label(chain), nodes=chain.nodes, start_cycles=step.cycles * chain.repeated)


def _shortened_step(primitive: Shortened, target: Target) -> Step:
    bound, whole = primitive.bound, primitive.whole
    steps = list(steps_of(whole.strip(bound.height), target))
    step = by_walks(steps, [Walk(bound.rows, bound.height)], target, bound.length)
    return dataclasses.replace(step, label=_label(whole.primitive), nodes=primitive.nodes)


def _winograd_steps(conv: Winograd, target: Target) -> Iterator[Step]:
    items, rows, columns = tile_counts(conv)
    nbytes = conv.transformed.storage.nbytes
    if nbytes <= _WINOGRAD_BYTES:
        most = min(_WINOGRAD_BYTES // bytes_per_tile(conv), example(items * rows * columns) // _FEWEST_STRIPS)
        most, fewest_strips = max(most, _FEWEST_TILES), 2
    else:  # such weights leave the cache anyway, so a strip may be as large as they are
        most, fewest_strips = max(nbytes // bytes_per_tile(conv), _FEWEST_TILES), _FEWEST_STRIPS
    across = _even_part(columns, most)
    walks = Walk(items), Walk(rows, _even_part(rows, most // across)), Walk(columns, across)
    sizes = dict(enumerate(walk.size for walk in walks))
    is_cut = example(math.prod(walk.count for walk in walks)) >= fewest_strips
    phases = expand(conv, (lambda view: first_strip(view, sizes)) if is_cut else (lambda view: view))
    before, steps = ([step for part in phase for step in steps_of(part, target)] for phase in phases)
    if is_cut:
        assume(all(walk.extent >= walk.size for walk in walks))
        whole = by_walks(steps, walks, target)
        steps = [dataclasses.replace(whole, label=_label(conv), nodes=conv.nodes, macs=example(conv.macs))]
    yield from (*before, *steps)


def _even_part(extent: int, most: int) -> int:
    """The length of as few parts as can be, of which the last overlaps its neighbour least."""
    if is_open(extent):
        return max(min(example(extent) // _FEWEST_STRIPS, most), 1)
    return -(-extent // -(-extent // most))


def _label(primitive: Primitive) -> str:
    return f"{type(primitive).__name__} {primitive.output.dtype}{list(primitive.output.shape)}"


def _step(primitive: Primitive, code: Code, work: Work) -> Step:
    output = primitive.output
    touched = frozenset(argument.storage for argument in code.arguments if isinstance(argument, Address))
    in_place = isinstance(primitive, Scatter | Redo) or any(view.storage is output.storage for view in primitive.reads)
    needs = touched if in_place else touched - {output.storage}
    return Step(
        code.source(),
        code.arguments,
        work.tasks,
        work.cycles,
        code.scratch_bytes,
        needs,
        output.storage,
        _label(primitive),
        primitive.nodes,
        example(primitive.macs),
    )
