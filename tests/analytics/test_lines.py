from collections import Counter

import numpy as np
import pytest

from edged.analytics.events import PersistedCounters
from tests.support.pipeline_harness import GATE_LINE, PipelineHarness, make_car, make_person


def test_consecutive_fast_cars_are_each_counted():
    harness = PipelineHarness(lines={"gate": GATE_LINE})
    for _ in range(5):
        harness.process_sequence(1.8, lambda t: [make_car(50 + 560 * t)])
        harness.process_sequence(1)
    event_counts = Counter(summary.rpartition(" ")[0] for summary in harness.event_summaries)
    assert event_counts == {"appeared": 5, "crossed right": 5, "gone": 5}


@pytest.mark.parametrize("points", [GATE_LINE["points"], GATE_LINE["points"][::-1]])
def test_jitter_on_a_line_counts_once_and_passing_beyond_an_endpoint_never(points):
    harness = PipelineHarness(lines={"gate": {"points": points, "directions": ["in", "out"]}})
    harness.process_sequence(2, lambda t: [make_person(400 + 50 * t)])
    harness.process_sequence(6, lambda t: [make_person(500 + 10 * np.sin(3 * t))])
    harness.process_sequence(2, lambda t: [make_person(500 + 50 * t)])
    harness.process_sequence(3, lambda t: [make_person(600, 400 + 50 * t)])
    harness.process_sequence(4, lambda t: [make_person(600 - 50 * t, 550)])
    assert harness.event_summaries == ["appeared 1", "crossed in 1"]
    assert harness.pipeline.counts.lines == {"gate": {"in": 1, "out": 0}}


def test_horizontal_line_has_directions_down_and_up():
    harness = PipelineHarness(lines={"step": {"points": [[0.9, 0.5], [0.1, 0.5]]}})
    harness.process_sequence(6, lambda t: [make_person(500, 300 - 80 * np.cos(t))])
    assert harness.event_summaries == ["appeared 1", "crossed down 1", "crossed up 1"]


def test_ids_and_totals_continue_from_persisted_counters():
    counters = PersistedCounters(41, {"gate": {"right": 10, "left": 3}})
    harness = PipelineHarness(counters=counters, lines={"gate": GATE_LINE})
    harness.process_sequence(3, lambda t: [make_person(400 + 70 * t)])
    assert harness.event_summaries == ["appeared 42", "crossed right 42"]
    assert harness.pipeline.counts.lines == {"gate": {"right": 11, "left": 3}}


def test_restore_counters_replaces_totals_and_never_reuses_an_id():
    harness = PipelineHarness(lines={"gate": GATE_LINE})
    harness.process_sequence(3, lambda t: [make_person(400 + 70 * t)])
    harness.pipeline.restore_counters(PersistedCounters())
    assert harness.pipeline.counts.lines == {"gate": {"right": 0, "left": 0}}
    harness.end_tracks()
    harness.process_sequence(1, lambda t: [make_person(100)])
    harness.pipeline.restore_counters(PersistedCounters(50, {"gate": {"left": 7}}))
    harness.process_sequence(1, lambda t: [make_person(100), make_car(800)])
    assert [event.object.tracker_id for event in harness.get_events("appeared")] == [1, 2, 51]
    assert harness.pipeline.counts.lines == {"gate": {"right": 0, "left": 7}}


@pytest.mark.parametrize("fps", [1, 2, 10])
@pytest.mark.parametrize("last_x", [510, 700], ids=["lost within the hysteresis", "clear"])
def test_crossing_time_is_interpolated(fps, last_x):
    harness = PipelineHarness(fps=fps, lines={"gate": GATE_LINE})
    harness.process_sequence(
        16, lambda t: [make_person(x)] if (x := 306 + 50 * t) <= last_x else [], fps
    )
    [crossed] = harness.get_events("crossed")
    assert crossed.unix_time == pytest.approx(1 / fps + (500 - 306) / 50)


def test_editing_a_line_counts_only_later_crossings():
    harness = PipelineHarness()
    harness.process_sequence(6, lambda t: [make_person(100 + 70 * t)])
    for index, x in enumerate((0.3, 0.35, 0.2, 0.75)):
        harness.apply_config(lines={"gate": {"points": [[x, 0], [x, 1]]}})
        harness.process_sequence(0.6, lambda t, i=index: [make_person(520 + 42 * i + 70 * t)])
    assert harness.event_summaries == ["appeared 1"]
    harness.process_sequence(2, lambda t: [make_person(688 + 70 * t)])
    assert harness.event_summaries == ["appeared 1", "crossed right 1"]


