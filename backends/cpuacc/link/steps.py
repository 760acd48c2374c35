"""From primitives to the kernels that compute them."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Iterator
from typing import Any

from delegate.lowering import (
    Primitive,
)
from delegate.sizes import assume, example, is_open

from ..codegen.vector import Address, Code
from ..kernels.loop_nest import Work
from ..kernels.product import PackedLayout, Product, factored, write_product
from ..kernels.table import PRIMITIVES
from ..passes.chains import Chain
from ..passes.contractions import PackedProduct
from ..passes.rows import first_strip
from ..passes.spare_rows import Shortened
from ..passes.winograd import Winograd, bytes_per_tile, expand, tile_counts
from ..target import Target
from .blocks import Step
from .chain_plan import ChainPlan
from .strips import Walk, by_plan, by_walks

_WINOGRAD_BYTES = 160 << 10  # for the temporaries of a strip, so that they stay in the second cache
_FEWEST_TILES = 8  # in a strip, since each one reads all the weights
_FEWEST_STRIPS = 6  # for threads to share them evenly


def steps_of(primitive: Primitive, target: Target) -> Iterator[Step]:
    if make_steps := COMPOUND_PRIMITIVES.get(type(primitive)):
        yield from make_steps(primitive, target)
        return
    code, facts = Code(target), PRIMITIVES[type(primitive)]
    assert facts.write, f"a pass should have replaced the {type(primitive).__name__}"
    yield _step(primitive, code, facts.write(code, primitive), facts.updates_output)


def _product_steps(product: Product, target: Target) -> Iterator[Step]:
    if product.may_factor and (both := factored(product)):
        scaling, product = both
        yield from steps_of(scaling, target)
    code, layout = Code(target), PackedLayout(product, target)
    for packing in layout.constants.preparation:
        yield from steps_of(packing, target)
    yield _step(product, code, write_product(code, layout))


def _chain_steps(chain: Chain, target: Target) -> Iterator[Step]:
    plan = ChainPlan(chain.links, target.strips)
    groups = {
        (index, height): list(steps_of(link.strip(height), target))
        for index, link in enumerate(chain.links)
        for height in dict.fromkeys(map(len, plan.strips[index]))
    }
    step = by_plan(groups, plan, target)
    yield dataclasses.replace(step, label=_label(chain), nodes=chain.nodes, start_cycles=step.cycles * chain.repeated)


def _shortened_steps(primitive: Shortened, target: Target) -> Iterator[Step]:
    bound, whole = primitive.bound, primitive.whole
    steps = list(steps_of(whole.strip(bound.height), target))
    step = by_walks(steps, [Walk(bound.rows, bound.height)], target, bound.length)
    yield dataclasses.replace(step, label=_label(whole.primitive), nodes=primitive.nodes)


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


COMPOUND_PRIMITIVES: dict[type[Primitive], Callable[[Any, Target], Iterator[Step]]] = {
    Product: _product_steps,
    PackedProduct: lambda packed, target: _product_steps(packed.unpacked(), target),
    Winograd: _winograd_steps,
    Chain: _chain_steps,
    Shortened: _shortened_steps,
}
"""Those that take several kernels. One with a single kernel is a row of `kernels.table.PRIMITIVES`."""


def _even_part(extent: int, most: int) -> int:
    """The shortest length that still cuts the extent into the fewest parts, so that the last one overlaps least."""
    if is_open(extent):
        return max(min(example(extent) // _FEWEST_STRIPS, most), 1)
    return -(-extent // -(-extent // most))


def _label(primitive: Primitive) -> str:
    return f"{type(primitive).__name__} {primitive.output.dtype}{list(primitive.output.shape)}"


def _step(primitive: Primitive, code: Code, work: Work, updates_output: bool = False) -> Step:
    output = primitive.output
    touched = frozenset(argument.storage for argument in code.arguments if isinstance(argument, Address))
    in_place = updates_output or any(view.storage is output.storage for view in primitive.reads)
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
