import json
import os
import resource
import shutil
import sqlite3
import tempfile
import threading
from contextlib import closing
from functools import partial
from pathlib import Path

import pytest

from edged.analytics.events import PersistedCounters
from edged.sinks.messages import create_event_message, encode_payload
from edged.storage.camera_state import (
    compute_state_changes,
    get_persisted_counters,
    reset_line_totals,
)
from edged.storage.sqlite_store import Snapshot, SqliteStore
from tests.support.events import make_event, open_outbox
from tests.support.waiting import wait_until

CLOSE_TIMEOUT_SECONDS = 30


def add_event(outbox, *arguments, **fields):
    message = create_event_message(make_event(*arguments, zones=("porch",), **fields))
    changes = partial(compute_state_changes, message.event, message.payload["object"])
    outbox.add_event(message.topic, encode_payload(message.payload), changes)


def wait_for_events(outbox):
    """Return all events, oldest first, as soon as they can be sent."""
    wait_until(lambda: len(outbox.take_new_events(include_taken=True)) >= len(outbox))
    return outbox.take_new_events(include_taken=True)


def drain_outbox(outbox):
    events = wait_for_events(outbox)
    for event in events:
        outbox.acknowledge_event(event)
    payloads = [json.loads(event.payload) for event in events]
    return [(payload["type"], payload["object"]["id"]) for payload in payloads]


def test_unacknowledged_events_and_open_tracks_persist(tmp_path):
    outbox = open_outbox(tmp_path)
    add_event(outbox, 7, "appeared")
    add_event(outbox, 7, "crossed", line="gate", direction="in")
    outbox.acknowledge_event(wait_for_events(outbox)[0])
    outbox.close(CLOSE_TIMEOUT_SECONDS)
    outbox = open_outbox(tmp_path)
    assert drain_outbox(outbox) == [("crossed", 7), ("left", 7), ("gone", 7)]
    assert get_persisted_counters(outbox, "front") == PersistedCounters(
        7, {"gate": {"in": 1}}, {"gate": {"in": {"person": 1}}}
    )
    outbox.close(CLOSE_TIMEOUT_SECONDS)
    assert len(open_outbox(tmp_path)) == 0


def test_event_is_on_disk_before_it_can_be_sent(tmp_path):
    outbox = open_outbox(tmp_path)
    for tracker_id in range(20):
        add_event(outbox, tracker_id)
        [entry] = wait_until(outbox.take_new_events)
        with closing(sqlite3.connect(tmp_path / "outbox.sqlite3")) as database:
            assert (entry.payload,) in database.execute("SELECT payload FROM events").fetchall()


def test_oldest_events_are_dropped_and_counted_above_the_size_limit(tmp_path):
    outbox = open_outbox(tmp_path, megabytes=0.1)
    for tracker_id in range(5000):
        add_event(outbox, tracker_id)
    outbox.close(CLOSE_TIMEOUT_SECONDS)
    status = outbox.get_status()
    assert status.dropped_count + status.depth == 5000
    assert "mqtt.outbox_megabytes" in status.fault
    assert (tmp_path / "outbox.sqlite3").stat().st_size < 200_000
    expected = [("gone", tracker_id) for tracker_id in range(status.dropped_count, 5000)]
    assert drain_outbox(open_outbox(tmp_path)) == expected


def test_idle_outbox_writes_nothing(tmp_path):
    open_outbox(tmp_path).close(CLOSE_TIMEOUT_SECONDS)
    assert not list(tmp_path.glob("*sqlite*"))
    add_event(outbox := open_outbox(tmp_path), 1)
    outbox.close(CLOSE_TIMEOUT_SECONDS)
    modified_time = (tmp_path / "outbox.sqlite3").stat().st_mtime_ns
    open_outbox(tmp_path).close(CLOSE_TIMEOUT_SECONDS)
    assert (tmp_path / "outbox.sqlite3").stat().st_mtime_ns == modified_time


@pytest.mark.parametrize("is_running", [False, True])
def test_corrupt_file_is_quarantined(tmp_path, is_running):
    add_event(outbox := open_outbox(tmp_path), 1)
    wait_for_events(outbox)
    if not is_running:
        outbox.close(CLOSE_TIMEOUT_SECONDS)
    (tmp_path / "outbox.sqlite3").write_bytes(content := b"junk" * 5000)
    if not is_running:
        outbox = open_outbox(tmp_path)
    add_event(outbox, 2)
    outbox.close(CLOSE_TIMEOUT_SECONDS)
    assert (tmp_path / "outbox.sqlite3.damaged-1").read_bytes() == content
    assert "corrupt" in outbox.get_status().fault
    assert drain_outbox(open_outbox(tmp_path)) == [("gone", 1), ("gone", 2)][not is_running :]


