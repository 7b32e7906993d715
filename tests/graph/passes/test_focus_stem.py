import numpy as np

from edged.graph import ops
from edged.graph.passes.focus_stem import PASS
from tests.support.graphs import (
    add_static_slice,
    apply_matching_pass,
    get_mismatch_reasons,
    list_op_kinds,
    make_input,
)

OFFSETS = [(0, 0), (1, 0), (0, 1), (1, 1)]


def test_nhwc_focus_becomes_one_convolution():
    image = make_input(1, 8, 6, 3)
    slices = [add_static_slice(image, *np.s_[:, y::2, x::2, :]) for y, x in OFFSETS]
    assert list_op_kinds(apply_matching_pass(PASS, image, ops.concatenate(slices))) == ["CONV_2D"]


def test_nchw_focus_of_chained_slices_becomes_one_convolution():
    image = make_input(1, 3, 8, 6)
    slices = [
        add_static_slice(add_static_slice(image, *np.s_[:, :, y::2, :]), *np.s_[:, :, :, x::2])
        for y, x in OFFSETS
    ]
    graph = apply_matching_pass(PASS, image, ops.concatenate(slices, axis=1))
    assert list_op_kinds(graph) == ["TRANSPOSE", "CONV_2D", "TRANSPOSE"]


def test_concatenation_of_quadrants_is_kept():
    image = make_input(1, 8, 8, 3)
    slices = [add_static_slice(image, *np.s_[:, y : y + 4, x : x + 4, :]) for y, x in OFFSETS]
    assert "every second row" in get_mismatch_reasons(PASS, image, ops.concatenate(slices))
