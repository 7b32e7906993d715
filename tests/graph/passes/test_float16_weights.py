import numpy as np

from edged.graph import ops
from edged.graph.ir import (
    make_constant,
)
from edged.graph.passes.float16_weights import PASS
from tests.support.graphs import (
    apply_matching_pass,
    get_mismatch_reasons,
    list_op_kinds,
    make_input,
    make_int8_input,
)


def test_float16_constant_is_folded():
    image, weights = make_input(1, 4, 4, 3), make_constant([0.1, 2, -3], np.float16)
    output = ops.apply_binary_op("MUL", image, ops.convert_to_float(weights))
    assert list_op_kinds(apply_matching_pass(PASS, image, output)) == ["MUL"]


def test_dequantized_activation_is_kept():
    image = make_int8_input(1, 4, 4, 3)
    assert "not constant" in get_mismatch_reasons(PASS, image, ops.convert_to_float(image))
