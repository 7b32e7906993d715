import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from edged.core.detections import Detections
from edged.core.types import Size
from edged.graph.ir import Tensor
from edged.inference.preprocess import compute_letterbox, write_input
from edged.inference.specs import InputSpec, TensorSpec
from tests.support.images import make_solid_image
from tests.support.models import detect_objects, make_quantized_spec, write_color_model

FLOAT_TENSOR = TensorSpec((1, 640, 640, 3), "float32")
SIZES = st.builds(Size, st.integers(1, 5000), st.integers(1, 5000))


def test_odd_pixel_of_padding_goes_to_the_bottom():
    letterbox = compute_letterbox(Size(640, 427), InputSpec(FLOAT_TENSOR))
    assert (letterbox.scaled_size, letterbox.padding_offset) == ((640, 427), (0, 106))


def test_dynamic_input_has_the_aspect_ratio_of_the_frame():
    input_spec = InputSpec(FLOAT_TENSOR, size_multiple=32)
    assert compute_letterbox(Size(1280, 720), input_spec).input_size == (640, 384)
    assert compute_letterbox(Size(720, 1280), input_spec, 960).input_size == (544, 960)


def test_pixels_are_quantized_and_not_cast():
    input_spec = InputSpec(TensorSpec((1, 1, 3, 3), "int8", 0.018658, -14))
    tensor = np.zeros(input_spec.tensor.shape, np.int8)
    write_input(tensor, np.array([[[0] * 3, [255] * 3]], np.uint8), (0, 0), input_spec)
    assert tensor[0, 0].tolist() == [[-14] * 3, [40] * 3, [10] * 3]  # the last is padding


@pytest.mark.parametrize("shape", [(1, 64, 64, 3), (1, 3, 64, 64)])
@pytest.mark.parametrize(
    "input_type",
    [
        None,
        Tensor((), np.dtype("float16")),
        make_quantized_spec("int8", 0.018658, -14),
        make_quantized_spec("uint8", 1 / 255, 0),
        make_quantized_spec("int16", 1 / 32767, 0),
    ],
    ids=["float32", "float16", "int8", "uint8", "int16"],
)
def test_every_input_type_receives_the_true_color(tmp_path, shape, input_type):
    path = write_color_model(tmp_path / "model.tflite", shape, input_type)
    [(label, score, _)] = detect_objects(path, make_solid_image(100, 60, (204, 0, 30)))
    assert (label, score) == ("red", approx(0.8, abs=0.02))


def test_grayscale_input_receives_luma(tmp_path):
    path = write_color_model(tmp_path / "model.tflite", (1, 64, 64, 1))
    [(_, score, _)] = detect_objects(path, make_solid_image(64, 64, (0, 255, 0)))
    assert score == approx(0.587, abs=0.01)


def test_config_overrides_preprocessing(tmp_path):
    model_keys = {"color": "bgr", "mean": [0, 0, 100], "std": [255, 255, 200]}
    path = write_color_model(tmp_path / "model.tflite")
    [(label, score, _)] = detect_objects(path, make_solid_image(9, 9, (240, 0, 0)), **model_keys)
    assert (label, score) == ("blue", approx(0.7))


@given(
    frame_size=SIZES, multiple=st.sampled_from([0, 32]), long_side=st.none() | st.integers(32, 1500)
)
def test_letterboxed_frame_maps_back_to_itself(frame_size, multiple, long_side):
    input_spec = InputSpec(FLOAT_TENSOR, size_multiple=multiple)
    letterbox = compute_letterbox(frame_size, input_spec, long_side)
    (left, top), (width, height) = letterbox.padding_offset, letterbox.scaled_size
    assert min(left, top) >= 0
    assert not multiple or np.mod(letterbox.input_size, multiple).tolist() == [0, 0]
    boxes = np.array([[left, top, left + width, top + height], [-9, -9, 9999, 9999]], float)
    mapped = letterbox.map_to_frame(Detections(boxes, np.ones(2), np.zeros(2, int)))
    assert mapped.boxes == approx(np.array([[0, 0, *frame_size]] * 2))
