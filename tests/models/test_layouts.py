"""Decodes each layout from a real file that encodes one known box by its paper's formula."""

import math

import numpy as np
import pytest
from pytest import approx

from edged.core.errors import ConfigKeyError, ModelError
from tests.support.images import make_solid_image
from tests.support.models import detect_objects, make_quantized_spec, write_constant_model

FULL_HD = make_solid_image(1920, 1080)
# One box in a 640x640 input: as normalized cxcywh, as xyxy, and as xyxy in FULL_HD.
CXCYWH, XYXY, FRAME_BOX = [0.5, 0.5, 0.15625, 0.09375], [270, 290, 370, 350], [810, 450, 1110, 630]


def logit(probability):
    return math.log(probability / (1 - probability))


def make_output(row_count, *values, row=7, fill=0.0):
    output = np.full((1, row_count, len(values)), fill, np.float32)
    output[0, row] = values
    return output


def to_channels_first(output):
    return output.swapaxes(1, 2)


def expect_detection(label, score, box, tolerance_px=0.5):
    return [(label, approx(score, abs=0.01), approx(box, abs=tolerance_px))]


@pytest.fixture
def write_model(tmp_path):
    return lambda *outputs, **options: write_constant_model(
        tmp_path / "m.tflite", *outputs, **options
    )


@pytest.mark.parametrize("shape", [(1, 640, 640, 3), (1, 3, 640, 640)])
@pytest.mark.parametrize(
    ("outputs", "label"),
    [
        pytest.param([to_channels_first(make_output(8400, *CXCYWH, 0.9))], "0", id="v8, one class"),
        pytest.param(
            [to_channels_first(make_output(8400, *CXCYWH, 0.1, 0.9))], "1", id="v8, six values"
        ),
        pytest.param(
            [to_channels_first(make_output(8400, 320, 320, 100, 60, 0, 0.9))], "1", id="v8, pixels"
        ),
        pytest.param([make_output(8400, *CXCYWH, *[0] * 79, 0.9)], "79", id="v8, rows last"),
        pytest.param([make_output(25200, *CXCYWH, 0.9, 1)], "0", id="v5, six values"),
        pytest.param([make_output(25200, *CXCYWH, 0.95, 0.1, 0.9 / 0.95)], "1", id="v5"),
        pytest.param([make_output(300, *XYXY, 0.9, 17)], "17", id="end to end, pixels"),
        pytest.param([make_output(300, *np.divide(XYXY, 640), 0.9, 17)], "17", id="end to end"),
        pytest.param(
            [make_output(8400, 0, 0.9, 0), to_channels_first(make_output(8400, *CXCYWH))],
            "1",
            id="split",
        ),
        pytest.param(
            [
                make_output(8400, *XYXY),
                make_output(8400, 0.9)[..., 0],
                make_output(8400, 5)[..., 0],
            ],
            "5",
            id="split with classes",
        ),
    ],
)
def test_decoded_box_maps_to_frame_after_empty_frame(write_model, outputs, label, shape):
    path = write_model(*outputs, shape=shape, is_gated=True)
    assert detect_objects(path, make_solid_image(1920, 1080, 0)) == []
    assert detect_objects(path, FULL_HD) == expect_detection(label, 0.9, FRAME_BOX)


def test_rectangular_input(write_model):
    path = write_model(
        to_channels_first(make_output(5040, 0.5, 0.5, 100 / 640, 60 / 384, 0.9)),
        shape=(1, 384, 640, 3),
    )
    assert detect_objects(path, FULL_HD) == expect_detection("0", 0.9, FRAME_BOX)


def test_yolox_offsets_and_log_sizes(write_model):
    row = 6400 + 19 * 40 + 19  # stride 16, cell (19, 19)
    values = [1, 1, math.log(100 / 16), math.log(60 / 16), 0.9, *[0] * 79, 1]
    assert detect_objects(
        write_model(make_output(8400, *values, row=row)), FULL_HD
    ) == expect_detection("79", 0.9, FRAME_BOX)


def make_dfl_logits(*distances):
    logits = np.full((4, 16), -20.0)
    logits[range(4), distances] = 0
    return logits.ravel()


def test_distribution_boxes_with_logits(write_model):
    row = 6400 + 10 * 40 + 20  # its center is (328, 168)
    boxes = make_output(8400, *make_dfl_logits(1, 2, 3, 4), row=row)
    logits = make_output(8400, -9, logit(0.8), row=row, fill=-9)
    expected = expect_detection("1", 0.8, [312, 136, 376, 232])
    assert detect_objects(write_model(logits, boxes)) == expected
    assert detect_objects(write_model(boxes, logits, logits.max(axis=2, keepdims=True))) == expected
    assert (
        detect_objects(write_model(to_channels_first(np.concatenate([boxes, logits], axis=2))))
        == expected
    )


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 3, 1, 2)])
def test_raw_head_with_outputs_per_level(write_model, order):
    boxes = [np.zeros((1, side, side, 64)) for side in (80, 40, 20)]
    classes = [np.full((1, side, side, 80), -9.0) for side in (80, 40, 20)]
    boxes[0][0, 10, 20], classes[0][0, 10, 20, 3] = make_dfl_logits(1, 2, 3, 4), logit(0.8)
    path = write_model(*(output.transpose(order) for output in classes + boxes))
    assert detect_objects(path) == expect_detection("3", 0.8, [156, 68, 188, 116])


