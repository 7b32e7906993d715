from edged.graph import ops
from edged.graph.passes.double_negation import PASS
from tests.support.graphs import (
    apply_matching_pass,
    get_mismatch_reasons,
    list_op_kinds,
    make_input,
)
from tests.support.yolo_graph import apply_sigmoid, make_float_constant


def multiply(tensor, factor):
    return ops.apply_binary_op("MUL", tensor, make_float_constant(factor))


def test_double_negation_is_removed():
    image = make_input(1, 4, 4, 3)
    output = apply_sigmoid(multiply(multiply(image, -1), -1))
    assert list_op_kinds(apply_matching_pass(PASS, image, output)) == ["LOGISTIC"]


def test_other_factor_is_kept():
    image = make_input(1, 4, 4, 3)
    assert "not a negation" in get_mismatch_reasons(PASS, image, multiply(multiply(image, -2), -1))


def test_fused_activation_between_negations_is_kept():
    image = make_input(1, 4, 4, 3)
    negated = multiply(image, -1)
    negated.producer.options.fusedActivationFunction = 1  # RELU
    assert "not a negation" in get_mismatch_reasons(PASS, image, multiply(negated, -1))
