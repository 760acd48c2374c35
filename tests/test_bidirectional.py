"""The bidirectional layers, in the layouts where LiteRT's kernels are at fault. The other layout gives the answer."""

import numpy as np

from delegate.testing import all_cases
from delegate.testing.runner import check, reference_outputs


def case_named(name):
    return next(case for case in all_cases() if case.name == name).model()


def test_a_time_major_dynamic_range_rnn_goes_through_its_sequence_once(backend):
    usual, swapped = (case_named("bidirectional_rnn-dynamic_range") for _ in range(2))
    for model in usual, swapped:
        del model.nodes[0]
    swapped.nodes[0].options.timeMajor = True
    for tensor in swapped.inputs:
        tensor.shape = (tensor.shape[1], tensor.shape[0], tensor.shape[2])
    runs = []

    def expected(*inputs):
        runs.append([x.swapaxes(0, 1).copy() for x in inputs])
        return [y.swapaxes(0, 1) for y in reference_outputs(usual, runs)[-1]]

    swapped.expected = expected
    check(swapped, backend)


def test_each_item_of_a_batch_keeps_its_own_state_when_the_outputs_are_merged(backend):
    apart, merged = (case_named("bidirectional_lstm-float32-plain") for _ in range(2))
    merged.nodes[0].options.mergeOutputs = True
    del merged.nodes[0].outputs[1]
    runs = []

    def expected(*inputs):
        runs.append(inputs)
        return [np.concatenate(reference_outputs(apart, runs)[-1], axis=-1)]

    merged.expected = expected
    check(merged, backend)
