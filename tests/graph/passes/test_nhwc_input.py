import numpy as np
import pytest

from edged.graph.ir import (
    Graph,
)
from edged.graph.passes.nhwc_input import PASS
from edged.graph.patterns import TO_NHWC
from tests.support.graphs import (
    get_mismatch_reasons,
    make_input,
    make_random_values,
    run_graph,
)
from tests.support.yolo_graph import (
    apply_sigmoid,
)


def test_nchw_input_becomes_nhwc():
    image = make_input(1, 3, 4, 6)
    graph, values = Graph([image], [apply_sigmoid(image)]), make_random_values(1, 3, 4, 6)
    new_graph = PASS.transform_graph(graph).graph
    assert new_graph.inputs[0].shape == (1, 4, 6, 3)
    actual = run_graph(new_graph, np.ascontiguousarray(values.transpose(TO_NHWC)))
    np.testing.assert_allclose(actual, run_graph(graph, values), atol=1e-6)


@pytest.mark.parametrize("channel_count", [1, 3])
def test_nhwc_input_is_unchanged(channel_count):
    image = make_input(1, 4, 6, channel_count)
    assert "already NHWC" in get_mismatch_reasons(PASS, image, apply_sigmoid(image))
