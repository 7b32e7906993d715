import numpy as np
import pytest

from edged.graph import ops
from edged.graph.ir import (
    Graph,
    add_op,
    make_options,
)
from edged.graph.passes.attention import PASS
from edged.graph.patterns import TO_NCHW, TO_NHWC
from edged.graph.shapes import compute_size_multiple, find_static_shape_op
from tests.support.graphs import (
    add_depthwise_convolution,
    add_random_convolution,
    apply_matching_pass,
    get_mismatch_reasons,
    make_input,
    make_random_values,
    run_graph,
)
from tests.support.yolo_graph import (
    make_float_constant,
)

HEAD_COUNT, KEY_SIZE, VALUE_SIZE = 2, 4, 8


def multiply_matrices(left, right):
    output = left.clone_spec((*left.shape[:3], right.shape[3]))
    return add_op("BATCH_MATMUL", [left, right], output, make_options("BatchMatMul"))


def build_attention(image, has_position_encoding=True, area_count=1):
    """Ultralytics' `Attention` and `AAttn`, with the static reshapes of its export."""
    _, height, width, _ = image.shape
    head_size, channel_count = 2 * KEY_SIZE + VALUE_SIZE, HEAD_COUNT * VALUE_SIZE
    qkv = ops.transpose(add_random_convolution(image, HEAD_COUNT * head_size), TO_NCHW)
    qkv = ops.reshape(qkv, (HEAD_COUNT, head_size, area_count, -1))
    qkv = ops.transpose(qkv, (2, 0, 1, 3))
    bounds = [(0, KEY_SIZE), (KEY_SIZE, 2 * KEY_SIZE), (2 * KEY_SIZE, head_size)]
    query, key, value = (ops.slice_axis(qkv, *pair, axis=2) for pair in bounds)
    similarity = multiply_matrices(ops.transpose(query, (0, 1, 3, 2)), key)
    weights = ops.softmax(
        ops.apply_binary_op("MUL", similarity, make_float_constant(KEY_SIZE**-0.5))
    )
    attended, values = (
        ops.transpose(
            ops.reshape(ops.transpose(tensor, (1, 2, 0, 3)), (1, channel_count, height, width)),
            TO_NHWC,
        )
        for tensor in (multiply_matrices(value, ops.transpose(weights, (0, 1, 3, 2))), value)
    )
    if has_position_encoding:
        attended = ops.apply_binary_op("ADD", attended, add_depthwise_convolution(values))
    return add_random_convolution(attended, 5)


@pytest.mark.parametrize("area_count", [1, 4])
def test_rebuilt_attention_equals_an_export_at_another_size(area_count):
    image, other_image = make_input(1, 4, 4, 6), make_input(1, 8, 5, 6)
    graph = apply_matching_pass(PASS, image, build_attention(image, area_count=area_count))
    assert compute_size_multiple(graph) == area_count
    assert find_static_shape_op(graph) is None
    expected = run_graph(
        Graph([other_image], [build_attention(other_image, area_count=area_count)])
    )
    actual = run_graph(graph, make_random_values(*other_image.shape))
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_attention_without_position_encoding_is_kept():
    image = make_input(1, 4, 4, 6)
    output = build_attention(image, has_position_encoding=False)
    assert "DEPTHWISE_CONV_2D" in get_mismatch_reasons(PASS, image, output)


def test_areas_that_split_a_row_are_kept():
    image = make_input(1, 6, 6, 6)
    assert "whole rows" in get_mismatch_reasons(PASS, image, build_attention(image, area_count=4))
