"""Ops that choose among overlapping boxes. A box is (top, left, bottom, right). On equal scores, the first box wins."""

from collections.abc import Sequence

from ...fields import dataclass
from ...tolerance import Tolerance
from ..op import Op, require, require_dtype, require_quantized, require_rank, require_same_dtype
from ..types import Tensor, TensorType

__all__ = ["DetectionPostProcess", "HardSuppression", "NonMaxSuppression"]


@dataclass(frozen=True, eq=False, repr=False)
class NonMaxSuppression(Op):
    """Repeatedly selects the best remaining box that scores above `score_threshold`.

    Each selection drops the boxes whose intersection over union with it reaches `iou_threshold`. A positive `sigma`
    also multiplies the other scores by exp(-iou² / (2 sigma)). The results are the indices and the scores, both padded
    with zeros to `max_outputs`, and their count. As in TFLite, a box with no area does not overlap itself, so it can be
    selected again.
    """

    max_outputs: int

    _tolerance = Tolerance(1e-6, absolute=1e-6)
    _arithmetic = "selection"

    def infer(
        self, boxes: Tensor, scores: Tensor, iou_threshold: Tensor, score_threshold: Tensor, sigma: Tensor | None = None
    ) -> tuple[TensorType, ...]:
        require_rank(scores, 1)
        require(boxes.shape == (scores.size, 4), "there must be one box of 4 coordinates for each score")
        scalars = [iou_threshold, score_threshold, *([] if sigma is None else [sigma])]
        for scalar in scalars:
            require_rank(scalar, 0)
        for tensor in (boxes, scores, *scalars):
            require_dtype(tensor, "float32")
        shape = (self.max_outputs,)
        return TensorType(shape, "int32"), TensorType(shape, "float32"), TensorType((), "int32")


class HardSuppression(NonMaxSuppression):
    """ONNX's variant: it has no sigma, an overlap must exceed the threshold, and no box is selected twice."""

    def check(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        require(len(inputs) == 4, "it takes no sigma")


@dataclass(frozen=True, eq=False, repr=False)
class DetectionPostProcess(Op):
    """The end of an SSD detector: decodes the boxes, and suppresses those that overlap a better one.

    Encodings are [1, anchors, 4 or more] and anchors [anchors, 4], both in the order (y, x, height, width), as are
    `scales`. Scores are [1, anchors, classes], optionally with a background class in front. Each anchor is ranked by
    its best score, and reported with its `classes_per_detection` best classes. If `detections_per_class` is given, each
    class is suppressed separately instead. The results are boxes, classes and scores, padded with zeros, and their
    count.
    """

    classes: int
    max_detections: int
    score_threshold: float
    iou_threshold: float
    scales: tuple[float, ...] = (10.0, 10.0, 5.0, 5.0)
    classes_per_detection: int = 1
    detections_per_class: int | None = None

    _tolerance = Tolerance(1e-6, absolute=1e-6)
    _arithmetic = "selection"

    def infer(self, encodings: Tensor, scores: Tensor, anchors: Tensor) -> tuple[TensorType, ...]:
        for tensor, rank in ((encodings, 3), (scores, 3), (anchors, 2)):
            require_rank(tensor, rank)
            require_dtype(tensor, "float32", "uint8")
            if tensor.dtype.kind != "f":
                require_quantized(tensor)
        require_same_dtype(encodings, anchors)
        require(anchors.size and anchors.shape[1] == 4 <= encodings.shape[2], "a box needs 4 coordinates")
        require(encodings.shape[:2] == scores.shape[:2] == (1, anchors.shape[0]), "there must be one row per anchor")
        require(scores.shape[2] - self.classes in (0, 1), f"the scores are not those of {self.classes} classes")
        limits = (self.classes, self.max_detections, self.classes_per_detection, self.detections_per_class)
        require(all(limit is None or limit > 0 for limit in limits), "the counts must be positive")
        require(0 < self.iou_threshold <= 1, "the overlap threshold must lie above 0, and at most at 1")
        require(len(self.scales) == 4 and all(self.scales), "there must be 4 scales, none of them 0")
        rows = self.max_detections * self.classes_per_detection
        return tuple(TensorType(shape, "float32") for shape in ((1, rows, 4), (1, rows), (1, rows), (1,)))
