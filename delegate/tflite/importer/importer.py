"""Builds a Graph from TFLite nodes, folding whatever is known before a run."""

from __future__ import annotations

from collections.abc import Sequence

from ...errors import DelegateError, GraphError, UnsupportedError
from ...graph import Tensor
from ..host.context import ABSENT
from ..host.subgraph import HostNode
from .bounded import translate_bounded
from .registry import Translate, translation_of
from .scales import require_moderate_scales
from .source import Scope, Source

_MAY_LACK_OUTPUTS = ("CALL_ONCE", "ASSIGN_VARIABLE", "IF")


class Importer(Scope):
    """Adds nodes to its graph one by one, and checks their results against what the model declares."""

    def add(self, node: HostNode, trial: Source | None = None) -> Source:
        """Translate a node, or raise DelegateError with the reason, in which case TFLite computes its outputs.

        `trial` is the node's translation from a provisional pass. It is reused if it was made from the same inputs.
        """
        is_as_tried = trial is not None and trial.host is node and not trial.has_guessed and self._has_inputs_of(trial)
        source = trial if trial and is_as_tried else self._translate(node)
        if is_as_tried:
            self.graph._extend(source.nodes)
        self.tensors.update(source.results)
        self.updated += source.updated
        self.lengths.update(source.lengths)
        return source

    def _translate(self, node: HostNode) -> Source:
        translate = translation_of(self.subgraph, node, self.backends)
        # WHILE drops unused outputs
        outputs = [index for index in node.outputs if index != ABSENT or node.op != "WHILE"]
        if not (outputs or node.op in _MAY_LACK_OUTPUTS) or any(self.subgraph.raw(i).is_variable for i in outputs):
            raise GraphError(f"{node.op} must have outputs, and no variable tensor among them")
        source, results = self._apply(translate, node)
        for added in source.nodes:
            require_moderate_scales(added)
        if len(results) != len(node.outputs):
            raise GraphError(f"{node.op} has {len(results)} outputs, but the model gives it {len(node.outputs)}")
        for position, tensor in enumerate(results):
            declared = source.output_type(position, tensor.shape) if node.outputs[position] in outputs else tensor.type
            if tensor.type != declared:
                raise UnsupportedError(f"{node.op} gives {tensor.type}, but the model declares {declared}")
        source.results.update(zip(node.outputs, results, strict=True))
        del source.scope  # so that a stored trial does not keep the whole graph alive
        return source

    def _apply(self, translate: Translate, node: HostNode) -> tuple[Source, Sequence[Tensor]]:
        if not self.lengths.keys().isdisjoint(node.inputs):
            try:
                return (source := Source(self, node)), translate_bounded(source, translate)
            except DelegateError as error:
                if not self.provisional:  # otherwise the node goes to a later partition, as `carried` is empty
                    problem = "at these shapes it cannot take rows whose number depends on the data"
                    raise UnsupportedError(f"{problem}: {error}") from None
        return (source := Source(self, node)), translate(source)

    def _has_inputs_of(self, trial: Source) -> bool:
        is_alike = all(self.tensor(index, seen) is seen for index, seen in trial.seen.items())
        return is_alike and not trial.saw_lengths
