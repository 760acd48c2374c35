"""The kernels. Each has a template in a .cl file, and beside it the code that schedules it and fills it in."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable
from typing import Any

from delegate import lowering
from delegate.lowering import Primitive, Program, Storage
from delegate.lowering.optional import CombiningScatter

from ..target import Target
from . import attention, blockwise, contraction, elementwise, reduce, scan, top_k, window
from .kernel import Kernel

__all__ = ["KEPT", "Kernel", "kernel_for", "prepare"]

KEPT = (lowering.Attention, lowering.BlockwiseMatMul, CombiningScatter, lowering.Conv, lowering.DepthwiseConv)
"""The optional primitives that have kernels, and the convolutions, whose kernels can skip their padding."""

_REWRITES: dict[type[Primitive], Callable[[Any, Target], Iterable[Primitive]]] = {
    lowering.Map: elementwise.rewrite,
    lowering.Reduce: reduce.rewrite,
    lowering.Pool: window.rewrite_pool,
    lowering.Conv: contraction.rewrite_convolution,
    lowering.MatMul: contraction.rewrite_matmul,
    lowering.BlockwiseMatMul: blockwise.rewrite,
    lowering.TopK: top_k.rewrite,
}
_KERNELS: dict[type[Primitive], type[Kernel[Any, Any]]] = {
    lowering.Map: elementwise.MapKernel,
    lowering.Scatter: elementwise.ScatterKernel,
    CombiningScatter: elementwise.ScatterKernel,
    lowering.Reduce: reduce.ReduceKernel,
    lowering.Pool: window.PoolKernel,
    lowering.DepthwiseConv: window.DepthwiseKernel,
    contraction.Product: contraction.ProductKernel,
    blockwise.BlockwiseProduct: blockwise.BlockwiseKernel,
    lowering.Attention: attention.AttentionKernel,
    lowering.Scan: scan.ScanKernel,
    lowering.TopK: top_k.SelectionKernel,
    top_k.Merge: top_k.MergeKernel,
}


def prepare(program: Program, target: Target) -> Program:
    """Rewrite the primitives so that each is one launch of one kernel, whatever its schedule."""
    primitives: list[Primitive] = []
    for primitive in program.primitives:
        rewrite = _REWRITES.get(type(primitive))
        primitives += rewrite(primitive, target) if rewrite else [primitive]
    return dataclasses.replace(program, primitives=tuple(primitives))


def kernel_for(primitive: Primitive, target: Target, halves: frozenset[Storage] = frozenset()) -> Kernel[Any, Any]:
    return _KERNELS[type(primitive)](primitive, target, halves)
