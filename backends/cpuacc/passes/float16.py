"""Runs layers in float16, which doubles the products per instruction on Arm cores that support it.

Fusion moves the conversion of an input into the layer that produces it, so tensors between such layers are float16 too.
A float16 sum has at most `MOST_FLOAT16_PRODUCTS` products. A longer one is split into such parts, which are added in
float32.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Collection
from typing import Any

import numpy as np

from delegate.graph import Graph, Node, ops
from delegate.graph.ops.control import inner_nodes
from delegate.graph.ops.convolution import Convolution
from delegate.lowering import Builder, Conv, DepthwiseConv, Load, MatMul, Program, View
from delegate.lowering.passes import block_pass
from delegate.tolerance import Tolerance

from ..codegen.instructions import FLOAT16_BITS, MOST_FLOAT16_PRODUCTS
from ..codegen.vector import FLOAT16, FLOAT32
from ..kernels.depthwise import MOST_TAPS
from ..target import Target
from .contractions import all_stored, depth_of, longest_part
from .winograd_forms import winograd_forms

ACCURACY = Tolerance(of_largest=0.02, absolute=1e-5)
_LEAST_CHANNELS = 8  # a register
_SHORTEST_PART = 32  # with shorter ones, adding them up costs what the products save
_LARGEST_WEIGHT = 2.0**-10, 2.0**10  # outside this range, weights or products may overflow or underflow float16


def is_layer(node: Node[Any]) -> bool:
    """Whether the node may use float16. Other products, as in Fourier transforms and recurrent ops, need float32."""
    is_product = isinstance(node.op, Convolution | ops.FullyConnected | ops.BatchMatMul)
    return is_product and all(tensor.dtype == FLOAT32 for tensor in node.inputs[:2])


def layer_names(graph: Graph) -> set[str]:
    return {each.name for node in graph.nodes for each in (node, *inner_nodes(node)) if is_layer(each)}


@block_pass
def in_float16(program: Program, target: Target, layers: Collection[str]) -> Program:
    builder = Builder()

    @functools.cache
    def converted(view: View) -> View:
        if view.is_constant:
            bits = all_stored(view).astype(FLOAT16).view(FLOAT16_BITS)
            return View.constant(bits).restride(view.shape, view.strides, view.offset)
        once = view.without_repeats()
        return builder.compute(once.shape, Load(once).cast(FLOAT16).bitcast(FLOAT16_BITS)).broadcast_to(view.shape)

    for primitive in program.primitives:
        builder.node_names = primitive.nodes
        if isinstance(primitive, Conv | DepthwiseConv | MatMul) and _gains(primitive, target, layers):
            primitive = primitive.replace(input=converted(primitive.input), weights=converted(primitive.weights))
        builder.emit(primitive)
    return dataclasses.replace(program, primitives=tuple(builder.primitives))


def _run_of(layer: Conv | MatMul) -> int:
    """How many of a sum's inputs are contiguous in memory."""
    if isinstance(layer, MatMul):
        return layer.input.shape[-1]
    _, _, columns, channels = layer.weights.shape
    return channels * (columns if layer.windows[1].dilation == layer.groups == 1 else 1)


def _gains(layer: Conv | DepthwiseConv | MatMul, target: Target, layers: Collection[str]) -> bool:
    x, weights = layer.input, layer.weights
    if not any(name in layers for name in layer.nodes) or x.is_constant or not weights.is_constant:
        return False
    if not x.dtype == weights.dtype == FLOAT32:
        return False
    if [form.outputs for form in winograd_forms(layer, target)] == [4, 4]:  # a quarter of the products saves more
        return False
    if isinstance(layer, DepthwiseConv):
        fits = depth_of(layer) <= MOST_TAPS
    else:
        part = longest_part(_run_of(layer), MOST_FLOAT16_PRODUCTS)
        fits = depth_of(layer) <= MOST_FLOAT16_PRODUCTS or part >= _SHORTEST_PART
    outputs = layer.output.shape[-1] // (layer.groups if isinstance(layer, Conv) else 1)
    least, most = _LARGEST_WEIGHT
    return fits and outputs >= _LEAST_CHANNELS and least <= np.abs(all_stored(weights)).max() <= most
