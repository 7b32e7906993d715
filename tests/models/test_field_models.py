"""Files from users' repositories, on real images."""

import json

import pytest

from edged.core.errors import ModelError
from edged.graph.pass_id import PassId
from edged.sources.images import read_image
from tests.support.commands import run_cli, run_json_lines
from tests.support.images import count_matches
from tests.support.models import detect_objects, open_detector

# Name: the layout, the minimum mAP50, and the labels. Wrong decoding scores far less.
DETECTORS = {
    "nanodet_320": ("nanodet", 33, "coco"),
    "swift_yolo_person_int8": ("yolov5", 42, "[person]"),
}


@pytest.mark.parametrize(
    ("name", "is_optimized"),
    [("nanodet_320", True), ("swift_yolo_person_int8", True), ("swift_yolo_person_int8", False)],
)
def test_map50(corpus, name, is_optimized):
    layout, min_map50, labels = DETECTORS[name]
    path = corpus.get_field_model_path(name)
    settings = [f"model.labels={labels}", f"model.optimize={is_optimized}"]
    description = json.loads(run_cli("inspect", path, "--json", settings=settings).stdout)
    assert description["layout"] == layout
    assert (PassId.DECODE_FROM_HEAD in description["rewrites"]) == is_optimized
    [result] = run_json_lines("eval", corpus.COCO, "--json", "--model", path, settings=settings)
    assert result["map50"] > min_map50


@pytest.mark.parametrize("model_keys", [{}, {"optimize": False}, {"anchors": "retinanet"}])
def test_mediapipe_model_uses_the_anchors_in_its_metadata(corpus, model_keys):
    image = read_image(corpus.COCO / "images/000000059598.jpg")
    path = corpus.get_field_model_path("mediapipe_model_maker_int8")
    detections = detect_objects(path, image.to_rgb(image.size), 0.01, **model_keys)
    label, _, box = detections[0]
    assert label == "disk_drive"
    assert count_matches([205, 92, 436, 244], [box], iou=0.9)
    assert "background" not in {label for label, _, _ in detections}


@pytest.mark.parametrize(
    "model_keys", [{}, {"anchors": "yolov5"}, {"anchors": "yolov5", "labels": ["person"]}]
)
def test_pose_grids_with_reordered_channels_are_rejected(corpus, model_keys):
    with pytest.raises(ModelError, match=r"17 keypoints.* re-export"):
        open_detector(corpus.get_field_model_path("yolov5_pose_int8_rawgrid"), **model_keys)


@pytest.mark.parametrize(
    ("name", "ignored"),
    [("yolov8n_pose_192_st_nometa", "keypoints"), ("yolov8n_seg_256_full_integer_quant", "masks")],
)
def test_inspect_names_the_ignored_output(corpus, name, ignored):
    assert f"its {ignored}; edged reports" in run_cli("inspect", corpus.get_model_path(name)).stdout
