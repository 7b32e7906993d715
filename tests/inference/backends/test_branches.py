import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edged.graph import ops
from edged.graph.branches import count_multiplications, extract_branch, split_into_stages
from edged.graph.ir import (
    Graph,
)
from edged.graph.serialization import serialize_graph
from edged.inference.backends.branches import BranchOutput, DeferredBranch
from edged.inference.interpreter import LITERT_PACKAGE
from edged.inference.specs import BranchSpec, ClassGate
from tests.support.graphs import (
    add_depthwise_convolution,
    add_random_convolution,
    make_input,
    make_random_values,
    run_graph,
)
from tests.support.yolo_graph import (
    apply_silu,
    make_float_constant,
)


def create_branch(graph, gate=None, cost_factor=1):
    """A large `cost_factor` makes the sparse stages seem worthwhile on a small feature map."""
    stages = split_into_stages(graph)
    spec = BranchSpec(0, tuple(cost_factor * count_multiplications(each) for each in stages), gate)
    return DeferredBranch(spec, list(map(serialize_graph, [graph, *stages])), LITERT_PACKAGE)


@pytest.fixture(scope="module")
def graph():
    features = make_input(1, 5, 7, 4)
    hidden = apply_silu(
        add_random_convolution(apply_silu(add_random_convolution(features, 5)), 6, 3)
    )
    return Graph(
        [features], [add_random_convolution(apply_silu(add_depthwise_convolution(hidden)), 3)]
    )


@given(height=st.integers(1, 16), width=st.integers(1, 16), seed=st.integers(0, 999))
def test_stages_reproduce_the_dense_branch_for_any_cells(graph, height, width, seed):
    features, rng = make_random_values(1, height, width, 4), np.random.default_rng(seed)
    expected, output = (
        run_graph(graph, features).reshape(-1, 3),
        BranchOutput(create_branch(graph), features[0]),
    )
    for allow_dense in (False, False, True):  # later calls reuse the rows of earlier ones
        cells = rng.integers(height * width, size=rng.integers(height * width + 1))
        np.testing.assert_allclose(
            output.compute_rows(cells, allow_dense=allow_dense), expected[cells], atol=1e-4
        )


@pytest.mark.parametrize(("cell_count", "expected_dense_count"), [(5, 0), (1600, 1)])
def test_dense_branch_runs_only_when_most_cells_are_needed(
    graph, monkeypatch, cell_count, expected_dense_count
):
    branch, calls = create_branch(graph, cost_factor=200), []
    compute_dense = branch.compute_dense
    monkeypatch.setattr(
        branch, "compute_dense", lambda values: calls.append(1) or compute_dense(values)
    )
    BranchOutput(branch, make_random_values(40, 40, 4)).compute_rows(np.arange(cell_count))
    assert len(calls) == expected_dense_count


def test_cells_that_the_gate_misses_are_found_next_to_high_logits():
    features = make_input(1, 20, 20, 2)
    logits = ops.convolve(features, make_float_constant([[[[0, 1]]]]), make_float_constant([-10]))
    branch = create_branch(
        Graph([features], [logits]), ClassGate((1, 0), -10, 2), cost_factor=10**6
    )
    values = np.zeros((20, 20, 2), np.float32)
    values[3, 3:9, 1] = values[15, 15, 1] = 11  # two objects
    values[3, 3, 0] = 8  # the gate passes one cell of the first
    assert BranchOutput(branch, values).find_rows(0).tolist() == list(range(63, 69))


def test_strided_branch_is_not_extracted():
    features = add_random_convolution(make_input(1, 8, 8, 3), 4)
    boxes = add_random_convolution(features, 4, 3, stride=2)
    assert extract_branch(boxes, [add_random_convolution(features, 2)]) is None


def test_residual_branch_is_not_split():
    features = make_input(1, 8, 8, 4)
    output = ops.apply_binary_op("ADD", add_random_convolution(features, 4, 3), features)
    assert split_into_stages(Graph([features], [output])) is None
