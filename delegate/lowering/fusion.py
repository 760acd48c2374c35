"""Merges primitives, so that fewer values pass through memory. Results stay identical, bit for bit.

When two primitives merge, the result takes the place of the later one. That delays the earlier one's reads, which is
safe because no element is written after it was read.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable

from ..graph.rewriting import MismatchError, need
from ..sizes import example, for_the_general_case
from .expr import Call, Expr, Load, loads, map_views, transform, walk
from .passes import Accesses, block_pass
from .primitives import Contraction, Map, Pool, Primitive, Program, Reduce, Scatter
from .view import Storage, View, rebase

MAX_EXPRESSION_NODES = 160  # bounds compile time and the number of values in registers
MAX_LOADS = 32


@block_pass
@for_the_general_case
def fuse(program: Program) -> Program:
    """An equivalent program, with Maps merged into each other and into the epilogues of other primitives."""
    fuser = _Fuser(program)
    fuser.remove_dead()
    fuser.each(fuser.absorb_reader)
    fuser.each(lambda index: fuser.inline(index, into=(Map, Scatter)))
    fuser.each(fuser.absorb_reader)
    fuser.each(lambda index: fuser.inline(index, into=(Primitive,)))
    fuser.each(fuser.write_in_place, backwards=True)
    return Program(
        program.inputs, program.outputs, tuple(fuser.primitives[index] for index in sorted(fuser.primitives))
    )


class _Fuser(Accesses):
    """Each rule takes the position of a primitive."""

    def __init__(self, program: Program) -> None:
        super().__init__(program.primitives)
        self._count = len(program.primitives)
        self._external = {*program.inputs, *program.outputs}

    def each(self, rule: Callable[[int], None], backwards: bool = False) -> None:
        for index in reversed(range(self._count)) if backwards else range(self._count):
            if index in self.primitives:
                try:
                    rule(index)
                except MismatchError:
                    continue

    def remove_dead(self) -> None:
        for index in reversed(range(self._count)):
            storage = self.primitives[index].output.storage
            if storage not in self._external and not self.readers[storage]:
                self.remove(index)

    def absorb_reader(self, index: int) -> None:
        """Make the one Map that reads a primitive's output, element for element, part of its epilogue."""
        producer = self.primitives[index]
        written = producer.output
        need(isinstance(producer, Contraction | Pool | Reduce) and self._is_sole_writer(index))
        need(len(self.readers[written.storage]) == 1)
        (position,) = self.readers[written.storage]
        reader = self.primitives[position]
        need(isinstance(reader, Map))
        own = _loads_of(reader, written.storage)
        read = own[0].view
        need(read.size == written.size and all(_walks_alike(load.view, read) and not load.args for load in own))
        # Kernels vectorise along the last axis; a pool or a reduction of one channel does so along the one before.
        is_plane = not isinstance(producer, Contraction) and written.rank == 4 and written.shape[3] == 1
        wide = -2 if is_plane else -1

        def moved(view: View) -> View:
            result = _rebased(written, read, view)
            # A transposition is better left to a Map.
            need(not written.rank or written.shape[wide] == 1 or result.strides[wide] in (0, 1))
            return result

        value = transform(
            map_views(reader.value, moved), lambda expr: producer.value if _reads(expr, written.storage) else expr
        )
        merged = producer.replace(output=moved(reader.output), value=value, nodes=_names(producer, reader))
        need(_is_small(merged))
        self.remove(index)
        self.put(position, merged)

    def inline(self, index: int, into: tuple[type[Primitive], ...]) -> None:
        """Move a Map's expression into its readers, unless that would repeat more than a cheap step."""
        producer = self.primitives[index]
        written = producer.output
        need(isinstance(producer, Map) and self._is_sole_writer(index))
        readers = {position: self.primitives[position] for position in self.readers[written.storage]}
        need(all(isinstance(reader, into) for reader in readers.values()))
        need(all(view.storage is not written.storage for reader in readers.values() for view in reader.operands))
        uses = [_loads_of(reader, written.storage) for reader in readers.values()]
        need(not any(load.args or load.dtype != written.dtype for own in uses for load in own))
        views = [view for own in uses for view in {load.view for load in own}]
        is_cheap = _is_cheap(producer) and all(example(view.size) <= example(written.size) for view in views)
        need(not producer.value.args or is_cheap or example(sum(view.size for view in views)) <= example(written.size))

        def value_at(read: View) -> Expr:
            return (
                producer.value if read == written else map_views(producer.value, lambda v: _rebased(read, written, v))
            )

        values = {view: value_at(view) for view in views}

        def substitute(root: Expr) -> Expr:
            return transform(root, lambda expr: values.get(expr.view, expr) if isinstance(expr, Load) else expr)

        merged = {
            position: reader.map_expressions(substitute).replace(nodes=_names(producer, reader))
            for position, reader in readers.items()
        }
        need(all(map(_is_small, merged.values())))
        self.remove(index)
        for position, primitive in merged.items():
            self.put(position, primitive)

    def write_in_place(self, index: int) -> None:
        """Remove a copy of a whole temporary by computing it directly in its destination, as for a concatenation."""
        copy = self.primitives[index]
        if not isinstance(copy, Map) or not isinstance(copy.value, Load) or copy.value.args:
            return
        source, destination = copy.value.view, copy.output
        storage = source.storage
        need(storage.data is None and storage not in self._external and _covers(source))
        # A Scatter would change the elements under the temporary's other readers.
        if self.readers[storage] != {index}:
            need(not any(isinstance(self.primitives[i], Scatter) for i in self.writers[destination.storage]))
        users = {i: self.primitives[i] for i in self.readers[storage] | self.writers[storage] if i != index}
        if not (destination.is_dense and source.is_dense):  # computed offsets stay valid only between dense views
            need(not any(isinstance(self.primitives[i], Scatter) for i in self.writers[storage]))
            need(not any(load.args for user in users.values() for load in _loads_of(user, storage)))

        def moved(view: View) -> View:
            if view.storage is not storage:
                return view
            result = _rebased(view, source, destination)
            if view.shape[-1:] == (1,):
                return result.restride(view.shape, (*result.strides[:-1], 1))
            need(view.strides[-1:] != (1,) or result.strides[-1] == 1)
            return result

        changed = {position: user.map_views(moved) for position, user in users.items()}
        last = max(self.writers[storage], default=None)
        if last is not None:
            changed[last] = changed[last].replace(nodes=_names(changed[last], copy))
        self.remove(index)
        for position, primitive in changed.items():
            self.put(position, primitive)

    def _is_sole_writer(self, index: int) -> bool:
        output = self.primitives[index].output
        return output.storage not in self._external and self.writers[output.storage] == {index} and _covers(output)