def test_line_added_behind_a_tentative_or_lost_track_is_not_crossed():
    harness = PipelineHarness()
    harness.process_sequence(2, lambda t: [make_car(250 + 100 * t)])
    for x in (470, 500, 530):
        harness.process_frame(make_person(x, 550, score=0.55 if x < 500 else 0.3))
    harness.process_frame(make_person(560, 550, score=0.3))
    harness.apply_config(lines={"gate": {"points": [[0.49, 0], [0.49, 1]]}})
    harness.process_sequence(
        2, lambda t: [make_car(550 + 100 * t), make_person(590 + 150 * t, 550)]
    )
    assert harness.event_summaries == ["appeared 1", "appeared 2"]


def make_border_person(x, bottom):
    """Like a model, detect a person only while at least half of the box is inside the frame."""
    return [make_person(x, bottom)] if 0 <= x <= 1000 and 50 <= bottom <= 650 else []


@pytest.mark.parametrize("fps", [2, 5])
@pytest.mark.parametrize("offset", [0, 0.005, 0.03])
@pytest.mark.parametrize("side", ["left", "right", "top", "bottom"])
def test_line_at_the_frame_border_counts_an_entry_and_an_exit(side, offset, fps):
    coordinate = offset if side in ("left", "top") else 1 - offset
    is_vertical = side in ("left", "right")
    points = [[coordinate, end] if is_vertical else [end, coordinate] for end in (0, 1)]
    harness = PipelineHarness(fps=fps, lines={"edge": {"points": points}})

    def get_objects(t):
        depth = 200 - 70 * abs(t - 4)
        x = {"left": depth, "right": 1000 - depth}.get(side, 500)
        return make_border_person(x, {"top": 50 + depth, "bottom": 650 - depth}.get(side, 400))

    harness.process_sequence(10, get_objects, fps)
    directions = ["right", "left"] if is_vertical else ["down", "up"]
    inward, outward = directions if side in ("left", "top") else directions[::-1]
    expected = ["appeared 1", f"crossed {inward} 1", f"crossed {outward} 1", "gone 1"]
    assert harness.event_summaries == expected


def test_line_near_the_bottom_counts_an_object_that_turns_around_at_the_border():
    harness = PipelineHarness(lines={"edge": {"points": [[0, 0.99], [1, 0.99]]}})
    harness.process_sequence(6, lambda t: [make_person(500, 620 - 40 * abs(t - 3))])
    assert harness.event_summaries == ["appeared 1", "crossed down 1", "crossed up 1"]


@pytest.mark.parametrize(
    "get_objects",
    [
        lambda t: [make_person(25, 200 + 60 * t)] if t < 4 else [],
        lambda t: [make_person(25 + t % 0.4)] if t < 4 else [],
        lambda t: [make_person(400 - 60 * t)] if t < 4 else [],
    ],
    ids=["walks along the border", "stands at the border", "is lost far from the border"],
)
def test_path_is_not_extrapolated_without_a_passage_through_the_border(get_objects):
    harness = PipelineHarness(lines={"edge": {"points": [[0.01, 0], [0.01, 1]]}})
    harness.process_sequence(11, get_objects)
    assert harness.event_summaries == ["appeared 1", "gone 1"]


def test_totals_by_label_continue_from_persisted_counters():
    counters = PersistedCounters(0, {"gate": {"right": 10}}, {"gate": {"right": {"car": 4}}})
    line = {"points": [[0.5, 0], [0.5, 1]], "labels": ["Car", "person"]}
    harness = PipelineHarness(counters=counters, lines={"gate": line})
    harness.process_sequence(3, lambda t: [make_car(400 + 70 * t), make_person(600 - 70 * t, 550)])
    assert harness.pipeline.counts.lines == {"gate": {"right": 11, "left": 1}}
    expected = {"right": {"car": 5, "person": 0}, "left": {"car": 0, "person": 1}}
    assert harness.pipeline.counts.line_labels == {"gate": expected}
    assert harness.results[0].counts.line_labels["gate"]["right"]["car"] == 4


def test_crossing_before_the_first_high_score_is_counted():
    harness = PipelineHarness(lines={"gate": GATE_LINE})
    harness.process_sequence(4, lambda t: [make_person(410 + 60 * t, score=0.3 if t < 3 else 0.8)])
    assert harness.event_summaries == ["appeared 1", "crossed right 1"]
    assert harness.events[1].unix_time == pytest.approx(0.2 + 90 / 60)


def test_label_wildcard_is_not_counted_as_a_label():
    harness = PipelineHarness(detect={"labels": {"*": {}, "car": {}}}, lines={"gate": GATE_LINE})
    counts = harness.pipeline.counts
    assert counts.counts == counts.line_labels["gate"]["left"] == {"car": 0}
