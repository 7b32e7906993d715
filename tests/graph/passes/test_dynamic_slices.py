import numpy as np
import pytest

from edged.graph.passes.dynamic_slices import PASS
from tests.support.graphs import (
    add_static_slice,
    apply_matching_pass,
    get_mismatch_reasons,
    make_input,
    make_random_values,
    run_graph,
)


def test_channel_slice_runs_at_any_shape():
    image, values = make_input(1, 4, 4, 8), make_random_values(1, 6, 5, 8)
    graph = apply_matching_pass(PASS, image, add_static_slice(image, *np.s_[:, :, :, 2:5]))
    np.testing.assert_array_equal(run_graph(graph, values), values[..., 2:5])


@pytest.mark.parametrize("slices", [np.s_[:, 1:3, :, 2:5], np.s_[:, :, :, ::2]])
def test_spatial_or_strided_slice_is_kept(slices):
    image = make_input(1, 4, 4, 8)
    assert "last axis" in get_mismatch_reasons(PASS, image, add_static_slice(image, *slices))
