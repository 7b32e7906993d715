"""Infers from the probe what the channels of a raw anchor grid contain.

On the background, an anchor's x and y logits are near 0, and its objectness is far below 0.
"""

import numpy as np

from edged.core.errors import ConfigKeyError
from edged.core.types import Array
from edged.inference.tensors import TensorView
from edged.models.layouts.context import LayoutContext
from edged.models.layouts.feature_maps import YOLO_ANCHORS_PER_CELL, FeatureMap

MIN_ROW_WIDTH = 6  # a box, an objectness and one class
_MAX_OFFSET_LOGIT, _MAX_OBJECTNESS_LOGIT = 1.5, -1.5  # of the median over a grid's cells
_COCO_POSE_WIDTH = 1 + 17 * 3  # one class, then x, y and visibility of each keypoint
_MIN_KEYPOINT_WIDTH = 8
# A cell has about one positive class logit, but about half of its keypoint offsets are positive.
_MAX_POSITIVE_CLASS_COUNT, _MAX_POSITIVE_CLASS_FRACTION = 2.5, 0.2


def infer_anchor_count(context: LayoutContext, map_: FeatureMap) -> int | None:
    """Return the number of anchors per cell, or None if the probe is absent or constant.

    It is 0 if the channels are not rows of a box, an objectness and classes.
    """
    values = context.get_varying_probe_values(map_.view)
    if values is None:
        return None
    width, dims = len(map_), context.get_dims(map_.view.output_index)
    counts = [width // dims[-1]] if len(dims) == 4 else range(width // MIN_ROW_WIDTH, 0, -1)
    for count in (count for count in counts if width % count == 0):
        if width // count >= MIN_ROW_WIDTH and _has_background_rows(values, count, map_):
            return count
    return 0


def format_invalid_channels(map_: FeatureMap) -> str:
    """Return the error message for a grid whose inferred anchor count is 0."""
    is_pose = len(map_) == YOLO_ANCHORS_PER_CELL * (5 + _COCO_POSE_WIDTH)
    contents = "a pose model's raw grids (1 class, 17 keypoints)" if is_pose else "raw grids"
    return (
        f"its outputs have the shapes of {contents}, but the channels are not x, y, width, height "
        "and an objectness logit: on the probe image, no objectness is low on the background. The "
        "export has reordered or transformed them; re-export the model with its box decoding."
    )


def _has_background_rows(values: Array, anchor_count: int, map_: FeatureMap) -> bool:
    row_width = len(map_) // anchor_count
    if map_.anchor_major:
        medians = np.median(values.reshape(anchor_count, -1, row_width), axis=1)
    else:
        medians = np.median(values.reshape(-1, anchor_count, row_width), axis=0)
    has_offsets = np.abs(medians[:, :2]).max() < _MAX_OFFSET_LOGIT
    return bool(has_offsets and medians[:, 4].max() < _MAX_OBJECTNESS_LOGIT)


def find_class_columns(context: LayoutContext, rows: TensorView) -> tuple[int, int]:
    """Return the start and stop of the class logits in `rows`, which excludes any keypoints."""
    values = context.get_varying_probe_values(rows.slice_columns(5))
    width = len(rows) - 5
    if values is None or width <= _MIN_KEYPOINT_WIDTH or context.label_count == width:
        return 5, len(rows)
    positive_count = (values > 0).sum(axis=1).mean()
    if positive_count <= max(_MAX_POSITIVE_CLASS_COUNT, _MAX_POSITIVE_CLASS_FRACTION * width):
        return 5, len(rows)
    class_count = context.label_count or (1 if width == _COCO_POSE_WIDTH else width)
    if class_count >= width:
        raise ConfigKeyError(
            ("model", "labels"),
            f"of the {width} channels after the objectness, {positive_count:.0f} are positive per "
            "cell on the probe image, so some are keypoints. List the class names, which "
            "determines how many are classes.",
        )
    # YOLO-Pose has its classes before the keypoints, and YOLO5Face after them.
    is_pose = width - class_count == _COCO_POSE_WIDTH - 1
    first, last = values[:, :class_count], values[:, -class_count:]
    if np.median(last.max(axis=1)) > np.median(first.max(axis=1)) and not is_pose:
        return len(rows) - class_count, len(rows)
    return 5, 5 + class_count
