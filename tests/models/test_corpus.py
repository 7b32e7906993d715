"""Published models on real images."""

import json

import numpy as np
import pytest

from edged.core.boxes import compute_areas, compute_intersection_areas
from edged.core.types import Size
from edged.graph.dequantization import dequantize_graph
from edged.graph.pass_id import PassId
from edged.graph.serialization import parse_graph, serialize_graph
from edged.models.analysis.ssd_postprocess import remove_ssd_postprocess
from edged.models.layouts.anchor_grids import ANCHOR_PRESETS
from edged.models.layouts.ssd_anchors import SSD_PRESETS
from edged.sources.images import read_image
from tests.support.commands import run_cli, run_json_lines
from tests.support.images import count_matches, get_payload_boxes
from tests.support.models import detect_objects

FASTEST_ANCHORS = "model.anchors=yolo-fastest"
# Name: the minimum mAP by default, Ultralytics' mAP for the exported file, and settings.
MAP_TARGETS = {
    "yolov8n_640_full_integer_quant": (37.9 - 0.3, 35.6),
    "yolov8n_640_integer_quant_floatio": (37.9 - 0.3, 36.1),
    "yolov8n_640_oldcalib_full_integer_quant": (34.7 - 0.3, 32.9),
    "yolov8n_640_int8_floatio": (39.4 - 0.5, 39.4),
    "yolov8n_320_int8_floatio": (30.5 - 0.5, 30.5),
    "yolo11n_640_full_integer_quant": (42.2 - 0.5, 39.6),
    "yolo26n_640_w8a32_nchw": (44.1 - 0.5, 44.1),
    "yolo26n_640_e2e_int8_floatio": (43.4 - 0.5, None),
    "yolo26n_640_e2e_full_integer_quant": (40.7 - 0.5, None),
    "yolov5n_640_fp16": (28.8 - 0.5, None),
    "yolov5n_640_int8_uint8io": (24.9 - 0.5, None),
    "yolov8n_640_qualcomm_boxes_scores_classidx": (33.6 - 0.5, None),
    "yolov8n_192_split_boxes_scores_himax": (18.1 - 0.5, None),
    "yolox_nano_416_nchw_fp16": (29.5 - 0.5, None),
    "yolofastest11_320_coco_float32_rawgrid": (12.5 - 0.5, None, FASTEST_ANCHORS),
    "yolofastest11_320_coco_int8_rawgrid": (10.7 - 0.5, None, FASTEST_ANCHORS),
    "ssd_mobilenet_v1_tf1_with_metadata": (19.1 - 0.5, None, "model.labels=null"),
}
# No published figure. Name: a minimum person mAP50 that wrong decoding is far below, and settings.
PERSON_MAP50_TARGETS = {
    "yolov10n_320_e2e_junk": (50,),
    "yolov8n_seg_256_full_integer_quant": (45,),
    "yolov8n_320_person_st_uint8in_floatout": (45, "model.labels=[person]"),
    "yolov8n_pose_192_st_nometa": (30, "model.labels=[person]"),
    "yolov5n_224_person_uint8io": (30, "model.labels=[person]"),
    "yolo_lc_192_person_st_rawgrid_v2style": (15, "model.labels=[person]", "model.anchors=yolo-lc"),
}
# No labelled images contain their classes. Name: layout, class count, and whether it has names.
CUSTOM_MODELS = {
    "custom1_barbell_640_int8_floatio": ("yolov8", 1, True),
    "custom2_apples_320_full_integer_quant": ("yolov8", 2, True),
    "custom5_raccoon_320_pixelboxes_int8_floatio": ("yolov8", 5, True),
    "custom5_raccoon_320_pixelboxes_full_integer_quant": ("yolov8", 5, True),
    "yolov8n_256_gesture19_st_nometa": ("yolov8", 19, False),
    "ssd_tf2_fpnlite_320_raccoon_floatin": ("ssd", 4, False),
    "yolov8n_640_oldcalib_edgetpu": ("yolov8", 80, True),
    "yolov5n_640_int8_edgetpu": ("yolov5", 80, False),
}
REJECTED_MODELS = {
    "classifier_mobilenet_v1_025_128": "is a classifier",
    "yolov8n_192_ethosu_vela": "Ethos-U",
    "flexops_detector_unsupported": "Flex operators",
    "yolofastest_320_face_gray_int8_rawgrid": "model.anchors",
}


def evaluate_model(corpus, path, *settings):
    return run_json_lines("eval", corpus.COCO, "--json", "--model", path, settings=settings)[0]


def detect_boxes(corpus, name, *settings):
    """Return the (n, 4) boxes of each COCO image."""
    path = corpus.get_model_path(name)
    payloads = run_json_lines("detect", corpus.COCO, "--model", path, settings=settings)
    return list(map(get_payload_boxes, payloads))


def test_every_corpus_model_has_a_test(corpus):
    names = {path.stem for path in (corpus.ROOT / "models").glob("*.tflite")}
    assert names == {*MAP_TARGETS, *PERSON_MAP50_TARGETS, *CUSTOM_MODELS, *REJECTED_MODELS}


@pytest.mark.parametrize("name", MAP_TARGETS)
def test_map(corpus, name):
    min_map, ultralytics_map, *settings = MAP_TARGETS[name]
    arguments = [corpus, corpus.get_model_path(name), "model.labels=coco", *settings]
    optimized_map = evaluate_model(*arguments)["map"]
    assert optimized_map >= min_map
    if "e2e" in name:
        return  # as exported, one is rejected, and the other gains 0.5 from rounding
    exported_map = evaluate_model(*arguments, "model.optimize=false")["map"]
    assert optimized_map >= exported_map - 0.5
    assert ultralytics_map is None or exported_map == pytest.approx(ultralytics_map, abs=0.6)