def test_locked_directory_and_newer_format_are_not_modified(tmp_path):
    add_event(first := open_outbox(tmp_path), 1)
    second = open_outbox(tmp_path)
    assert "another edged" in second.get_status().fault
    second.close(CLOSE_TIMEOUT_SECONDS)
    first.close(CLOSE_TIMEOUT_SECONDS)
    with closing(sqlite3.connect(path := tmp_path / "outbox.sqlite3")) as database:
        database.execute("PRAGMA user_version = 99")
    content = path.read_bytes()
    add_event(outbox := open_outbox(tmp_path), 2)
    assert drain_outbox(outbox) == [("gone", 2)]
    outbox.close(CLOSE_TIMEOUT_SECONDS)
    assert "newer edged" in outbox.get_status().fault
    assert path.read_bytes() == content


def test_full_disk_does_not_block_events_and_they_are_saved_later(tmp_path):
    outbox, limits = open_outbox(tmp_path), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, limits[1]))
    try:
        add_event(outbox, 1)
        wait_for_events(outbox)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert outbox.get_status().fault
    outbox.close(CLOSE_TIMEOUT_SECONDS)
    assert drain_outbox(open_outbox(tmp_path)) == [("gone", 1)]


def write_earlier_run(directory):
    """Leave a total of 50, 51 queued events and the open track 9."""
    add_event(outbox := open_outbox(directory), 9, "appeared")
    for index in range(50):
        add_event(outbox, 9, "crossed", event_id=str(index), line="gate", direction="in")
    outbox.close(CLOSE_TIMEOUT_SECONDS)
    return [("appeared", 9), *[("crossed", 9)] * 50, ("left", 9), ("gone", 9)]


def add_crossing(outbox, tracker_id):
    add_event(outbox, tracker_id, "crossed", line="gate", direction="in")
    add_event(outbox, tracker_id, "gone")
    return [("crossed", tracker_id), ("gone", tracker_id)]


def get_total(outbox):
    return get_persisted_counters(outbox, "front").line_totals.get("gate", {}).get("in", 0)


@pytest.mark.parametrize("lock", ["database", "directory"])
def test_locked_file_provides_its_counters_and_is_merged_later(tmp_path, lock):
    expected = write_earlier_run(tmp_path)
    if lock == "database":
        (holder := sqlite3.connect(tmp_path / "outbox.sqlite3")).execute("BEGIN EXCLUSIVE")
    else:
        (holder := SqliteStore(tmp_path)).read_content()
    outbox = open_outbox(tmp_path)
    assert outbox.get_status().fault
    assert (get_total(outbox), get_persisted_counters(outbox, "front").last_tracker_id) == (50, 9)
    expected += add_crossing(outbox, 10)
    holder.close()
    wait_until(lambda: not outbox.get_status().fault)
    outbox.close(CLOSE_TIMEOUT_SECONDS)
    outbox = open_outbox(tmp_path)
    assert (drain_outbox(outbox), get_total(outbox)) == (expected, 51)


@pytest.mark.parametrize("mode", [0o400, 0o000], ids=["read-only", "unreadable"])
def test_file_without_permissions_is_used_once_they_are_granted(cleanup, mode):
    if os.geteuid() == 0:  # root ignores permissions
        os.seteuid(65534)
        cleanup.callback(os.seteuid, 0)
    directory = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
    expected = write_earlier_run(directory)
    (directory / "outbox.sqlite3").chmod(mode)
    outbox = open_outbox(directory)
    assert outbox.get_status().fault
    assert get_total(outbox) == (50 if mode else 0)
    expected += add_crossing(outbox, 10)
    (directory / "outbox.sqlite3").chmod(0o600)
    wait_until(lambda: not outbox.get_status().fault)
    outbox.close(CLOSE_TIMEOUT_SECONDS)
    outbox = open_outbox(directory)
    assert (drain_outbox(outbox), get_total(outbox)) == (expected, 51)


@pytest.mark.parametrize("method", ["mount", "copy in place"])
def test_file_that_appears_after_start_is_merged(tmp_path, method):
    expected = write_earlier_run(tmp_path / "volume")
    outbox = open_outbox(directory := tmp_path / "state")
    expected += add_crossing(outbox, 1)
    wait_for_events(outbox)
    if method == "mount":
        directory.rename(tmp_path / "hidden")
        (tmp_path / "volume").rename(directory)
    else:
        shutil.copyfile(tmp_path / "volume/outbox.sqlite3", directory / "outbox.sqlite3")
    expected += add_crossing(outbox, 2)
    outbox.close(CLOSE_TIMEOUT_SECONDS)
    assert (outbox.merge_count, get_total(outbox)) == (1, 52)
    outbox = open_outbox(directory)
    assert (drain_outbox(outbox), get_total(outbox)) == (expected, 52)


