"""A pass that stops matching only costs speed, so no other test would fail."""

import pytest

from edged.config.model import ModelConfig
from edged.graph.pass_id import PassId
from edged.models.loader import load_model

YOLO_PASSES = {
    PassId.DECODE_FROM_HEAD,
    PassId.UPSAMPLE_BY_DEPTH_TO_SPACE,
    PassId.ENABLE_DYNAMIC_SHAPE,
}
EXPECTED_PASSES = {
    "yolov8n_320_int8_floatio": YOLO_PASSES
    | {
        PassId.DEFER_CLASS_BRANCHES,
        PassId.CONVOLVE_BEFORE_UPSAMPLING,
        PassId.MAKE_SLICES_DYNAMIC,
        PassId.DEFER_BOX_BRANCHES,
    },
    "yolov8n_640_full_integer_quant": YOLO_PASSES
    | {
        PassId.DEFER_CLASS_BRANCHES,
        PassId.REMOVE_DOUBLE_NEGATION,
        PassId.MAKE_SLICES_DYNAMIC,
        PassId.DEFER_BOX_BRANCHES,
    },
    "yolo11n_640_full_integer_quant": YOLO_PASSES
    | {
        PassId.DEFER_CLASS_BRANCHES,
        PassId.CONVERT_GROUPED_TO_DEPTHWISE,
        PassId.REBUILD_ATTENTION,
        PassId.MAKE_SLICES_DYNAMIC,
        PassId.DEFER_BOX_BRANCHES,
    },
    "yolo26n_640_w8a32_nchw": YOLO_PASSES
    | {
        PassId.DEFER_CLASS_BRANCHES,
        PassId.DEFER_BOX_BRANCHES,
        PassId.CONVERT_INPUT_TO_NHWC,
        PassId.SINK_TRANSPOSES,
        PassId.DEQUANTIZE_DEPTHWISE_WEIGHTS,
        PassId.REBUILD_ATTENTION,
        PassId.CONVOLVE_BEFORE_UPSAMPLING,
        PassId.MAKE_SLICES_DYNAMIC,
    },
    "yolo26n_640_e2e_int8_floatio": YOLO_PASSES
    | {
        PassId.DEFER_CLASS_BRANCHES,
        PassId.DEFER_BOX_BRANCHES,
        PassId.CONVERT_GROUPED_TO_DEPTHWISE,
        PassId.DEQUANTIZE_DEPTHWISE_WEIGHTS,
        PassId.REBUILD_ATTENTION,
        PassId.CONVOLVE_BEFORE_UPSAMPLING,
        PassId.MAKE_SLICES_DYNAMIC,
    },
    "yolov10n_320_e2e_junk": YOLO_PASSES
    | {
        PassId.DEFER_CLASS_BRANCHES,
        PassId.CONVERT_GROUPED_TO_DEPTHWISE,
        PassId.DEQUANTIZE_DEPTHWISE_WEIGHTS,
        PassId.REBUILD_ATTENTION,
        PassId.CONVOLVE_BEFORE_UPSAMPLING,
        PassId.MAKE_SLICES_DYNAMIC,
        PassId.DEFER_BOX_BRANCHES,
    },
    "yolov5n_640_fp16": YOLO_PASSES
    | {PassId.FOLD_FLOAT16_WEIGHTS, PassId.CONVOLVE_BEFORE_UPSAMPLING},
    "yolov5n_224_person_uint8io": YOLO_PASSES,
    "yolox_nano_416_nchw_fp16": YOLO_PASSES
    | {
        PassId.CONVERT_INPUT_TO_NHWC,
        PassId.FOLD_FLOAT16_WEIGHTS,
        PassId.CONVERT_FOCUS_TO_CONVOLUTION,
        PassId.SINK_TRANSPOSES,
        PassId.CONVOLVE_BEFORE_UPSAMPLING,
    },
    "yolov8n_seg_256_full_integer_quant": YOLO_PASSES
    | {PassId.DEFER_CLASS_BRANCHES, PassId.MAKE_SLICES_DYNAMIC, PassId.DEFER_BOX_BRANCHES},
    "ssd_mobilenet_v1_tf1_with_metadata": {PassId.DECODE_FROM_HEAD},
    "yolov8n_640_oldcalib_edgetpu": {PassId.DECODE_FROM_HEAD},
    "../field_models/nanodet_320": {
        PassId.DECODE_FROM_HEAD,
        PassId.CONVERT_INPUT_TO_NHWC,
        PassId.SINK_TRANSPOSES,
        PassId.FOLD_CHANNEL_PERMUTATIONS,
        PassId.RESIZE_BY_POOLING,
        PassId.MAKE_SLICES_DYNAMIC,
        PassId.ENABLE_DYNAMIC_SHAPE,
    },
}


def test_every_pass_applies_to_some_file():
    assert set().union(*EXPECTED_PASSES.values()) == set(PassId)


@pytest.mark.parametrize("name", EXPECTED_PASSES)
def test_applied_passes(corpus, name):
    spec = (
        load_model(ModelConfig(path=str(corpus.get_model_path(name)), precision="exported"))
        .models[0]
        .spec
    )
    assert (set(spec.applied_passes), spec.skip_reason) == (EXPECTED_PASSES[name], None)


@pytest.mark.parametrize(
    "name",
    ["yolo12n_640_vehicles_int8", "yolov8n_320_litert_w8a16", "custom_oldcalib_full_integer_quant"],
)
def test_field_model_is_fully_optimized(corpus, name):
    spec = load_model(ModelConfig(path=str(corpus.get_field_model_path(name)))).models[0].spec
    assert YOLO_PASSES | {PassId.DEFER_BOX_BRANCHES} <= set(spec.applied_passes)
    assert spec.skip_reason is None
