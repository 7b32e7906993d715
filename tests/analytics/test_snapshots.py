import tracemalloc

import numpy as np
import pytest

from edged.analytics import snapshots
from edged.config.media import SnapshotsConfig
from tests.support.pipeline_harness import (
    GATE_LINE,
    PORCH_ZONE,
    PipelineHarness,
    make_person,
    render_objects,
)

COLORS = [(200, 40, 40), (40, 200, 40), (40, 40, 200)]
FULL_FRAME = SnapshotsConfig(crop=False)


def test_alert_events_always_have_a_snapshot_and_others_only_a_better_one():
    zones = {"porch": PORCH_ZONE | {"loitering": 1}}
    harness = PipelineHarness(snapshots=True, zones=zones, lines={"gate": GATE_LINE})
    harness.process_sequence(
        4, lambda t: [make_person(450 + 30 * t, score=0.95 if 3 < t < 3.5 else 0.7)]
    )
    harness.process_sequence(7)
    assert [(event.type, event.snapshot is not None) for event in harness.events] == [
        ("appeared", True),
        ("entered", True),
        ("loitering", True),
        ("crossed", True),
        ("left", True),
        ("gone", False),
    ]


def test_simultaneous_events_each_have_a_crop_of_their_own_object():
    harness = PipelineHarness(snapshots=True)
    people = [make_person(200 + 300 * i, color=color) for i, color in enumerate(COLORS)]
    harness.process_sequence(1, lambda t: people)
    assert [event.object.box for event in harness.events] == [tuple(p.box) for p in people]
    assert [tuple(event.snapshot[90, 41]) for event in harness.events] == COLORS
    assert {event.snapshot.shape for event in harness.events} == {(142, 82, 3)}


def test_full_frame_snapshot_has_only_its_own_box_drawn():
    harness, people = PipelineHarness(snapshots=FULL_FRAME), [make_person(200), make_person(700)]
    harness.process_sequence(1, lambda t: people)
    assert len(harness.events) == 2
    for event in harness.events:
        ys, xs = np.nonzero((event.snapshot != render_objects(people)).any(axis=2))
        assert (xs.min(), ys.min(), xs.max(), ys.max()) == pytest.approx(event.object.box, abs=2)


def test_full_frames_are_bounded_in_memory_and_every_alert_still_has_one(monkeypatch):
    frame_bytes = render_objects([]).nbytes
    monkeypatch.setattr(snapshots, "_MAX_RETAINED_BYTES", 2 * frame_bytes)
    harness = PipelineHarness(snapshots=FULL_FRAME)
    tracemalloc.start()
    try:
        for count in range(1, 14):
            harness.process_frame(*(make_person(70 * i + 50) for i in range(count)))
            assert [event.snapshot is not None for event in harness.events] == [True][: count - 1]
            harness.results.clear()
        retained_bytes, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert retained_bytes < 5 * frame_bytes
