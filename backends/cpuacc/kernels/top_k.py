"""TopK with a heap. Each output row is a heap with the worst index on top, and is finally sorted in place."""

from __future__ import annotations

from dataclasses import dataclass

from delegate.lowering import TopK
from delegate.sizes import example

from ..codegen.vector import INT32, INT64, Code, Index, Pointer, Value, minimum, select
from .loop_nest import Work


def write_top_k(code: Code, top: TopK) -> Work:
    """Write the kernel of a TopK. The keys are dense int64, and the indices dense int32."""
    n, k = code.parameter(top.input.shape[-1]), code.parameter(top.output.shape[-1])
    keys, indices = code.address(top.input), code.address(top.output)
    with code.loop(code.begin, code.end) as row:
        heap = _Heap(keys.moved(n * row.index), indices.moved(k * row.index))
        with code.loop(0, k) as filling:
            heap.put(filling.index, code.as_index(filling.index))
        with code.loop(0, k) as ordering:
            place = k - 1 - ordering.index
            heap.sink(heap.at(place), place, k)
        with code.when(k < n), code.loop(k, n) as rest:
            index = code.as_index(rest.index)
            with code.when(heap.key(index) > heap.key(heap.at(0))):
                heap.sink(index, 0, k)
        with code.when(k > 1), code.loop(1, k) as sorting:
            size = k - sorting.index
            displaced = heap.at(size)
            heap.put(size, heap.at(0))
            heap.sink(displaced, 0, size)
    return Work(top.input.size // top.input.shape[-1], 4 * example(top.input.size))


@dataclass(frozen=True)
class _Heap:
    keys: Pointer
    indices: Pointer

    def at(self, place: Index) -> Value:
        return self.indices.moved(place).load().cast(INT64)

    def put(self, place: Index, index: Value) -> None:
        self.indices.moved(place).store(index.cast(INT32))

    def key(self, index: Value) -> Value:
        return self.keys.moved(index).load()

    def sink(self, index: Value, place: Index, size: Value) -> None:
        """Sift an index down from this position, moving up those that rank lower."""
        code = index.code
        with code.repeat([code.as_index(place)]) as descent:
            (hole,) = descent.carried
            first = 2 * hole + 1
            left, right = (self.at(minimum(child, size - 1)) for child in (first, first + 1))
            takes_right = self._is_behind(right, left)
            child = select(takes_right, right, left)
            descent.again = (first < size) & self._is_behind(child, index)
            self.put(hole, select(descent.again, child, index))
            descent.carried = [first + takes_right.cast(INT64)]

    def _is_behind(self, a: Value, b: Value) -> Value:
        own, other = self.key(a), self.key(b)
        return (own < other) | (own.apply("equal", other) & (a > b))
