"""STABLEHLO_COMPOSITE, which calls another subgraph: its decomposition.

The decomposition is always inlined, whatever the composite's name. The passes then find attention and normalisation in
its nodes, so the result cannot differ from what the interpreter would compute.
"""

from __future__ import annotations

from collections.abc import Sequence

from ....graph import Tensor
from ...host.subgraph import COMPOSITE
from ..inlining import inline
from ..registry import imports
from ..source import Source


@imports(COMPOSITE, newest_version=1)
def composite(node: Source) -> Sequence[Tensor]:
    (decomposition,) = node.scope.subgraph.callees_of(node.host)
    operands = [node._tensor(position) for position in range(len(node.host.inputs))]
    return inline(node, decomposition, "decomposition", operands)
