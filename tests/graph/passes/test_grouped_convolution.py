from edged.graph import ops
from edged.graph.ir import Op, make_constant, make_options
from edged.graph.passes.grouped_convolution import PASS
from tests.support.graphs import (
    add_random_convolution,
    apply_matching_pass,
    get_mismatch_reasons,
    list_op_kinds,
    make_input,
    make_random_values,
)
from tests.support.yolo_graph import make_float_constant


def test_one_group_for_each_channel_becomes_depthwise():
    image = make_input(1, 5, 5, 4)
    weights, bias = make_random_values(4, 3, 3, 1), make_random_values(4)
    output = ops.convolve(image, make_float_constant(weights), make_float_constant(bias))
    assert list_op_kinds(apply_matching_pass(PASS, image, output)) == ["DEPTHWISE_CONV_2D"]


def test_split_convolutions_become_depthwise():
    image = make_input(1, 5, 5, 3)
    planes = [image.clone_spec((1, 5, 5, 1)) for _ in range(3)]
    Op("SPLIT", [make_constant(3), image], planes, make_options("Split", numSplits=3))
    outputs = [add_random_convolution(plane, 1, 3, seed=seed) for seed, plane in enumerate(planes)]
    graph = apply_matching_pass(PASS, image, ops.concatenate(outputs))
    assert list_op_kinds(graph) == ["DEPTHWISE_CONV_2D"]


def test_dense_convolution_is_kept():
    image = make_input(1, 5, 5, 4)
    assert "one group" in get_mismatch_reasons(PASS, image, add_random_convolution(image, 4, 3))
