"""Non-maximum suppression."""

import cv2
import numpy as np

from edged.core.detections import Detections

MAX_CANDIDATES = 10_000  # the highest-scoring ones; NMS takes quadratic time


def apply_nms(detections: Detections, iou_threshold: float) -> Detections:
    """Apply greedy NMS within each class. The result is sorted by descending score."""
    if len(detections) < 2:
        return detections
    # OpenCV takes xywh. Each class is offset along x, so that classes never overlap.
    xywh = detections.boxes.astype(np.float64)
    xywh[:, 2:] -= xywh[:, :2]
    xywh[:, 0] += detections.class_ids * (np.ptp(detections.boxes) + 1.0)
    indices = cv2.dnn.NMSBoxes(xywh, detections.scores, 0, iou_threshold, top_k=MAX_CANDIDATES)  # type: ignore[arg-type]
    return detections[np.asarray(indices, int)]
