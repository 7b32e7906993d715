import numpy as np

from edged.graph.ir import (
    Graph,
    make_constant,
    make_quantization,
)
from edged.graph.passes.depthwise_weights import PASS
from tests.support.graphs import (
    add_depthwise_convolution,
    get_mismatch_reasons,
    make_input,
    run_graph,
)
from tests.support.yolo_graph import (
    make_float_constant,
)


def test_int8_weights_on_floats_are_dequantized():
    image, raw = make_input(1, 5, 5, 2), np.arange(18).reshape(1, 3, 3, 2)
    weights = make_constant(raw, np.int8, make_quantization([0.5, 0.25], [0, 0], axis=3))
    result = PASS.transform_graph(Graph([image], [add_depthwise_convolution(image, weights)]))
    reference = add_depthwise_convolution(image, make_float_constant(raw * [0.5, 0.25]))
    np.testing.assert_array_equal(run_graph(result.graph), run_graph(Graph([image], [reference])))


def test_float_weights_are_unchanged():
    image = make_input(1, 5, 5, 2)
    assert "both float" in get_mismatch_reasons(PASS, image, add_depthwise_convolution(image))
