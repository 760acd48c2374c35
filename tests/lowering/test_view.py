"""Views against NumPy's own."""

import math

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes

from delegate.lowering import View, coalesce
from delegate.lowering.view import rebase

shapes = array_shapes(min_dims=1, max_dims=4, max_side=4)
examples = settings(max_examples=300)


def numbered(shape):
    return np.arange(math.prod(shape), dtype=np.int32).reshape(shape)


def draw_shape_of_size(data, size):
    shape = []
    for _ in range(data.draw(st.integers(0, 3))):
        shape.append(data.draw(st.sampled_from([n for n in range(1, size + 1) if size % n == 0])))
        size //= shape[-1]
    return (*shape, size)


def draw_walk(data, view):
    """A view derived from `view` by a few steps, and what NumPy makes of the same steps."""
    array = view.array()
    for step in data.draw(st.lists(st.sampled_from(["transpose", "slice", "take", "repeat", "reshape"]), max_size=4)):
        axis = data.draw(st.integers(0, view.rank - 1))
        if step == "transpose":
            order = data.draw(st.permutations(range(view.rank)))
            view, array = view.transpose(order), array.transpose(order)
        elif step == "slice":
            picked = range(view.shape[axis])[data.draw(st.slices(view.shape[axis]))] or range(1)
            view, array = view.slice(axis, picked.start, len(picked), picked.step), array.take(picked, axis)
        elif step == "take" and view.rank > 1:
            index = data.draw(st.integers(0, view.shape[axis] - 1))
            view, array = view.take(axis, index), array.take(index, axis)
        elif step == "repeat":
            view, array = view.insert_axis(axis, 2), np.stack([array, array], axis)
        elif step == "reshape" and (reshaped := view.reshape(draw_shape_of_size(data, view.size))):
            view, array = reshaped, array.reshape(reshaped.shape)
    return view, array


@examples
@given(st.data(), shapes)
def test_views_pick_what_numpy_picks(data, shape):
    view, array = draw_walk(data, View.constant(numbered(shape)))
    np.testing.assert_array_equal(view.array(), array, strict=True)


@examples
@given(st.data(), shapes)
def test_reshape_fails_only_where_numpy_must_copy(data, shape):
    view, _ = draw_walk(data, View.constant(numbered(shape)))
    target = draw_shape_of_size(data, view.size)
    assert (view.reshape(target) is not None) == np.shares_memory(view.array().reshape(target), view.storage.data)


@examples
@given(st.data(), shapes)
def test_coalescing_keeps_the_order_of_elements(data, shape):
    view, array = draw_walk(data, View.constant(numbered(shape)))
    merged, dense = coalesce([view, View.constant(array)])
    assert merged.shape == dense.shape
    assert 1 not in merged.shape
    assert merged.array().ravel().tolist() == dense.array().ravel().tolist() == array.ravel().tolist()


def test_dense_views_coalesce_to_one_axis():
    assert coalesce([View.empty((2, 1, 3, 4), "int8")])[0].shape == (24,)


@examples
@given(st.data(), shapes)
def test_rebase_picks_the_same_positions(data, shape):
    new, _ = draw_walk(data, View.constant(numbered(shape)))
    order = data.draw(st.permutations(range(new.rank)))
    old = View.constant(new.array().transpose(order)).transpose(np.argsort(order))  # the same values, laid out anew
    wanted, expected = draw_walk(data, old)
    if (moved := rebase(wanted, old, new)) is not None:
        assert moved.storage is new.storage
        np.testing.assert_array_equal(moved.array(), expected, strict=True)


def test_rebase_follows_a_slice_but_not_a_carry():
    old, new = View.constant(numbered((3, 4))), View.constant(numbered((4, 3))).transpose([1, 0])
    assert rebase(old.slice(1, 1, 2), old, new).array().tolist() == [[3, 6], [4, 7], [5, 8]]
    assert rebase(old.reshape([12]), old, new) is None


def test_reinterpreting_keeps_the_bytes():
    words = numbered((2, 3)) * 0x01020304
    narrow = View.constant(words).reinterpret("uint8")
    np.testing.assert_array_equal(narrow.array(), words[..., None].view(np.uint8))
    np.testing.assert_array_equal(narrow.reinterpret("int32").array(), words)
