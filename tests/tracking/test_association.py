from itertools import permutations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edged.core.labels import LabelMap
from edged.tracking.association import solve_assignment
from tests.support.pipeline_harness import GATE_LINE, PipelineHarness, make_car


@given(seed=st.integers(0, 9999), row_count=st.integers(1, 4), column_count=st.integers(1, 4))
def test_assignment_equals_exhaustive_search(seed, row_count, column_count):
    costs, max_cost = np.random.default_rng(seed).uniform(0, 20, (row_count, column_count)), 12
    pairs = solve_assignment(costs, max_cost)
    gains = np.zeros((4, 4))
    gains[:row_count, :column_count] = np.maximum(max_cost - costs, 0)
    expected = max(gains[range(4), columns].sum() for columns in permutations(range(4)))
    assert sum(max_cost - costs[pair] for pair in pairs) == pytest.approx(expected)
    assert len({row for row, _ in pairs}) == len({column for _, column in pairs}) == len(pairs)


def make_second_box(scripted, iou, class_id):
    left, top, right, bottom = scripted.box
    box = [left, bottom - iou * (bottom - top), right, bottom]
    return scripted._replace(box=box, score=0.8, class_id=class_id)


@pytest.mark.parametrize(
    ("labels", "iou", "expected_count"),
    [
        (("car", "truck"), 0.75, 1),
        (("car", "truck"), 0.55, 1),
        (("Bus", "Truck"), 0.6, 1),
        (("cat", "dog"), 0.6, 1),
        (("forklift", "loader"), 0.75, 1),
        (("couch", "dog"), 0.6, 2),
        (("motorcycle", "person"), 0.75, 2),
        (("car", "truck"), 0.4, 2),
    ],
)
def test_one_object_under_two_classes_is_counted_once(labels, iou, expected_count):
    harness = PipelineHarness(label_map=LabelMap(labels, 2), lines={"gate": GATE_LINE})
    harness.process_sequence(
        3, lambda t: [car := make_car(300 + 150 * t, class_id=0), make_second_box(car, iou, 1)]
    )
    assert len(harness.get_events("appeared")) == expected_count
    assert harness.pipeline.counts.lines["gate"]["right"] == expected_count


def test_fast_vehicle_keeps_its_id_when_its_class_changes():
    harness = PipelineHarness(fps=2)
    harness.process_sequence(2, lambda t: [make_car(120 + 400 * t, class_id=1 + (t == 0.5))], 2)
    assert harness.event_summaries == ["appeared 1"]
    assert len(harness.results[1].detections) == 1
