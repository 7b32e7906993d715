"""Builds real .tflite files with known outputs, and runs them."""

import numpy as np

from edged.config.model import ModelConfig
from edged.core.detections import DecodeThresholds
from edged.core.image import RgbImage
from edged.detection.detector import Detector
from edged.graph import ops
from edged.graph.custom_ops import EDGETPU_OP
from edged.graph.ir import Graph, Op, Tensor, add_op, make_constant, make_options, make_quantization
from edged.graph.serialization import serialize_graph
from edged.models.loader import load_model
from tests.support.images import make_solid_image
from tests.support.yolo_graph import append_metadata, make_float_constant

COLOR_NAMES = ["red", "green", "blue"]


def make_quantized_spec(dtype, scale, zero_point):
    return Tensor((), np.dtype(dtype), make_quantization(scale, zero_point))


def _create_input(shape, input_type):
    """Return the input tensor, and its center pixel as (1, channels) floats."""
    image = (input_type or Tensor((), ops.FLOAT32)).clone_spec(shape)
    if image.quantization:
        values = ops.convert_to_float(image)
    elif image.dtype != ops.FLOAT32:
        values = add_op("CAST", [image], Tensor(shape, ops.FLOAT32), make_options("Cast"))
    else:
        values = image
    for axis in (1, 2) if shape[3] <= 3 else (2, 3):
        values = ops.slice_axis(values, shape[axis] // 2, shape[axis] // 2 + 1, axis)
    return image, ops.reshape(values, (1, -1))


def _multiply_tensor(tensor, factor):
    return ops.apply_binary_op("MUL", tensor, make_float_constant(factor))


def _write_model(path, image, outputs, metadata):
    content = serialize_graph(Graph([image], outputs))
    path.write_bytes(append_metadata(content, metadata) if metadata else content)
    return path


def write_constant_model(
    path, *outputs, shape=(1, 640, 640, 3), output_type=None, is_gated=False, metadata=None
):
    """Write a model that returns `outputs`; if `is_gated`, times the center pixel's value."""
    image, pixel = _create_input(shape, None)
    gate = ops.reshape(ops.slice_axis(pixel, 0, 1), (1,))
    if not is_gated:
        gate = ops.apply_binary_op("ADD", _multiply_tensor(gate, 0), make_float_constant(1))
    tensors = [ops.apply_binary_op("MUL", make_float_constant(values), gate) for values in outputs]
    if output_type:
        tensors = [ops.convert_like(tensor, output_type) for tensor in tensors]
    return _write_model(path, image, tensors, metadata)


def write_color_model(path, shape=(1, 64, 64, 3), input_type=None, gain=1.0):
    """Write a model with one box, whose class scores are the center pixel's channels."""
    image, pixel = _create_input(shape, input_type)
    first_candidate = np.eye(1, 84)
    scores = _multiply_tensor(
        ops.reshape(_multiply_tensor(pixel, gain), (1, -1, 1)), first_candidate
    )
    boxes = make_float_constant((np.full((4, 1), 0.5) * first_candidate)[None])
    output = ops.concatenate([boxes, scores], axis=1)
    return _write_model(path, image, [output], {"names": COLOR_NAMES[: pixel.shape[1]]})


def write_edgetpu_model(path, output):
    """Write a model for the fake TPU, which returns the operator's options as its output."""
    int8 = make_quantized_spec(np.int8, 1 / 255, -128)
    image, tensor = int8.clone_spec((1, 64, 64, 3)), int8.clone_spec(output.shape)
    Op(EDGETPU_OP, [image], [tensor], np.rint(output * 255 - 128).astype(np.int8).tobytes())
    return _write_model(path, image, [tensor], {"names": COLOR_NAMES})


def write_custom_op_model(path, operator_name):
    image, output = Tensor((1, 64, 64, 3), ops.FLOAT32), Tensor((1, 6, 84), ops.FLOAT32)
    Op(operator_name, [image, make_constant([1])], [output], b"\0")
    return _write_model(path, image, [output], None)


def open_detector(path, **model_keys):
    config = ModelConfig(path=str(path), **model_keys)
    return Detector.from_model(load_model(config), config)


def detect_objects(path, rgb=None, min_score=0.5, **model_keys):
    """Return a list of (label, score, box)."""
    image = RgbImage(make_solid_image(640, 640) if rgb is None else rgb)
    with open_detector(path, **model_keys) as detector:
        detections = detector.detect_frame(image, DecodeThresholds(min_score, min_score, 0.7))
    scores, boxes = detections.scores.tolist(), detections.boxes.tolist()
    return list(zip(detections.labels, scores, boxes, strict=True))
