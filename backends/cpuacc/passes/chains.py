"""Gathers primitives that pass large images to each other into chains, which then run strip by strip."""

from __future__ import annotations

import dataclasses

from delegate.caching import cached_property
from delegate.fields import dataclass
from delegate.lowering import Accumulator, Primitive, Program, Storage, View
from delegate.lowering.passes import Accesses, block_pass
from delegate.sizes import example

from ..target import StripSizes
from .rows import Rows, weight_bytes

_HUGE_BYTES = 8 << 20  # not storing an image this large pays off even if the weights then fall out of the cache
_MOST_WEIGHT_BYTES = 512 << 10
_MOST_OVERLAP = 0.5  # as a share of the image; with more overlap, nearly all of it is needed at once
_MOST_LINKS = 256  # more would take long to plan
_PRODUCTS_PER_RESULT = 16  # about what storing a result costs


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Chain(Primitive):
    """Primitives, its links, that run strip by strip. Only the last link's output is visible outside the chain."""

    links: tuple[Rows, ...]
    repeated: float
    """The share of the work that a thread has to repeat if it starts in the middle."""

    @cached_property
    def reads(self) -> list[View]:
        return [view for link in self.links for view in link.primitive.reads]


@block_pass
def with_chains(program: Program, sizes: StripSizes) -> Program:
    """Replace primitives that pass large images to each other with Chains."""
    finder, left, result = _Finder(program, sizes), list(program.primitives), []
    while left:
        last = left.pop()
        chain = finder.chain_up_to(last)
        if chain:
            taken = {link.primitive for link in chain.links}
            left = [primitive for primitive in left if primitive not in taken]
        result.append(chain or last)
    return dataclasses.replace(program, primitives=tuple(reversed(result)))


class _Finder(Accesses):
    def __init__(self, program: Program, sizes: StripSizes) -> None:
        super().__init__(program.primitives)
        self._sizes = sizes
        self._places = {primitive: place for place, primitive in self.primitives.items()}
        self._outputs = set(program.outputs)

    def chain_up_to(self, last: Primitive) -> Chain | None:
        """Grow a chain backwards from `last`, each time adding the writers of an image that only the chain reads."""
        if not any(self._may_be_inside(view.storage) for view in last.reads) or not Rows.exist_in(last):
            return None
        if last.output.size == 1:  # threads split the result by rows, so one thread would run the whole chain
            return None
        links, repeated = {last: Rows(last)}, {last: 0.0}
        refused: set[Storage] = set()
        while len(links) < _MOST_LINKS and (candidates := self._candidates(links) - refused):
            storage = max(candidates, key=lambda x: max(self.writers[x]))
            refused.add(storage)
            writers = [self.primitives[place] for place in sorted(self.writers[storage])]
            if not all(self._may_wait(writer, last) for writer in writers):
                continue
            reaches = [(x, reach) for x, rows in links.items() for reach in rows.reads if reach.storage is storage]
            share = max(repeated[reader] + reach.overlap for reader, reach in reaches)
            longer = {**repeated, **dict.fromkeys(writers, share)}
            fits = example(storage.nbytes) >= _HUGE_BYTES or weight_bytes(longer) <= _MOST_WEIGHT_BYTES
            if fits and share < _MOST_OVERLAP and _repeated_work(longer) <= self._sizes.most_repeated:
                links.update({writer: Rows(writer) for writer in writers})
                repeated = longer
        if len(links) == 1:
            return None
        ordered = sorted(links, key=self._places.__getitem__)
        return Chain(
            output=last.output,
            value=Accumulator(last.output.dtype),
            nodes=tuple(dict.fromkeys(name for primitive in ordered for name in primitive.nodes)),
            links=tuple(map(links.__getitem__, ordered)),
            repeated=_repeated_work(repeated),
        )

    def _candidates(self, links: dict[Primitive, Rows]) -> set[Storage]:
        read = {reach.storage for rows in links.values() for reach in rows.reads}
        places = {self._places[link] for link in links}
        return {x for x in read if self.readers[x] <= places and self._may_be_inside(x)}

    def _may_wait(self, link: Primitive, last: Primitive) -> bool:
        """Whether `link` can be delayed until `last`. A loop body may overwrite a carried value before then."""
        carried = (view.storage for view in link.reads if view.storage in self._outputs)
        return not any(self._places[link] < place <= self._places[last] for x in carried for place in self.writers[x])

    def _may_be_inside(self, storage: Storage) -> bool:
        """Whether it is a large temporary that is written by rows, and complete before anything reads it."""
        writers = self.writers[storage]
        if not writers or storage in self._outputs or example(storage.nbytes) < self._sizes.least_image_bytes:
            return False
        return max(writers) < min(self.readers[storage]) and all(Rows.exist_in(self.primitives[x]) for x in writers)


def _repeated_work(shares: dict[Primitive, float]) -> float:
    """The share of the whole work that is done twice, from that of each primitive."""
    work = {primitive: example(primitive.macs + _PRODUCTS_PER_RESULT * primitive.output.size) for primitive in shares}
    return sum(work[primitive] * share for primitive, share in shares.items()) / sum(work.values())
