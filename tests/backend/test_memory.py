import itertools

from hypothesis import given
from hypothesis import strategies as st

from delegate.backend import ALIGNMENT, Lifetime, aligned_bytes, plan_memory

lifetimes = st.builds(
    lambda nbytes, first, steps: Lifetime(nbytes, first, first + steps),
    st.integers(0, 1000),
    st.integers(0, 12),
    st.integers(0, 5),
)


@given(st.lists(lifetimes, max_size=25))
def test_buffers_that_are_alive_together_do_not_overlap(lives):
    plan = plan_memory(dict(enumerate(lives)))
    placed = [(plan.offsets[index], life) for index, life in enumerate(lives)]
    assert all(offset % ALIGNMENT == 0 and offset + life.nbytes <= plan.nbytes for offset, life in placed)
    for (a_offset, a), (b_offset, b) in itertools.combinations(placed, 2):
        if a.first <= b.last and b.first <= a.last:
            assert a_offset + a.nbytes <= b_offset or b_offset + b.nbytes <= a_offset


def test_a_chain_needs_two_buffers():
    assert plan_memory({step: Lifetime(1024, step, step + 1) for step in range(50)}).nbytes == 2048


def test_neighbouring_gaps_merge():
    lives = {"a": Lifetime(64, 0, 0), "b": Lifetime(64, 0, 2), "c": Lifetime(64, 0, 1), "large": Lifetime(192, 3, 3)}
    assert plan_memory(lives).nbytes == 192


def test_host_memory_is_aligned():
    blocks = [aligned_bytes(size) for size in range(1, 20)]
    assert [(block.size, block.ctypes.data % ALIGNMENT) for block in blocks] == [(size, 0) for size in range(1, 20)]
