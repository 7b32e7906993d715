import numpy as np
import pytest

from edged.config.detect import DetectConfig
from edged.core.detections import Detections
from edged.core.labels import LabelMap
from edged.core.types import Size
from edged.detection.filters import DetectionFilter

LABEL_MAP = LabelMap(("person", "car", "dog"), 3)
DETECTIONS = Detections(
    np.array([[0, 0, 10, 40], [50, 60, 100, 100], [20, 20, 25, 25]], float),
    np.array([0.9, 0.7, 0.4], np.float32),
    np.arange(3),
)


@pytest.mark.parametrize(
    ("detect", "masks", "expected_class_ids"),
    [
        ({}, [], [0, 1]),
        ({"min_score": 0.7}, [], [0, 1]),
        ({"min_score": 0.1, "max_detections": 2}, [], [0, 1]),
        ({"labels": ["Car"]}, [], [1]),
        ({"labels": {"person": {"min_score": 0.95}, "dog": {"min_score": 0.3}}}, [], [2]),
        (
            {"min_score": 0.1, "min_area": 0.01, "labels": {"car": {"max_area": 0.1}, "dog": {}}},
            [],
            [],
        ),
        ({"min_ratio": 0.5}, [], [1]),
        ({"max_ratio": 0.5}, [], [0]),
        ({}, [[(0.5, 0.9), (1, 0.9), (1, 1), (0.5, 1)]], [0]),
        ({}, [[(0, 0), (0.2, 0), (0.2, 0.3), (0, 0.3)]], [0, 1]),
    ],
)
def test_filter_keeps_detections_within_limits(detect, masks, expected_class_ids):
    detection_filter = DetectionFilter(DetectConfig(**detect), LABEL_MAP, masks)
    assert (
        detection_filter.filter_detections(DETECTIONS, Size(100, 100)).class_ids.tolist()
        == expected_class_ids
    )


def test_decode_threshold_is_lowest_min_score_of_any_label():
    detect = DetectConfig(labels={"person": {"min_score": 0.8}, "dog": {"min_score": 0.3}})
    assert DetectionFilter(detect, LABEL_MAP).thresholds.min_score == 0.3


def test_child_labels_inherit_parent_limits_unless_overridden():
    tree = LabelMap(("animal", "dog", "terrier"), 3, (-1, 0, 1))
    detect = DetectConfig(labels={"terrier": {"min_score": 0.1}, "dog": {"min_score": 0.6}})
    assert DetectionFilter(detect, tree).filter_detections(
        DETECTIONS, Size(100, 100)
    ).class_ids.tolist() == [1, 2]


def test_rejection_reason_names_the_failed_limit():
    detect = DetectConfig(labels={"person": {"min_score": 0.95}, "car": {}})
    reasons = DetectionFilter(detect, LABEL_MAP).get_rejection_reasons(DETECTIONS, Size(100, 100))
    assert reasons == ["score 0.90 is below 0.95", None, "its label is not in detect.labels"]


def test_wildcard_label_applies_to_unlisted_labels():
    detect = DetectConfig(labels={"*": {"min_score": 0.3}, "person": {"min_score": 0.95}})
    kept = DetectionFilter(detect, LABEL_MAP).filter_detections(DETECTIONS, Size(100, 100))
    assert kept.class_ids.tolist() == [1, 2]


def test_merged_labels_are_reported_as_the_key_once():
    boxes = np.array([[0, 0, 50, 50], [1, 1, 50, 50], [60, 60, 90, 90]], float)
    detections = Detections(boxes, np.array([0.9, 0.8, 0.7], np.float32), np.array([2, 1, 2]))
    detect = DetectConfig(merge_labels={"Car": "dog"}, labels=["car"])
    kept = DetectionFilter(detect, LABEL_MAP).filter_detections(detections, Size(100, 100))
    assert kept.class_ids.tolist() == [1, 1]
    assert kept.boxes.tolist() == boxes[[0, 2]].tolist()


@pytest.mark.parametrize(
    "groups", [{"car": ["dog"], "person": ["Dog"]}, {"car": ["dog"], "dog": ["person"]}]
)
def test_label_in_two_merge_groups_is_rejected(groups):
    with pytest.raises(ValueError, match="expected each label in one group"):
        DetectConfig(merge_labels=groups)
