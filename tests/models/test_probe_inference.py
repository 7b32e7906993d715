"""Layouts and faults that only the statistics of the probe outputs show.

Each file returns one known object on a background with the distribution of a trained model's.
"""

import numpy as np
import pytest
from pytest import approx

from edged.config.model import ModelConfig
from edged.core.errors import ConfigKeyError, ModelError
from edged.graph import ops
from edged.graph.ir import Graph
from edged.graph.serialization import parse_graph, serialize_graph
from edged.models.loader import load_model
from edged.sources.synthetic import render_street
from tests.support.commands import DEMO_MODEL
from tests.support.images import make_solid_image
from tests.support.models import detect_objects, make_quantized_spec, write_constant_model
from tests.support.yolo_graph import make_float_constant

SIZE = 128
IMAGE = make_solid_image(SIZE, SIZE)
BOX = [30, 40, 90, 80]


@pytest.fixture
def write_model(tmp_path):
    def write(*outputs, **options):
        batches = (output[None] for output in outputs)
        path = tmp_path / "m.tflite"
        return write_constant_model(path, *batches, shape=(1, SIZE, SIZE, 3), **options)

    return write


def expect_detection(label, box=BOX):
    return [(label, approx(0.9, abs=0.02), approx(box, abs=1))]


def get_ignored_output(path, **model_keys):
    return load_model(ModelConfig(path=str(path), **model_keys)).cpu.spec.ignored_output