def test_copy_of_the_own_file_is_not_counted_twice(tmp_path):
    expected = write_earlier_run(directory := tmp_path / "state")
    expected += add_crossing(outbox := open_outbox(directory), 10)
    wait_for_events(outbox)
    shutil.copytree(directory.rename(tmp_path / "old"), directory)
    expected += add_crossing(outbox, 11)
    outbox.close(CLOSE_TIMEOUT_SECONDS)
    outbox = open_outbox(directory)
    assert (drain_outbox(outbox), get_total(outbox)) == (expected, 52)


def test_reset_of_totals_survives_a_late_merge(tmp_path):
    write_earlier_run(tmp_path / "volume")
    outbox = open_outbox(tmp_path / "state")
    reset_line_totals(outbox, "front", "gate")
    (tmp_path / "volume").rename(tmp_path / "state")
    wait_until(lambda: outbox.merge_count)
    outbox.close(CLOSE_TIMEOUT_SECONDS)
    assert get_total(open_outbox(tmp_path / "state")) == 0


def test_snapshots_persist_under_their_own_size_limit(tmp_path):
    outbox = open_outbox(tmp_path, megabytes=0.01)
    snapshots = [Snapshot("front/snapshot", str(n), bytes([n]) * 3000) for n in range(10)]
    for snapshot in snapshots:
        outbox.add_event("front/events", snapshot.event_id.encode(), snapshot=snapshot)
    outbox.close(CLOSE_TIMEOUT_SECONDS)
    assert (outbox.get_status().dropped_count, outbox.get_status().dropped_snapshot_count) == (0, 7)
    actual = [event.snapshot for event in wait_for_events(open_outbox(tmp_path))]
    assert actual == [None] * 7 + snapshots[7:]


def test_unconfirmed_events_persist_and_are_evicted_first(tmp_path):
    outbox = open_outbox(tmp_path, megabytes=0.001)
    for payload in (b"a", b"b", b"c"):
        outbox.add_event("front/events", payload * 300)
    for event in wait_for_events(outbox)[1:]:
        outbox.set_unconfirmed(event, True)
    outbox.add_event("front/events", b"d" * 300)
    outbox.close(CLOSE_TIMEOUT_SECONDS)
    assert outbox.get_status().dropped_count == 0
    actual = [(e.payload[:1], e.is_unconfirmed) for e in wait_for_events(open_outbox(tmp_path))]
    assert actual == [(b"a", False), (b"c", True), (b"d", False)]


def test_state_is_private_with_any_umask(tmp_path):
    umask = os.umask(0)
    try:
        write_earlier_run(tmp_path / "state")
    finally:
        os.umask(umask)
    paths = (tmp_path / "state", tmp_path / "state/outbox.sqlite3")
    assert [path.stat().st_mode & 0o777 for path in paths] == [0o700, 0o600]


def test_version_1_file_is_migrated_whole(tmp_path):
    fixture = Path(__file__).parents[1] / "integration/released_state/outbox.sqlite3"
    with closing(sqlite3.connect(shutil.copy(fixture, tmp_path))) as database:
        expected_events = database.execute("SELECT topic, payload FROM events").fetchall()
        rows = database.execute("SELECT key, value FROM facts WHERE key NOT LIKE 'open/%'")
        expected_state = {key: json.loads(value) for key, value in rows}
    open_outbox(tmp_path).close(CLOSE_TIMEOUT_SECONDS)
    with closing(sqlite3.connect(tmp_path / "outbox.sqlite3")) as database:
        assert database.execute("PRAGMA user_version").fetchone() == (2,)
    outbox = open_outbox(tmp_path)
    events = [(event.topic, event.payload) for event in wait_for_events(outbox)]
    assert events[: len(expected_events)] == expected_events
    assert outbox.copy_state() == expected_state


def test_events_released_during_take_new_events_are_not_skipped(tmp_path, monkeypatch):
    outbox, may_write, is_writing = open_outbox(tmp_path), threading.Event(), threading.Event()
    outbox.add_event("front/events", b"1")
    wait_until(lambda: outbox.take_new_events(include_taken=True))
    is_released = threading.Event()

    def write_changes(*_, **__):
        is_writing.set()
        may_write.wait()

    class PausingDict(dict):
        def items(self):  # called after the sendable events were selected
            may_write.set()
            is_released.wait(0.3)
            return super().items()

    monkeypatch.setattr(outbox._store, "write_changes", write_changes)
    outbox.add_event("front/events", b"2")
    wait_until(is_writing.is_set)
    outbox._new_events = PausingDict(outbox._new_events)
    outbox.on_ready = is_released.set
    assert [event.payload for event in outbox.take_new_events(include_taken=True)] == [b"1"]
    assert outbox.has_new_events
    assert [event.payload for event in wait_until(outbox.take_new_events)] == [b"2"]
    outbox.close()
