import stat

from edged.sinks.history import EventHistory, EventQuery
from tests.support.pipeline_harness import PipelineHarness, make_car, make_person
from tests.support.waiting import wait_until

LEFT_HALF = {"points": [[0, 0], [0.5, 0], [0.5, 1], [0, 1]]}


def create_results():
    harness = PipelineHarness(zones={"left": LEFT_HALF})
    harness.process_sequence(1, lambda _: [make_person(200), make_car(800)])
    harness.process_sequence(8)
    return [result for result in harness.results if result.events]


def list_summaries(history, **filters):
    events = history.list_events(EventQuery(**filters))
    return [f"{event['object']['label']} {event['type']}" for event in events]


def record_results(path, results, **options):
    history = EventHistory(path, **options)
    for result in results:
        history.handle_result(result)
    last_event_id = results[-1].events[-1].event_id.encode()
    wait_until(lambda: not path or history.fault or last_event_id in read_file(path))
    history.close()
    return history


def read_file(path):
    return path.read_bytes() if path.exists() else b""


def test_events_are_filtered_and_listed_newest_first():
    history = record_results(None, create_results())
    assert list_summaries(history, label="CAR") == ["car gone", "car appeared"]
    assert list_summaries(history, zone="left", limit=2) == ["person gone", "person left"]
    assert list_summaries(history, camera="other") == []


def test_history_survives_a_restart_and_a_truncated_line(tmp_path):
    path, (first_result, *later_results) = tmp_path / "state/history.jsonl", create_results()
    record_results(path, [first_result])
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    path.write_bytes(path.read_bytes() + b'\n{"version":1,"event":{"camera"')
    expected = list_summaries(record_results(path, later_results))
    assert len(expected) == 6
    restarted = EventHistory(path)
    wait_until(lambda: list_summaries(restarted) == expected)


def test_file_is_compacted(tmp_path):
    history = record_results(
        path := tmp_path / "history.jsonl", create_results(), max_event_count=2
    )
    wait_until(lambda: len(path.read_bytes().split(b"\n{")) - 1 < 4)
    assert len(list_summaries(history)) == 2


def test_newer_format_is_left_unchanged(tmp_path):
    (path := tmp_path / "history.jsonl").write_bytes(content := b'{"version":2}')
    history = record_results(path, create_results())
    assert "newer edged" in history.fault
    assert (path.read_bytes(), len(list_summaries(history))) == (content, 6)
