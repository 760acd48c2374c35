"""Fusion changes no result, and removes the steps that it should."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes

import delegate
from delegate import Graph, Quantization, ops
from delegate.backend import plan_memory
from delegate.lowering import Constant, Load, Map, MatMul, Program, Reduce, View, evaluate, lower
from delegate.lowering.builder import Builder
from delegate.lowering.fusion import MAX_LOADS, fuse

steps = st.sampled_from(["map", "transpose", "reverse", "crop", "flatten", "pad", "sum", "center", "join"])


def execute(program, x):
    """Runs Maps and sums in a planned arena, so that a wrong lifetime shows too."""
    plan = plan_memory(program.temporaries())
    arena = np.full(plan.nbytes, 0xA5, np.uint8)
    memory = {storage: arena[offset : offset + storage.nbytes] for storage, offset in plan.offsets.items()}
    memory |= {storage: np.full(storage.nbytes, 0xA5, np.uint8) for storage in program.outputs}
    memory[program.inputs[0]] = x.ravel().view(np.uint8)
    for step in program.primitives:
        total = None
        if isinstance(step, Reduce):
            body = np.broadcast_to(evaluate(step.body, memory), step.output.shape + step.extents)
            total = body.reshape(*step.output.shape, -1).sum(-1, np.int32)
        step.output.array(memory[step.output.storage])[...] = evaluate(step.value, memory, total)
    return [memory[storage].view(np.int32).tolist() for storage in program.outputs]


def draw_step(data, builder, view, array):
    """One more tensor, as a view and as NumPy computes it."""
    axis = data.draw(st.integers(0, view.rank - 1))
    match data.draw(steps):
        case "map":
            return builder.compute(view.shape, Load(view) * 3 + 1), array * 3 + 1
        case "transpose":
            return view.move_axis(axis, -1), np.moveaxis(array, axis, -1)
        case "reverse":
            return view.slice(axis, view.shape[axis] - 1, view.shape[axis], -1), np.flip(array, axis)
        case "crop":
            kept = range(0, view.shape[axis], 2)
            return view.slice(axis, 0, len(kept), 2), array.take(kept, axis)
        case "flatten":
            shape = (view.size // view.shape[axis], view.shape[axis])
            return builder.reshape(view, shape), array.reshape(shape)
        case "pad":
            paddings = [(1, 2) if index == axis else (0, 0) for index in range(view.rank)]
            return builder.pad(view, paddings, Constant(7, np.int32)), np.pad(array, paddings, constant_values=7)
        case "sum":
            return builder.reduce("sum", Load(view), view.shape, [axis]), array.sum(axis, np.int32, keepdims=True)
        case "center":
            total = builder.reduce("sum", Load(view), view.shape, [axis])
            expected = array - array.sum(axis, np.int32, keepdims=True)
            return builder.compute(view.shape, Load(view) - Load(total)), expected
    expected = np.concatenate([array, -array], axis)
    joined, extent = View.empty(expected.shape, np.int32), view.shape[axis]
    for index, part in enumerate([view, builder.compute(view.shape, -Load(view))]):
        builder.store(joined.slice(axis, index * extent, extent), Load(part))
    return joined, expected


@settings(max_examples=400)
@given(st.data(), array_shapes(max_dims=3, max_side=4))
def test_random_programs_give_what_numpy_gives(data, shape):
    builder, source = Builder(), View.empty(shape, np.int32)
    x = np.random.default_rng(0).integers(-99, 99, shape, np.int32)
    tensors = [(source, x)]
    for _ in range(data.draw(st.integers(1, 8))):
        tensors.append(draw_step(data, builder, *data.draw(st.sampled_from(tensors[::-1]))))
    results = [tensors[-1], *data.draw(st.lists(st.sampled_from(tensors), max_size=2))]
    outputs = tuple(builder.compute(view.shape, Load(view)).storage for view, _ in results)
    program = fuse(Program((source.storage,), outputs, tuple(builder.primitives)))
    assert execute(program, x) == [array.ravel().tolist() for _, array in results]


def test_a_residual_sum_becomes_an_epilogue():
    graph = Graph()
    x = graph.input("x", (4, 8), "float32")
    dense = graph.apply(ops.FullyConnected(), x, graph.constant(np.ones((8, 8), np.float32)), name="dense")
    graph.output("y", graph.apply(ops.Reshape((32,)), graph.apply(ops.Add(), dense, x, name="residual")))
    (step,) = lower(graph).primitives
    assert isinstance(step, MatMul)
    assert step.nodes[:2] == ("dense", "residual")


def test_a_long_chain_becomes_a_few_maps_of_bounded_size():
    graph = Graph()
    total = graph.input("x", (8,), "float32")
    for index in range(100):
        total = graph.apply(ops.Add(), total, graph.input(f"x{index}", (8,), "float32"))
    graph.output("y", total)
    maps = lower(graph).primitives
    assert len(maps) <= 5
    assert all(isinstance(step, Map) and len(step.reads) <= MAX_LOADS for step in maps)


def test_projections_of_one_input_quantise_it_once():
    graph = Graph()
    x = graph.input("x", (4, 8), "float32")
    counts = []
    for index in range(3):
        weights = graph.constant(np.full((8, 8), index), "int8", Quantization(0.5))
        graph.output(f"y{index}", graph.apply(ops.FullyConnected(), x, weights))
        counts.append(sum(isinstance(step, Reduce) for step in lower(graph).primitives))
    assert counts == [1, 1, 1]


def test_a_chain_of_updates_copies_its_tensor_once():
    graph = Graph()
    x, row = graph.input("x", (9, 4), "float32"), graph.input("row", (1, 4), "float32")
    for number in range(5):
        x = graph.apply(ops.UpdateSlice(), x, row, graph.input(f"at{number}", (2,), "int32"))
    graph.output("y", x)
    assert sum(primitive.output.shape == (9, 4) for primitive in lower(graph).primitives) == 1


def test_a_long_sum_goes_in_parts_and_is_clamped_only_at_the_end(backend):
    graph, terms = Graph(), np.arange(-40, 60, dtype=np.float32)
    inputs = [graph.input(str(number), (3,), "float32") for number in range(terms.size)]
    graph.output("y", graph.apply(ops.Add(activation=ops.Activation.RELU), *inputs))
    assert max(len(primitive.reads) for primitive in lower(graph).primitives) <= 32
    results = delegate.load(graph, [backend]).run({str(number): np.full(3, x) for number, x in enumerate(terms)})
    assert results["y"].tolist() == [terms.sum()] * 3