def _rebased(wanted: View, old: View, new: View) -> View:
    view = rebase(wanted, old, new)
    if view is None:
        raise MismatchError
    return view


def _covers(view: View) -> bool:
    """Whether the view holds each element of its storage exactly once."""
    in_memory_order = view.transpose(sorted(range(view.rank), key=lambda axis: -example(view.strides[axis])))
    return view.size * view.dtype.itemsize == view.storage.nbytes and in_memory_order.is_dense


def _walks_alike(a: View, b: View) -> bool:
    """Whether two views of one shape and storage read the same elements. Strides along extents of 1 are ignored."""
    axes = zip(a.shape, a.strides, b.strides, strict=True)
    return (a.dtype, a.offset) == (b.dtype, b.offset) and all(x == y or extent == 1 for extent, x, y in axes)


def _reads(expr: Expr, storage: Storage) -> bool:
    return isinstance(expr, Load) and expr.view.storage is storage


def _loads_of(primitive: Primitive, storage: Storage) -> list[Load]:
    return [load for load in loads(*primitive.expressions) if load.view.storage is storage]


def _is_cheap(step: Primitive) -> bool:
    """Whether recomputing is as fast as storing, as for the difference of each element from its row's mean."""
    whole = [view for view in step.reads if example(view.without_repeats().size) == example(step.output.size)]
    calls = [expr for expr in walk(step.value) if expr.args]
    is_plain = len(calls) <= 2 and all(isinstance(x, Call) and x.function in ("subtract", "equal") for x in calls)
    return is_plain and len(whole) == 1 and whole[0].is_dense


def _is_small(primitive: Primitive) -> bool:
    return len(primitive.reads) <= MAX_LOADS and _length(walk(*primitive.expressions)) <= MAX_EXPRESSION_NODES


def _length(items: Iterable[object]) -> int:
    return sum(1 for _ in items)


def _names(first: Primitive, second: Primitive) -> tuple[str, ...]:
    return tuple(dict.fromkeys((*first.nodes, *second.nodes)))