def make_dense_boxes(anchor_count=1):
    """Return (n, 4) cxcywh boxes in pixels, one near each cell. Row 0 is BOX."""
    centers = [
        (np.indices((SIZE // stride,) * 2)[::-1].reshape(2, -1).T + 0.5) * stride
        for stride in (8, 16, 32)
    ]
    centers = np.concatenate(centers).repeat(anchor_count, axis=0)
    boxes = np.hstack([centers, np.random.default_rng(0).uniform(8, 40, centers.shape)])
    boxes[0] = [60, 60, 60, 40]
    return boxes


def make_scores(row_count, class_count=1, class_id=0):
    scores = np.random.default_rng(1).uniform(0, 0.01, (row_count, class_count))
    scores[0, class_id] = 0.9
    return scores


def make_keypoints(boxes, count, has_visibility):
    random = np.random.default_rng(2)
    points = boxes[:, None, :2] + random.normal(0, 5, (len(boxes), count, 2))
    visibility = random.random((len(boxes), count, int(has_visibility)))
    return np.dstack([points, visibility]).reshape(len(boxes), -1)


@pytest.mark.parametrize("family", ["yolov8-pose", "yolo-pose", "yolo5face"])
def test_decoded_keypoints_are_not_read_as_classes(write_model, family):
    boxes = make_dense_boxes(1 if family == "yolov8-pose" else 3)
    scores, ones = make_scores(len(boxes)), np.ones((len(boxes), 1))
    columns = {
        "yolov8-pose": [make_keypoints(boxes, 17, has_visibility=True)],
        "yolo-pose": [ones, make_keypoints(boxes, 17, has_visibility=True)],
        "yolo5face": [make_keypoints(boxes, 5, has_visibility=False), ones],
    }[family]
    path = write_model(np.hstack([boxes, scores, *columns]))
    assert detect_objects(path, IMAGE) == expect_detection("0")
    assert get_ignored_output(path) == "keypoints"


def test_percent_scores_are_scaled(write_model):
    boxes = make_dense_boxes(3)
    classes = np.tile([2, 100], (len(boxes), 1))
    output = np.hstack([boxes, 100 * make_scores(len(boxes)), classes])
    path = write_model(output, output_type=make_quantized_spec("int8", 0.6, -128))
    assert detect_objects(path, IMAGE) == expect_detection("1")
    assert get_ignored_output(path) is None


def make_nanodet_level(stride, has_object):
    """Return (cells, 3) scores and (cells, 32) distributions."""
    side = SIZE // stride
    scores, logits = (
        make_scores(side**2, 3, 2),
        np.random.default_rng(3).normal(size=(side**2, 4, 8)),
    )
    scores[0] = 0
    if has_object:  # in cell (3, 2)
        scores[2 * side + 3, 2] = 0.9
        logits[2 * side + 3] = 20 * np.eye(8)[[1, 2, 3, 4]]
    return scores, logits.reshape(-1, 32)


@pytest.mark.parametrize(
    ("strides", "form", "box"),
    [
        ((8, 16, 32), "one output", [40, 8, 104, 104]),
        ((8, 16, 32), "one per level", [40, 8, 104, 104]),
        ((8, 16, 32), "two per level", [40, 8, 104, 104]),
        ((8, 16, 32, 64), "one output", [32, 0, 96, 96]),
    ],
)
def test_nanodet(write_model, strides, form, box):
    levels = [make_nanodet_level(stride, has_object=stride == 16) for stride in strides]
    outputs = {
        "one output": [np.vstack(list(map(np.hstack, levels)))],
        "one per level": list(map(np.hstack, levels)),
        "two per level": [output for level in levels for output in level],
    }[form]
    assert detect_objects(write_model(*outputs), IMAGE) == expect_detection("2", box)


def make_raw_grids(class_logits, keypoint_width=0, has_classes_last=False):
    """Return YOLOv5 grids. The object is in cell (3, 2) at stride 16, of the 30x61 anchor."""
    random, grids = np.random.default_rng(4), []
    for side in (16, 8, 4):
        cells = (side, side, 3)
        boxes, objectness = random.normal(0, 0.5, (*cells, 4)), random.normal(-8, 1, (*cells, 1))
        if side == 8:
            boxes[2, 3, 0], objectness[2, 3, 0] = 0, np.log(9)
        rest = [np.tile(class_logits, (*cells, 1)), random.normal(size=(*cells, keypoint_width))]
        rows = np.concatenate([boxes, objectness, *rest[:: -1 if has_classes_last else 1]], axis=3)
        grids.append(rows.reshape(side, side, -1))
    return grids


@pytest.mark.parametrize(
    ("grids", "labels", "label"),
    [
        (make_raw_grids([6], 51), None, "0"),
        (make_raw_grids([-6, 6], 12), ["cat", "dog"], "dog"),
        (make_raw_grids([6], 10, has_classes_last=True), ["face"], "face"),
    ],
    ids=["person", "animals", "face"],
)
def test_raw_keypoints_are_not_read_as_classes(write_model, grids, labels, label):
    path, model_keys = write_model(*grids), {"anchors": "yolov5", "labels": labels}
    expected = expect_detection(label, [41, 9.5, 71, 70.5])
    assert detect_objects(path, IMAGE, **model_keys) == expected
    assert get_ignored_output(path, **model_keys) == "keypoints"


def test_raw_keypoints_of_unknown_count_require_labels(write_model):
    with pytest.raises(ConfigKeyError, match=r"model\.labels: .* some are keypoints"):
        detect_objects(write_model(*make_raw_grids([-6, 6], 12)), anchors="yolov5")


@pytest.mark.parametrize(
    ("anchors", "message"),
    [
        (
            None,
            "List the 9 width and height pairs, or name a preset: yolov3, yolov4, yolov5, yolov7",
        ),
        ([[30, 60]] * 3, "there are 3 anchors; expected 9"),
        ([[1.2, 1.6]] * 9, r"median box is 1\.\d+ pixels .* Check that model\.anchors"),
        ([[900, 900]] * 9, r"median box is \d+ pixels .* Check that model\.anchors"),
    ],
)
def test_wrong_anchors_are_rejected(write_model, anchors, message):
    with pytest.raises((ModelError, ConfigKeyError), match=message):
        detect_objects(write_model(*make_raw_grids([-6, 6])), anchors=anchors)


@pytest.mark.parametrize(
    ("unit", "limit", "message"),
    [
        (1, 1.0, r"clips \d+% of the box coordinates at 1 "),
        (1, 12.0, r"clips \d+% of the box coordinates at 12 "),
        (SIZE, 0.6, r"clips box coordinates at 0\.6"),
    ],
)
def test_output_range_that_clips_boxes_is_rejected(write_model, unit, limit, message):
    boxes = make_dense_boxes() / unit
    output = np.hstack([boxes, make_scores(len(boxes))]).T
    path = write_model(output, output_type=make_quantized_spec("int8", limit / 255, -128))
    with pytest.raises(ModelError, match=f"{message}.* Re-export the model with float outputs"):
        detect_objects(path, optimize=False)


def test_boxes_clipped_before_a_float_output_are_rejected(write_model):
    boxes = make_dense_boxes().clip(max=12)
    with pytest.raises(ModelError, match=r"box centers span \d% of the input's width"):
        detect_objects(write_model(np.hstack([boxes, make_scores(len(boxes))]).T), optimize=False)


def test_dfl_head_with_a_channel_count_divisible_by_three_needs_no_anchors(write_model):
    random = np.random.default_rng(5)
    levels = [random.normal([0] * 64 + [-9, -9], size=(side, side, 66)) for side in (16, 8, 4)]
    levels[1][2, 3] = [*20 * np.eye(16)[[1, 2, 3, 4]].ravel(), -9, np.log(9)]
    assert detect_objects(write_model(*levels), IMAGE) == expect_detection("1", [40, 8, 104, 104])


def write_modified_demo_model(path, row_gains, output_type=None):
    """Scale the rows of the demo model's (1, 7, n) output, and optionally quantize it."""
    graph = parse_graph(DEMO_MODEL.read_bytes())
    gains = make_float_constant(np.reshape(row_gains, (1, 7, 1)))
    output = ops.apply_binary_op("MUL", ops.convert_to_float(graph.outputs[0]), gains)
    output = ops.convert_like(output, output_type) if output_type else output
    path.write_bytes(serialize_graph(Graph(graph.inputs, [output])))
    return path


def assert_matches_demo_model(path, **model_keys):
    expected = detect_objects(DEMO_MODEL, render_street(4), **model_keys)
    actual = detect_objects(path, render_street(4), **model_keys)
    assert len(actual) == len(expected) > 0
    for (_, score, box), (_, expected_score, expected_box) in zip(actual, expected, strict=True):
        assert (score, box) == (approx(expected_score, abs=0.01), approx(expected_box, abs=1))


@pytest.mark.parametrize("optimize", [True, False])
def test_percent_scores_without_objectness_are_found_in_the_graph(tmp_path, optimize):
    path = write_modified_demo_model(tmp_path / "m.tflite", [1] * 4 + [100] * 3)
    assert_matches_demo_model(path, optimize=optimize)


def test_clipped_boxes_are_recovered_by_the_suggested_fix(tmp_path):
    output_type = make_quantized_spec("int8", 2 / 255, -128)
    path = write_modified_demo_model(tmp_path / "m.tflite", [640] * 4 + [1] * 3, output_type)
    with pytest.raises(ModelError, match=r"clips .* Set model\.optimize: true"):
        detect_objects(path, optimize=False)
    assert_matches_demo_model(path)


def test_wrong_configured_layout_is_rejected_with_the_inferred_one(corpus):
    with pytest.raises(ModelError, match=r"Remove model\.layout: .* the outputs fit yolox"):
        detect_objects(corpus.get_model_path("yolox_nano_416_nchw_fp16"), layout="yolov5")