def make_grid_output(side, anchor_count, class_count, cell, anchor_index, values):
    output = np.full((1, side, side, anchor_count, 5 + class_count), -9.0)
    output[0, cell[1], cell[0], anchor_index] = values
    return output.reshape(1, side, side, -1)


@pytest.mark.parametrize(
    ("model_keys", "box"),
    [
        ({"anchors": "yolov3-tiny"}, [120 - 135, 208 - 84.5, 120 + 135, 208 + 84.5]),
        ({"anchors": "1,1, 2,2, 3,3, 4,4, 50,40, 6,6"}, [70, 188, 170, 228]),
        ({"anchors": "yolov4-tiny"}, [120.4 - 135, 208 - 84.5, 120.4 + 135, 208 + 84.5]),
        ({"anchors": [[30, 40]] * 6, "layout": "yolov5-grid"}, [101.3, 188, 154.7, 228]),
    ],
)
def test_anchor_grids(write_model, model_keys, box):
    values = [logit(0.75), 0, math.log(2), 0, logit(0.9), -9, 9]
    coarse, fine = make_grid_output(13, 3, 2, (3, 6), 1, values), np.full((1, 26, 26, 21), -9.0)
    path = write_model(coarse, fine, shape=(1, 416, 416, 3))
    assert detect_objects(path, make_solid_image(416, 416), **model_keys) == expect_detection(
        "1", 0.9, np.clip(box, 0, 416), 0.1
    )


def test_yolov2_uses_cell_anchors_and_softmax(write_model):
    values = [0, 0, 0, 0, 9, 0, math.log(3)]
    path = write_model(make_grid_output(13, 2, 2, (6, 6), 1, values), shape=(1, 416, 416, 3))
    detections = detect_objects(path, make_solid_image(832, 416), anchors=[[1, 1], [3, 2]])
    assert detections == expect_detection("1", 0.75, [320, 176, 512, 240])


@pytest.mark.parametrize(
    ("min_score", "label", "score"),
    [(0.3, "terrier", 0.9 * 0.8 * 0.6), (0.5, "dog", 0.9 * 0.8), (0.8, "animal", 0.9)],
)
def test_hierarchy_returns_most_specific_label_above_min_score(
    write_model, tmp_path, min_score, label, score
):
    tree = tmp_path / "9k.tree"
    tree.write_bytes(b"animal -1\r\nvehicle -1\r\ncat 0\r\ndog 0\r\nterrier 3\r\npug 3\r\n\r\n")
    values = [0, 0, 0, 0, 9, *np.log([0.9, 0.1, 0.2, 0.8, 0.6, 0.4])]
    path = write_model(make_grid_output(13, 3, 6, (6, 6), 0, values), shape=(1, 416, 416, 3))
    [detection] = detect_objects(path, min_score=min_score, anchors="yolo9000", tree=str(tree))
    assert detection[:2] == (label, approx(score, abs=0.01))


def make_yolov1_cells():
    """The second box of cell (2, 3) is a quarter of the image wide, and of class 11."""
    boxes, classes = np.zeros((7, 7, 2, 5)), np.full((7, 7, 20), 0.01)
    boxes[3, 2, 1], classes[3, 2, 11] = [0.5, 0.25, 0.5, 0.4, 0.9], 0.8
    return boxes, classes


@pytest.mark.parametrize("form", ["planes", "grid", "flat", "score first"])
def test_yolov1_value_orders(write_model, form):
    boxes, classes = make_yolov1_cells()
    paper = np.dstack([boxes.reshape(7, 7, 10), classes])
    output, order = {
        "planes": (np.concatenate([classes, boxes[..., 4], boxes[..., :4]], axis=None), "auto"),
        "grid": (paper, "auto"),
        "flat": (paper.ravel(), "box-first"),
        "score first": (
            np.dstack([classes, np.roll(boxes, 1, 3).reshape(7, 7, 10)]),
            "score-first",
        ),
    }[form]
    path, frame = write_model(output[None], shape=(1, 448, 448, 3)), make_solid_image(700, 700)
    with pytest.raises(ConfigKeyError, match=r"model\.layout: .* square roots"):
        detect_objects(path)
    assert detect_objects(path, frame, layout="yolov1", order=order) == expect_detection(
        "11", 0.72, [162.5, 269, 337.5, 381]
    )
    assert detect_objects(path, frame, layout="yolov1-plain", order=order) == expect_detection(
        "11", 0.72, [75, 185, 425, 465]
    )


