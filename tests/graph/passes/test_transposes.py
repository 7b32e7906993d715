import numpy as np

from edged.graph import ops
from edged.graph.ir import (
    add_op,
    make_constant,
)
from edged.graph.passes.transposes import PASS
from edged.graph.patterns import TO_NCHW, TO_NHWC
from tests.support.graphs import (
    add_static_slice,
    apply_matching_pass,
    get_mismatch_reasons,
    list_op_kinds,
    make_input,
)
from tests.support.yolo_graph import (
    apply_silu,
)


def test_transposes_cancel_across_layout_independent_ops():
    image = make_input(1, 4, 6, 8)
    nchw = apply_silu(ops.transpose(image, TO_NCHW))
    nchw = ops.concatenate([nchw, add_static_slice(nchw, *np.s_[:, 2:5, :, :])], axis=1)
    paddings = make_constant([[0, 0], [0, 0], [1, 0], [0, 2]])
    nchw = add_op("PAD", [nchw, paddings], nchw.clone_spec((1, 11, 5, 8)))
    graph = apply_matching_pass(PASS, image, ops.transpose(nchw, TO_NHWC))
    assert list_op_kinds(graph) == ["LOGISTIC", "MUL", "STRIDED_SLICE", "CONCATENATION", "PAD"]


def test_transpose_stops_at_an_op_that_depends_on_the_axis_order():
    image = make_input(1, 4, 6, 8)
    output = ops.softmax(ops.transpose(image, TO_NCHW))
    assert "SOFTMAX depends on the axis order" in get_mismatch_reasons(PASS, image, output)
