"""Graphs of the layers in which most models spend their time."""

import dataclasses
from unittest import mock

import numpy as np

from delegate import Graph, Quantization, ops
from delegate.graph.ops import Activation
from delegate.testing import Kind
from delegate_backends.cpuacc import backend, compiler
from delegate_backends.cpuacc.target import StripSizes, chosen_target

WINDOW = {"padding": "same", "activation": Activation.RELU6}


class Layers:
    """Builds a graph of float32 or int8 layers with random weights, and draws its input."""

    def __init__(self, shape, dtype):
        self.graph, self.rng, self.kind = Graph(), np.random.default_rng(0), Kind.of(dtype)
        self.input = self.graph.input("x", shape, dtype, self.kind.quantization)
        self.feed = {"x": self.kind.random(shape, self.rng)}

    def conv(self, x, channels, size=1):
        return self._weighted(ops.Conv2D(**WINDOW), x, (channels, size, size, x.shape[3]), 0)

    def depthwise(self, x):
        return self._weighted(ops.DepthwiseConv2D(**WINDOW), x, (1, 3, 3, x.shape[3]), 3)

    def dense(self, x, channels):
        return self._weighted(ops.FullyConnected(), x, (channels, x.shape[-1]), 0)

    def apply(self, op, *inputs):
        return self.graph.apply(op, *inputs, quantization=self.kind.quantization)

    def finished(self, *results):
        for index, result in enumerate(results):
            self.graph.output(str(index), result)
        return self.graph

    def _weighted(self, op, x, shape, channel_axis):
        size = np.sqrt(3 * shape[channel_axis] / np.prod(shape))
        if self.kind.quantization is None:
            weights = self.graph.constant(self.rng.uniform(-size, size, shape).astype(np.float32))
        else:
            scales = Quantization(size / 127 * self.rng.uniform(0.5, 1.5, shape[channel_axis]), 0, channel_axis)
            weights = self.graph.constant(self.rng.integers(-127, 128, shape, np.int8), quantization=scales)
        return self.apply(op, x, weights)


def steps_for(graph, target, fast_math=False, float16=False):
    with mock.patch.object(compiler, "Linker") as linker:
        compiler.compile_graph(graph, target, fast_math, float16)
    return [step for block in linker.call_args.args[1] for step in block.steps]


def as_recent_zen():
    target = chosen_target()  # without Arm's float16, which fast math would prefer
    return dataclasses.replace(target, features=target.features - {"fullfp16"}, strips=StripSizes(), is_recent_zen=True)


def compile_as_for_recent_zen(monkeypatch):
    """Turns on, for any CPU, the methods that only such a one gains from."""
    monkeypatch.setattr(backend.CpuAcc, "cache_key", lambda self: None)
    monkeypatch.setattr(backend, "chosen_target", as_recent_zen)


def small_network(dtype):
    """A graph and its input. Each kernel has work for several threads, in extents that do not divide among them."""
    net = Layers((1, 48, 60, 3), dtype)
    first = net.conv(net.input, 40, 3)
    block = net.apply(ops.Add(), first, net.conv(net.depthwise(net.conv(first, 83)), 40))
    wide = net.conv(block, 67, 3)
    pooled = net.apply(ops.MaxPool((3, 3), stride=(2, 2)), wide)
    scores = net.dense(net.apply(ops.Mean((1, 2)), wide), 1001)
    return net.finished(block, pooled, scores), net.feed