def test_anchors_below_one_are_recognized_as_cell_units(corpus):
    path = corpus.get_model_path("yolo_lc_192_person_st_rawgrid_v2style")
    anchors = ANCHOR_PRESETS["yolo-lc"].sizes.replace(" ", ",")
    result = evaluate_model(corpus, path, "model.labels=[person]", f"model.anchors={anchors}")
    assert result["map50"] > 15


def test_float32_model_map(corpus, tmp_path):
    graph = parse_graph(corpus.get_model_path("yolov8n_640_int8_floatio").read_bytes())
    (path := tmp_path / "float32.tflite").write_bytes(serialize_graph(dequantize_graph(graph)))
    assert path.stat().st_size > 12e6
    assert evaluate_model(corpus, path, "model.labels=coco")["map"] >= 39.4 - 0.5


@pytest.mark.parametrize("name", PERSON_MAP50_TARGETS)
def test_person_map50(corpus, name):
    min_map50, *settings = PERSON_MAP50_TARGETS[name]
    path = corpus.get_model_path(name)
    assert evaluate_model(corpus, path, "detect.labels=[person]", *settings)["map50"] > min_map50


@pytest.mark.parametrize("name", CUSTOM_MODELS)
def test_custom_model_layout(corpus, name):
    result = json.loads(run_cli("inspect", corpus.get_model_path(name), "--json").stdout)
    assert (result["layout"], result["classes"], bool(result["labels"])) == CUSTOM_MODELS[name]
    assert PassId.DECODE_FROM_HEAD in result["rewrites"]


@pytest.mark.parametrize("name", REJECTED_MODELS)
def test_unsupported_model_is_rejected(corpus, name):
    stderr = run_cli("check", "--model", corpus.get_model_path(name), code=78).stderr
    assert REJECTED_MODELS[name] in stderr.splitlines()[-1]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("yolo26n_640_e2e_full_integer_quant", "scores are quantized in steps of"),
        ("custom5_raccoon_320_pixelboxes_full_integer_quant", "scores are quantized in steps of"),
        ("yolov10n_320_e2e_junk", "misreads per-tensor quantized depthwise weights"),
    ],
)
def test_model_that_needs_optimization_is_rejected_without_it(corpus, name, message):
    path = corpus.get_model_path(name)
    stderr = run_cli("check", "--model", path, settings=["model.optimize=false"], code=78).stderr
    assert message in stderr
    assert "model.optimize: true" in stderr


def test_int8_model_with_coarse_scores_matches_its_float_export(corpus):
    prefix = "custom5_raccoon_320_pixelboxes"
    expected = detect_boxes(corpus, f"{prefix}_int8_floatio", "detect.min_score=0.7")
    actual = detect_boxes(corpus, f"{prefix}_full_integer_quant", "detect.min_score=0.3")
    match_count = sum(count_matches(*pair) for pair in zip(expected, actual, strict=True))
    assert match_count >= 0.7 * sum(map(len, expected)) > 0


def test_grayscale_face_model_detects_faces_inside_person_boxes(corpus):
    anchors = "model.anchors=[14,26, 19,37, 28,55, 38,77, 47,97, 61,126]"
    faces = detect_boxes(corpus, "yolofastest_320_face_gray_int8_rawgrid", anchors)
    people = detect_boxes(
        corpus, "yolov8n_320_int8_floatio", "detect.labels=[person]", "detect.min_score=0.2"
    )
    is_inside_person = [
        (compute_intersection_areas(face, person_boxes) > 0.5 * compute_areas(face)).any()
        for face_boxes, person_boxes in zip(faces, people, strict=True)
        for face in face_boxes
    ]
    assert len(is_inside_person) > 20
    assert np.mean(is_inside_person) > 0.8


@pytest.mark.parametrize(
    ("name", "preset", "input_size"),
    [
        ("ssd_mobilenet_v1_tf1_with_metadata", "ssd-mobilenet", Size(300, 300)),
        ("ssd_tf2_fpnlite_320_raccoon_floatin", "ssd-fpn", Size(320, 320)),
    ],
)
def test_raw_ssd_head_matches_postprocess_operator(corpus, tmp_path, name, preset, input_size):
    exported_path = corpus.get_model_path(name)
    graph, layout = remove_ssd_postprocess(parse_graph(exported_path.read_bytes()), input_size)
    generated = SSD_PRESETS[preset].generate_anchors(input_size)
    embedded = layout.decoders[0].grid.get_anchors(input_size)
    assert np.abs(generated - embedded)[:, [0, 1, 4, 5]].max() < 1.1  # TF1's are quantized
    (raw_path := tmp_path / "raw.tflite").write_bytes(serialize_graph(graph))
    for image_path in sorted(corpus.COCO.glob("images/*"))[:3]:
        image = read_image(image_path)
        rgb = image.to_rgb(image.size)
        _, expected_score, expected_box = detect_objects(exported_path, rgb, 0.02, optimize=False)[
            0
        ]
        for path in (raw_path, exported_path):
            detections = detect_objects(path, rgb, 0.02, precision="exported")
            boxes = [box for _, score, box in detections if abs(score - expected_score) < 0.01]
            assert count_matches(expected_box, boxes, iou=0.9)
