import numpy as np

from edged.core.detections import Detections, concatenate_detections
from edged.core.labels import LabelMap

LABEL_MAP = LabelMap(("Animal", "dog", "car"), 3, (-1, 0, -1))


def test_selection_keeps_rows_aligned():
    boxes = np.arange(12).reshape(3, 4)
    detections = Detections(
        boxes, np.array([0.2, 0.9, 0.5]), np.arange(3), np.array([7, 8, 9]), LABEL_MAP
    )
    ranked = detections.sort_by_score()
    assert (ranked.labels, ranked.tracker_ids.tolist()) == (["dog", "car", "Animal"], [8, 9, 7])
    assert ranked.boxes.tolist() == boxes[[1, 2, 0]].tolist()
    joined = concatenate_detections([ranked[:1], Detections.create_empty(), ranked[2:]])
    assert joined.labels == ["dog", "Animal"]


def test_label_matches_in_any_case_and_includes_descendants():
    assert LABEL_MAP.get_class_ids(" ANIMAL ") == [0, 1]
    assert LABEL_MAP.get_canonical_label("animal") == "Animal"
    assert LabelMap(class_count=2).get_class_ids("1") == [1]
    assert LabelMap(class_count=2).get_class_ids("2") == []
