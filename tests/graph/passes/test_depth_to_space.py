import numpy as np

from edged.graph.passes.depth_to_space import PASS
from tests.support.graphs import (
    apply_matching_pass,
    get_mismatch_reasons,
    make_input,
    make_random_values,
    run_graph,
)
from tests.support.yolo_graph import (
    upsample_nearest,
)


def test_upsampling_runs_at_any_shape():
    image, values = make_input(1, 4, 4, 2), make_random_values(1, 3, 5, 2)
    graph = apply_matching_pass(PASS, image, upsample_nearest(image))
    np.testing.assert_array_equal(run_graph(graph, values), values.repeat(2, 1).repeat(2, 2))


def test_resize_with_aligned_corners_is_kept():
    image = make_input(1, 4, 4, 2)
    output = upsample_nearest(image)
    output.producer.options.alignCorners = True
    assert "aligns corners" in get_mismatch_reasons(PASS, image, output)
