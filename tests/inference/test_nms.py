import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from edged.core.boxes import compute_iou
from edged.core.detections import Detections
from edged.inference.nms import apply_nms


@given(seed=st.integers(0, 2**32 - 1), iou_threshold=st.floats(0.1, 0.9))
def test_nms_keeps_exactly_the_boxes_that_no_kept_box_suppresses(seed, iou_threshold):
    random = np.random.default_rng(seed)
    top_left = random.uniform(-50, 100, (40, 2))
    boxes = np.hstack([top_left, top_left + random.uniform(20, 90, (40, 2))]).astype(np.float32)
    scores, class_ids = random.uniform(0.1, 1, 40).astype(np.float32), random.integers(3, size=40)
    kept = apply_nms(Detections(boxes, scores, class_ids), iou_threshold)
    is_suppressed = compute_iou(boxes[:, None], kept.boxes) > iou_threshold
    is_suppressed &= (class_ids[:, None] == kept.class_ids) & (scores[:, None] < kept.scores)
    assert sorted(scores[~is_suppressed.any(axis=1)], reverse=True) == kept.scores.tolist()
