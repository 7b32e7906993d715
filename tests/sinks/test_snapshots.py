from dataclasses import replace
from types import SimpleNamespace

from edged.sinks.messages import encode_snapshot, format_snapshot_name
from edged.sinks.snapshots import SnapshotWriter
from tests.support.events import make_event
from tests.support.images import make_solid_image
from tests.support.waiting import wait_until

SNAPSHOT = make_solid_image(32, 32)


def test_directory_size_is_bounded_and_other_files_are_kept(tmp_path):
    (tmp_path / "holiday.jpg").write_bytes(bytes(5000))
    for tracker_ids in (range(5), range(5, 10)):
        writer = SnapshotWriter(tmp_path, 3.5 * len(encode_snapshot(SNAPSHOT)) / 1e6)
        events = [make_event(tracker_id, snapshot=SNAPSHOT) for tracker_id in tracker_ids]
        writer.handle_result(SimpleNamespace(events=events))
        wait_until((tmp_path / format_snapshot_name(events[-1])).exists)
        writer.close()
    expected = {format_snapshot_name(event) for event in events[-3:]} | {"holiday.jpg"}
    assert {path.name for path in tmp_path.glob("*.jpg")} == expected


def test_file_name_is_safe_for_any_camera_and_label():
    event = make_event(7, camera="../a b")
    event = replace(event, object=replace(event.object, label="x/y" * 20))
    assert format_snapshot_name(event) == f"19700101T000000Z-___a_b-{'x_y' * 8}-7.jpg"


def test_repeated_snapshot_is_written_once_and_a_better_one_replaces_it(tmp_path):
    writer, event = SnapshotWriter(tmp_path, 1, blocking=True), make_event(1, snapshot=SNAPSHOT)
    writer.handle_result(SimpleNamespace(events=[event]))
    (path := tmp_path / format_snapshot_name(event)).unlink()
    writer.handle_result(SimpleNamespace(events=[event]))
    assert not path.exists()
    writer.handle_result(SimpleNamespace(events=[replace(event, snapshot=SNAPSHOT.copy())]))
    assert path.exists()
