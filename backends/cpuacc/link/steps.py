"""From primitives to the kernels that compute them."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Iterator
from typing import Any

from delegate.lowering import Accumulator, Constant, Map, Primitive, Reduce, transform
from delegate.lowering.primitives import identity
from delegate.sizes import assume, example, greatest, is_open, least, nonzero

from ..codegen.tiles import ANY_EXTENT, Tiles
from ..codegen.vector import Address, Code
from ..kernels.loop_nest import Work
from ..kernels.product import PackedLayout, Product, factored, in_digits, rounded, write_product
from ..kernels.table import PRIMITIVES
from ..passes.chains import Chain
from ..passes.contractions import PackedProduct
from ..passes.row_groups import RowGroup
from ..passes.rows import first_strip
from ..passes.spare_rows import Shortened
from ..passes.winograd import Winograd, bytes_per_tile, expand, tile_counts
from ..target import Target
from .blocks import Step
from .chain_plan import ChainPlan
from .chain_walk import by_plan
from .strips import Walk, by_walks
from .versions import Version, one_of

_WINOGRAD_BYTES = 160 << 10  # for the temporaries of a strip, so that they stay in L2
_CACHED_BYTES, _BYTES_PER_CYCLE = 768 << 10, 24
_FEWEST_TILES = 8  # in a strip, since each one reads all the weights
_FEWEST_STRIPS = 6  # for threads to share them evenly


def steps_of(primitive: Primitive, target: Target, is_wanted: int = 1) -> Iterator[Step]:
    """The steps that compute a primitive. `is_wanted` may be an open size; where it is 0, they do nothing."""
    if isinstance(primitive, PackedProduct):
        primitive = primitive.unpacked()
    if make_steps := COMPOUND_PRIMITIVES.get(type(primitive)):
        yield from make_steps(primitive, target)
        return
    versions, left = [], is_wanted * nonzero(primitive.output.size)
    if isinstance(primitive, Product) and (both := _factored(primitive, target)):
        scaling, primitive = both
        yield from steps_of(scaling, target, left)
    if type(primitive) is Reduce and is_open(*primitive.extents):
        has_terms = nonzero(math.prod(primitive.extents))
        versions += _versions(_without_terms(primitive), target, left * (1 - has_terms), Tiles(ANY_EXTENT), [])
        left *= has_terms
    preparation: list[Step] = []
    versions[:0] = _versions(primitive, target, left, Tiles(), preparation)
    yield from (*preparation, one_of(versions, target))


def _factored(product: Product, target: Target) -> tuple[Primitive, Product] | None:
    if not product.may_factor:
        return None
    return rounded(product, target) if product.approximate else in_digits(product, target) or factored(product)


def _versions(
    primitive: Primitive, target: Target, left: int, tiles: Tiles | None, preparation: list[Step]
) -> list[Version]:
    """Kernel versions that together cover all sizes at which `left` is 1. Preparatory steps are added to a list."""
    _assume_operands(primitive, left)
    versions = []
    while tiles:
        code = Code(target, tiles)
        if isinstance(primitive, Product):
            layout = PackedLayout(primitive, target, tiles)
            step = _step(primitive, code, write_product(code, layout))
            for packing in layout.constants.preparation:
                preparation += steps_of(packing, target, left * tiles.fit)
        else:
            facts = PRIMITIVES[type(primitive)]
            assert facts.write, f"a pass should have replaced the {type(primitive).__name__}"
            step = _step(primitive, code, facts.write(code, primitive), facts.updates_output)
        versions.append(Version(step, is_chosen := left * tiles.fit))
        left, tiles = left - is_chosen, tiles.shorter()
    return versions


def _assume_operands(primitive: Primitive, runs: int) -> None:
    """A kernel's loops run at least once, so nothing that it reads may turn out empty. `runs` is 1 or 0.

    A view that is empty at the example's sizes belongs to a loop that does not run, and must stay empty.
    """
    for view in (*primitive.reads, primitive.output):
        for count in (*view.shape, view.storage.nbytes):
            if is_open(count):
                assume(runs <= nonzero(count) or count <= 0)


def _without_terms(reduce: Reduce) -> Map:
    start = Constant(identity(reduce.kind, reduce.body.dtype), reduce.body.dtype)
    value = transform(reduce.value, lambda expr: start if isinstance(expr, Accumulator) else expr)
    return Map(output=reduce.output, value=value, nodes=reduce.nodes)


def _chain_steps(chain: Chain, target: Target) -> Iterator[Step]:
    plan = ChainPlan(chain.links, target.strips)
    groups = [
        [list(steps_of(link.strip(x), target, nonzero(link.primitive.output.size))) for x in dict.fromkeys(heights)]
        for link, *heights in zip(chain.links, plan.heights, plan.last_heights, strict=True)
    ]
    step = by_plan(groups, plan, target)
    yield dataclasses.replace(step, label=_label(chain), nodes=chain.nodes, start_cycles=step.cycles * chain.repeated)


def _shortened_steps(primitive: Shortened, target: Target) -> Iterator[Step]:
    bound, whole = primitive.bound, primitive.whole
    steps = list(steps_of(whole.strip(bound.height), target))
    step = by_walks(steps, [Walk(bound.rows, bound.height)], target, bound.length)
    yield dataclasses.replace(step, label=_label(whole.primitive), nodes=primitive.nodes)


def _row_group_steps(group: RowGroup, target: Target) -> Iterator[Step]:
    steps = [step for part in group.parts for step in steps_of(part, target)]
    step = by_walks(steps, [Walk(group.rows, group.height)], target)
    yield dataclasses.replace(step, label=_label(group), nodes=group.nodes)


def _winograd_steps(conv: Winograd, target: Target) -> Iterator[Step]:
    items, rows, columns = tile_counts(conv)
    nbytes = conv.transformed.storage.nbytes
    if nbytes <= _WINOGRAD_BYTES:
        most = least(_WINOGRAD_BYTES // bytes_per_tile(conv), items * rows * columns // _FEWEST_STRIPS)
        most, fewest_strips = greatest(most, _FEWEST_TILES), 2
    else:  # such weights leave the cache anyway, so a strip may be as large as they are
        most, fewest_strips = max(nbytes // bytes_per_tile(conv), _FEWEST_TILES), _FEWEST_STRIPS
    across = _even_part(columns, most)
    walks = Walk(items), Walk(rows, _even_part(rows, most // across)), Walk(columns, across)
    sizes = dict(enumerate(walk.size for walk in walks))
    strips = math.prod(walk.count for walk in walks)
    is_cut = is_open(strips) or strips >= fewest_strips
    phases = expand(conv, (lambda view: first_strip(view, sizes)) if is_cut else (lambda view: view))
    before, steps = ([step for part in phase for step in steps_of(part, target)] for phase in phases)
    if is_cut:
        whole = by_walks(steps, walks, target)
        steps = [dataclasses.replace(whole, label=_label(conv), nodes=conv.nodes, macs=example(conv.macs))]
    yield from (*before, *steps)


COMPOUND_PRIMITIVES: dict[type[Primitive], Callable[[Any, Target], Iterator[Step]]] = {
    Winograd: _winograd_steps,
    Chain: _chain_steps,
    RowGroup: _row_group_steps,
    Shortened: _shortened_steps,
}
"""The primitives that take several kernels. Any other is a Product, or has a row in `kernels.table.PRIMITIVES`."""


def _even_part(extent: int, most: int) -> int:
    """The shortest length that still cuts the extent into the fewest parts, so that the last one overlaps least."""
    extent = greatest(extent, 1)
    return -(-extent // -(-extent // most))


def _label(primitive: Primitive) -> str:
    return f"{type(primitive).__name__} {primitive.output.dtype}{list(primitive.output.shape)}"


def _cycles_in_memory(primitive: Primitive) -> float:
    """A lower bound on the cycles of a primitive whose tensors are too large to be in L2."""
    views = (view for view in (primitive.output, *primitive.reads) if not view.is_constant)
    sizes = {
        x.storage: min(example(x.storage.nbytes), math.prod(map(example, x.shape)) * x.dtype.itemsize) for x in views
    }
    return sum(sizes.values()) / _BYTES_PER_CYCLE if sum(sizes.values()) > _CACHED_BYTES else 0


def _step(primitive: Primitive, code: Code, work: Work, updates_output: bool = False) -> Step:
    output = primitive.output
    touched = frozenset(argument.storage for argument in code.arguments if isinstance(argument, Address))
    in_place = updates_output or any(view.storage is output.storage for view in primitive.reads)
    needs = touched if in_place else touched - {output.storage}
    return Step(
        code.source(),
        code.arguments,
        work.tasks,
        max(work.cycles, _cycles_in_memory(primitive)),
        code.scratch_bytes,
        needs,
        output.storage,
        _label(primitive),
        primitive.nodes,
        example(primitive.macs),
    )
