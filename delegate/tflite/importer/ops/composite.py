"""STABLEHLO_COMPOSITE, which calls another subgraph: its decomposition.

That is always inlined, whatever the composite's name. The passes then find attention and normalisation in its nodes,
and so cannot come to compute something else than the interpreter would.
"""

from __future__ import annotations

from collections.abc import Sequence

from ....graph import Tensor
from ...host.subgraph import COMPOSITE
from ..inlining import Inliner
from ..registry import imports
from ..source import Source


@imports(COMPOSITE, newest_version=1)
def composite(node: Source) -> Sequence[Tensor]:
    (decomposition,) = node.scope.subgraph.callees_of(node.host)
    inliner = Inliner(node, decomposition, "decomposition")
    results = inliner.call(
        [node._tensor(position) for position in range(len(node.host.inputs))], len(node.host.outputs)
    )
    node.nodes += (added for source in inliner.sources for added in source.nodes)
    return results
