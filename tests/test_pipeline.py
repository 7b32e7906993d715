import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from edged.analytics.events import SceneCounts
from edged.pipeline import Pipeline
from edged.sinks.messages import ResultSerializer
from tests.support.pipeline_harness import (
    GATE_LINE,
    PORCH_ZONE,
    PipelineHarness,
    ScriptedDetector,
    make_camera_config,
    make_car,
    make_detections,
    make_person,
    render_objects,
)


def serialize_results(results):
    serializer = ResultSerializer("front")
    return [message for result in results for message in serializer.serialize_result(result)]


def test_process_frame_accepts_arrays_and_derives_times_from_fps():
    detector, objects = ScriptedDetector(), [make_person(500)]
    detector.detections = make_detections(objects)
    pipeline = Pipeline("front", make_camera_config(fps=2), detector)
    assert pipeline.end_tracks() is None
    results = [pipeline.process_frame(render_objects(objects)) for _ in range(3)]
    assert [(r.frame.index, r.frame.unix_time) for r in results] == [(0, 0), (1, 0.5), (2, 1)]
    assert results[-1].detections.labels == ["person"]
    final = pipeline.end_tracks()
    assert [(event.type, event.unix_time) for event in final.events] == [("gone", 1)]
    assert final.is_final
    assert pipeline.end_tracks() is None


def test_tracks_survive_a_camera_outage_until_the_timeout():
    harness = PipelineHarness(zones={"porch": PORCH_ZONE})
    harness.process_sequence(2, lambda t: [make_person(500)])
    assert harness.pipeline.expire_tracks(harness.time_seconds + 30, 0) is None
    harness.process_frame(interval_seconds=30)
    harness.process_sequence(2, lambda t: [make_person(510)])
    assert harness.event_summaries == ["appeared 1", "entered porch 1"]
    result = harness.record_result(harness.pipeline.expire_tracks(harness.time_seconds + 36, 0))
    assert harness.event_summaries[2:] == ["left porch 1", "gone 1"]
    assert result.counts == SceneCounts({}, {"porch": {}}, {})
    assert not len(result.detections)


@settings(max_examples=25)
@given(seed=st.integers(0, 9999))
def test_random_detections_give_well_formed_event_sequences(seed):
    harness = PipelineHarness(
        snapshots=True, zones={"porch": PORCH_ZONE}, lines={"gate": GATE_LINE}
    )
    rng = np.random.default_rng(seed)
    points = rng.uniform([30, 20], [970, 690], (6, 2))
    for _ in range(60):
        points = (points + rng.normal(0, 15, points.shape)).clip([-15, 2], [1015, 695])
        harness.process_frame(
            *(make_person(*point, rng.random()) for point in points),
            interval_seconds=rng.choice([0.1, 0.5, 4, 50], p=[0.6, 0.3, 0.08, 0.02]),
        )
    harness.end_tracks()
    present, inside = set(), set()
    for event in harness.events:
        tracker_id = event.object.tracker_id
        assert (tracker_id in present) == (event.type != "appeared")
        if event.type in ("entered", "left", "gone"):
            assert (tracker_id in inside) == (event.type == "left")
        present ^= {tracker_id} if event.type in ("appeared", "gone") else set()
        inside ^= {tracker_id} if event.type in ("entered", "left") else set()
    assert not present
    assert len({event.event_id for event in harness.events}) == len(harness.events) > 0


def test_apply_config_ends_only_tracks_that_the_new_filters_reject():
    harness = PipelineHarness(zones={"all": {"points": [[0, 0], [1, 0], [1, 1], [0, 1]]}})
    harness.process_sequence(
        2, lambda t: [make_person(100, score=0.9 if t < 1 else 0.55), make_car(500, 0.6)]
    )
    result = harness.apply_config(detect={"min_score": 0.7})
    assert harness.event_summaries[4:] == ["left all 2", "gone 2", "left all 1"]
    assert result.detections.tracker_ids.tolist() == [1]
    assert harness.apply_config(detect={"min_score": 0.7}) is None


def test_disabling_tracking_ends_all_tracks():
    harness = PipelineHarness()
    harness.process_sequence(1, lambda t: [make_person(100)])
    assert harness.apply_config(track=False).counts is None
    assert harness.event_summaries == ["appeared 1", "gone 1"]


def test_rejections_come_with_their_reasons():
    harness = PipelineHarness(detect={"max_area": 0.02})
    result = harness.process_frame(make_person(100), make_person(800, score=0.3), make_car(500))
    rejected, reasons = result.get_rejections()
    assert rejected.labels == ["car", "person"]
    assert reasons == ["larger than max_area", "score 0.30 is below 0.5"]


def test_untracked_detections_are_published_until_empty_and_then_every_ten_seconds():
    harness = PipelineHarness(track=False)
    harness.process_frame(make_person(100), make_person(500, score=0.3))
    harness.process_sequence(15)
    messages = serialize_results(harness.results)
    assert {message.topic for message in messages} == {"front/detections"}
    assert [len(message.payload["detections"]) for message in messages] == [1, 0, 0]
    assert "id" not in messages[0].payload["detections"][0]


def test_each_snapshot_directly_precedes_its_event():
    harness = PipelineHarness(snapshots=True, zones={"porch": PORCH_ZONE})
    harness.process_sequence(1, lambda t: [make_person(450), make_person(550)])
    topics = [m.topic.removeprefix("front/") for m in serialize_results(harness.results)]
    assert [topic for topic in topics if topic in ("snapshot", "events")] == [
        "snapshot",
        "events",
    ] * 4
