from tests.support.pipeline_harness import PipelineHarness, make_person


def process_single_runners(harness):
    for _ in range(3):
        harness.process_sequence(5, lambda t: [make_person(30 + 200 * t)], 2)
        harness.process_sequence(2, fps=2)


def test_learned_velocity_resolves_identical_objects_that_move_most_of_their_spacing():
    """Each one's nearest neighbor in the next frame is the one behind it."""
    harness = PipelineHarness(fps=2, lines={"gate": {"points": [[0.5, 0], [0.5, 1]]}})
    process_single_runners(harness)
    harness.process_sequence(
        9,
        lambda t: [make_person(x) for i in range(5) if 0 < (x := 430 - 130 * i + 200 * t) < 1000],
        2,
    )
    assert harness.pipeline.counts.lines == {"gate": {"right": 8, "left": 0}}
    assert len(harness.get_events("appeared")) == 8


def test_object_that_defies_the_learned_velocity_is_still_tracked():
    harness = PipelineHarness(fps=2)
    process_single_runners(harness)
    harness.process_sequence(5, lambda t: [make_person(430 - 20 * t)], 2)
    assert harness.event_summaries[6:] == ["appeared 4"]
    assert len(harness.results[-9].detections) == 1