def test_yolov1_box_map_and_class_map(write_model):
    boxes, classes = np.zeros((1, 6, 6, 5)), np.zeros((1, 6, 6, 91))
    boxes[0, 2, 2], classes[..., 3] = [0.5, 0.5, 0.5, 0.5, 0.9], 1
    classes[0, 2, 2] = np.eye(91)[17]
    path, frame = write_model(classes, boxes, shape=(1, 192, 192, 3)), make_solid_image(600, 600)
    box, model_keys = [100, 100, 400, 400], {"layout": "yolov1-plain"}
    assert detect_objects(path, frame, **model_keys) == expect_detection("17", 0.9, box)
    assert detect_objects(path, frame, **model_keys, class_from="box") == expect_detection(
        "3", 0.9 * 8 / 9, box
    )


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (2, 0, 3, 1)], ids=["TF1", "TF2"])
def test_ssd_ignores_rows_after_count(write_model, order):
    boxes = np.tile([0.1, 0.2, 0.5, 0.4], (1, 10, 1))
    outputs = [boxes, np.arange(3, 13)[None], np.full((1, 10), 0.75), np.array([1])]
    path = write_model(*(outputs[index] for index in order), shape=(1, 300, 300, 3))
    assert detect_objects(path, make_solid_image(1000, 500)) == expect_detection(
        "3", 0.75, [200, 50, 400, 250]
    )


def test_efficientdet_requires_anchor_preset(write_model):
    row = (20 * 40 + 10) * 9  # stride 8, cell (10, 20), the first anchor: 24 pixels square
    boxes = make_output(19206, 0.5, 0, math.log(2), 0, row=row)
    path = write_model(make_output(19206, 0, 0.9, 0, row=row), boxes, shape=(1, 320, 320, 3))
    with pytest.raises(ConfigKeyError, match=r"model\.anchors: .*efficientdet-lite or"):
        detect_objects(path)
    detections = detect_objects(path, make_solid_image(320, 320), anchors="efficientdet-lite")
    assert detections == expect_detection("1", 0.9, [72, 152, 96, 200])


def test_nms_keeps_adjacent_boxes(write_model):
    rows = make_output(300, 500, 500, 520, 520, 0.9, 0) + make_output(
        300, 530, 500, 550, 520, 0.8, 0, row=8
    )
    assert len(detect_objects(write_model(rows))) == 2


def test_row_with_nan_is_dropped(write_model):
    rows = make_output(8400, *CXCYWH, 0.9)
    rows[0, 1], rows[0, 2] = [np.nan, 0.2, 0.1, 0.1, 0.95], [0.2, 0.2, 0.1, 0.1, np.nan]
    assert detect_objects(write_model(to_channels_first(rows)), FULL_HD) == expect_detection(
        "0", 0.9, FRAME_BOX
    )


@pytest.mark.parametrize(
    "quantization", [("int8", 0.003906, -128), ("uint8", 0.003906, 0), ("int16", 0.996 / 32767, 0)]
)
def test_maximum_quantized_score_does_not_overflow(write_model, quantization):
    path = write_model(
        to_channels_first(make_output(8400, *CXCYWH, 1)),
        output_type=make_quantized_spec(*quantization),
    )
    assert detect_objects(path, FULL_HD) == expect_detection("0", 0.996, FRAME_BOX, tolerance_px=3)


@pytest.mark.parametrize(
    ("output", "options", "message"),
    [
        (
            to_channels_first(make_output(8400, 90, 90, 9, 9, 1)),
            {"output_type": make_quantized_spec("int8", 1.134, -128)},
            "scores are quantized in steps of",
        ),
        (
            make_output(300, *CXCYWH, 0.9, 1),
            {"output_type": make_quantized_spec("int8", 0.31, -128)},
            "scores are quantized in steps of",
        ),
        (np.full((1, 6, 8400), np.nan), {}, "returns NaN"),
        (np.full((1, 6, 8400), 7.0), {}, "range from 7 to 7"),
        (np.full((1, 300, 6), 1.0), {}, "300 of 300 candidates"),
        (np.zeros((1, 1001)), {}, "is a classifier"),
        (np.zeros((1, 300, 9)), {}, r"model\.layout: .* ambiguous"),
        (np.zeros((1, 20, 20, 255)), {}, r"model\.anchors: .* yolo-fastest"),
        (np.zeros((1, 2, 3)), {}, "no supported detector layout"),
    ],
)
def test_invalid_outputs_are_rejected(write_model, output, options, message):
    with pytest.raises((ModelError, ConfigKeyError), match=message):
        detect_objects(write_model(output, **options))
