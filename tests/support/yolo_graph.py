"""Builds graphs in the form that Ultralytics' exporter writes, for tests and the demo model."""

import io
import json
import zipfile
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from edged.core.types import Array
from edged.graph import ops
from edged.graph.ir import Tensor, add_op, make_constant, make_options


def make_float_constant(values: Any) -> Tensor:
    return make_constant(values, np.float32)


def apply_sigmoid(tensor: Tensor) -> Tensor:
    return add_op("LOGISTIC", [tensor], tensor.clone_spec())


def apply_silu(tensor: Tensor) -> Tensor:
    return ops.apply_binary_op("MUL", tensor, apply_sigmoid(tensor))


def add_convolution(features: Tensor, weights: Array, bias: Array, stride: int = 1) -> Tensor:
    """Pad as PyTorch does. `weights` is (output channels, height, width, input channels)."""
    constants = make_float_constant(weights), make_float_constant(bias)
    if stride == 1:
        return ops.convolve(features, *constants)
    batch_size, height, width, channel_count = features.shape
    paddings = make_constant([[0, 0], [1, 1], [1, 1], [0, 0]])
    padded = features.clone_spec((batch_size, height + 2, width + 2, channel_count))
    add_op("PAD", [features, paddings], padded)
    return ops.convolve(padded, *constants, stride, ops.VALID_PADDING)


def upsample_nearest(features: Tensor) -> Tensor:
    batch_size, height, width, channel_count = features.shape
    return add_op(
        "RESIZE_NEAREST_NEIGHBOR",
        [features, make_constant([2 * height, 2 * width])],
        features.clone_spec((batch_size, 2 * height, 2 * width, channel_count)),
        make_options("ResizeNearestNeighbor"),
    )


def build_decoding_tail(
    image: Tensor, levels: Sequence[tuple[Tensor, Tensor]], cell_center: float = 0.5
) -> Tensor:
    """Return (1, 4 + classes, cells) with normalized boxes, from each level's two logit maps."""
    _, height, width, _ = image.shape
    box_channel_count = levels[0][0].shape[3]
    flat_levels, centers, strides = [], [], []
    for boxes, classes in levels:
        level = ops.transpose(ops.concatenate([boxes, classes]), (0, 3, 1, 2))
        flat_levels.append(ops.reshape(level, (1, level.shape[1], -1)))
        rows, columns = np.indices(boxes.shape[1:3]).reshape(2, -1)
        centers.append(np.stack([columns, rows]) + cell_center)
        strides.append(np.full(len(rows), height / boxes.shape[1]))
    table = ops.concatenate(flat_levels, axis=2)
    distances = ops.slice_axis(table, 0, box_channel_count, axis=1)
    if (bin_count := box_channel_count // 4) > 1:
        bins = ops.transpose(ops.reshape(distances, (1, 4, bin_count, -1)), (0, 1, 3, 2))
        bin_values = np.arange(bin_count).reshape(1, 1, 1, bin_count)
        means = add_convolution(ops.softmax(bins), bin_values, np.zeros(1))
        distances = ops.reshape(means, (1, 4, -1))
    anchors = make_float_constant(np.concatenate(centers, axis=1)[None])
    top_left = ops.apply_binary_op("SUB", anchors, ops.slice_axis(distances, 0, 2, axis=1))
    bottom_right = ops.apply_binary_op("ADD", anchors, ops.slice_axis(distances, 2, 4, axis=1))
    corner_sum = ops.apply_binary_op("ADD", top_left, bottom_right)
    center = ops.apply_binary_op("MUL", corner_sum, make_float_constant(0.5))
    box = ops.concatenate([center, ops.apply_binary_op("SUB", bottom_right, top_left)], axis=1)
    box = ops.apply_binary_op("MUL", box, make_float_constant(np.concatenate(strides)))
    box = ops.apply_binary_op(
        "MUL", box, make_float_constant(1 / np.array([[width], [height]] * 2))
    )
    scores = apply_sigmoid(ops.slice_axis(table, box_channel_count, table.shape[1], axis=1))
    return ops.concatenate([box, scores], axis=1)


def append_metadata(content: bytes, metadata: Mapping[str, Any]) -> bytes:
    """Append a zip archive with `metadata.json` to a model file, as Ultralytics does."""
    file = io.BytesIO(content)
    with zipfile.ZipFile(file, "a") as archive:
        archive.writestr(zipfile.ZipInfo("metadata.json"), json.dumps(metadata))
    return file.getvalue()
