"""The kernels. Each has a template in a .cl file, and beside it the code that schedules it and fills it in."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from delegate import lowering
from delegate.lowering import Primitive, Program, Storage
from delegate.lowering.optional import CombiningScatter

from ..target import Target
from . import attention, blockwise, contraction, dots, elementwise, reduce, scan, splitting, top_k, window
from .chain import ChainKernel, chained
from .kernel import Kernel

__all__ = ["KEPT", "ChainKernel", "Kernel", "chained", "kernel_for", "prepare"]

KEPT = (lowering.Attention, lowering.BlockwiseMatMul, CombiningScatter, lowering.Conv, lowering.DepthwiseConv)
"""The primitives that lowering should not expand: optional ones with kernels, and convolutions that skip padding."""

Rewrites = Mapping[type[Primitive], Callable[[Any, Target], Iterable[Primitive]]]
_SHARINGS: Rewrites = {lowering.Reduce: reduce.rewrite, lowering.Pool: window.rewrite_pool}
_REWRITES: Rewrites = {
    lowering.Map: elementwise.rewrite,
    lowering.Conv: contraction.rewrite_convolution,
    lowering.MatMul: contraction.rewrite_matmul,
    lowering.BlockwiseMatMul: blockwise.rewrite,
    lowering.DepthwiseConv: window.rewrite_depthwise,
    lowering.TopK: top_k.rewrite,
}
_PACKINGS: Rewrites = {contraction.Product: dots.rewrite}
_KERNELS: dict[type[Primitive], type[Kernel[Any, Any]]] = {
    lowering.Map: elementwise.MapKernel,
    lowering.Scatter: elementwise.ScatterKernel,
    CombiningScatter: elementwise.ScatterKernel,
    lowering.Reduce: reduce.ReduceKernel,
    reduce.ResumedReduce: reduce.ReduceKernel,
    lowering.Pool: window.PoolKernel,
    lowering.DepthwiseConv: window.DepthwiseKernel,
    contraction.Product: contraction.ProductKernel,
    dots.DotProduct: dots.DotProductKernel,
    blockwise.BlockwiseProduct: blockwise.BlockwiseKernel,
    lowering.Attention: attention.AttentionKernel,
    lowering.Scan: scan.ScanKernel,
    scan.ResumedScan: scan.ScanKernel,
    lowering.TopK: top_k.SelectionKernel,
    top_k.Merge: top_k.MergeKernel,
}


def prepare(program: Program, target: Target) -> Program:
    """Rewrite the primitives so that each is one launch of one kernel, whatever its schedule."""

    def rewritten(primitives: Iterable[Primitive], rewrites: Rewrites) -> Iterator[Primitive]:
        for primitive in primitives:
            rewrite = rewrites.get(type(primitive))
            yield from rewrite(primitive, target) if rewrite else [primitive]

    # First spread long loops over work-items, so that only what is still too long is split into several kernels.
    shared = rewritten(program.primitives, _SHARINGS)
    parts = (part for primitive in shared for part in splitting.bounded(primitive, target))
    return dataclasses.replace(program, primitives=tuple(rewritten(rewritten(parts, _REWRITES), _PACKINGS)))


def kernel_for(primitive: Primitive, target: Target, halves: frozenset[Storage] = frozenset()) -> Kernel[Any, Any]:
    """The kernel that runs a primitive from `prepare`. `halves` are the storages that are kept as float16."""
    return _KERNELS[type(primitive)](primitive, target, halves)
