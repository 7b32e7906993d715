from edged.graph import ops
from edged.graph.branches import count_multiplications
from edged.graph.ir import Graph
from edged.graph.passes.convolve_before_upsampling import PASS
from tests.support.graphs import (
    add_random_convolution,
    apply_matching_pass,
    get_mismatch_reasons,
    make_input,
)
from tests.support.yolo_graph import upsample_nearest


def build_neck(image, kernel_size):
    coarse = add_random_convolution(image, 16, 3, stride=2)
    return add_random_convolution(
        ops.concatenate([upsample_nearest(coarse), image]), 8, kernel_size
    )


def test_coarse_channels_are_convolved_at_their_own_resolution():
    image = make_input(1, 8, 8, 4)
    output = build_neck(image, kernel_size=1)
    graph = apply_matching_pass(PASS, image, output)
    saved_count = count_multiplications(Graph([image], [output])) - count_multiplications(graph)
    assert saved_count == (8 * 8 - 4 * 4) * 16 * 8


def test_3x3_convolution_is_kept():
    image = make_input(1, 8, 8, 4)
    assert "not 1x1" in get_mismatch_reasons(PASS, image, build_neck(image, kernel_size=3))
