"""Ops that choose among overlapping boxes."""

from collections.abc import Sequence

from ....graph import Tensor, ops
from ..registry import imports
from ..source import Source


@imports("NON_MAX_SUPPRESSION_V4", newest_version=1)
def hard_suppression(node: Source) -> Sequence[Tensor]:
    indices, _, count = _suppression(node, 0, 1, 3, 4)
    return indices, count


@imports("NON_MAX_SUPPRESSION_V5", newest_version=1)
def soft_suppression(node: Source) -> Sequence[Tensor]:
    return _suppression(node, 0, 1, 3, 4, 5)


def _suppression(node: Source, *positions: int) -> Sequence[Tensor]:
    max_outputs = node.integer(2, guess=node.input(1).size)  # guess the worst case: all the boxes
    return node.apply(ops.NonMaxSuppression(max_outputs), *map(node.input, positions))


@imports("TFLite_Detection_PostProcess", newest_version=1, custom=True)
def detection_post_process(node: Source) -> Sequence[Tensor]:
    regular = node.custom_option("use_regular_nms", bool, default=False)
    op = ops.DetectionPostProcess(
        classes=node.custom_option("num_classes", int),
        max_detections=node.custom_option("max_detections", int),
        score_threshold=node.custom_option("nms_score_threshold", float, default=0.0),
        iou_threshold=node.custom_option("nms_iou_threshold", float),
        scales=tuple(node.custom_option(f"{name}_scale", float) for name in "yxhw"),
        classes_per_detection=node.custom_option("max_classes_per_detection", int),
        detections_per_class=node.custom_option("detections_per_class", int, default=100) if regular else None,
    )
    return node.apply(op, *node.inputs())
