"""Per-camera state that derives from events: open tracks, the last tracker id and line totals.

It is stored in the same transaction as the events, so the two are consistent after any crash.
A key is a path such as `total/<camera>/<line>/<direction>`, optionally followed by `/<label>`. Only
a label can contain a slash.
"""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from edged.analytics.events import Event, EventType, PersistedCounters
from edged.core.types import Json

if TYPE_CHECKING:
    from edged.storage.outbox import Outbox

State = Mapping[str, Any]
_OPEN_TRACK, _LAST_ID, _TOTAL = "open/", "last-id/", "total/"


def compute_state_changes(event: Event, serialized_object: Json, state: State) -> dict[str, Any]:
    """Return the values that `event` changes in `state`. A value of None deletes its key."""
    camera, tracker_id = event.camera, event.object.tracker_id
    open_track = None if event.type is EventType.GONE else serialized_object
    changes: dict[str, Any] = {f"{_OPEN_TRACK}{camera}/{tracker_id}": open_track}
    if event.type is EventType.APPEARED:
        changes[_LAST_ID + camera] = max(tracker_id, state.get(_LAST_ID + camera, 0))
    if event.type is EventType.CROSSED:
        total_key = f"{_TOTAL}{camera}/{event.line}/{event.direction}"
        for key in (total_key, f"{total_key}/{event.object.label}"):
            changes[key] = state.get(key, 0) + 1
    return changes


def find_open_tracks(state: State) -> Iterator[tuple[str, str, Json]]:
    """Yield the key, the camera and the serialized object of each track that has no `gone`."""
    for key, serialized_object in state.items():
        if key.startswith(_OPEN_TRACK):
            yield key, key.split("/")[1], serialized_object


def select_counters(state: State) -> dict[str, int]:
    """Return the last tracker ids and the line totals in `state`."""
    return {key: value for key, value in state.items() if key.startswith((_LAST_ID, _TOTAL))}


def merge_counters(stored: State, current: State, baseline: State) -> dict[str, int]:
    """Return the counters of `stored`, advanced by this run and never below `current`.

    `baseline` is the part of each total in `current` that earlier runs have counted.
    """
    merged = {}
    for key, stored_value in select_counters(stored).items():
        current_value = current.get(key, 0)
        increment = current_value - baseline.get(key, 0) if key.startswith(_TOTAL) else 0
        merged[key] = max(current_value, stored_value + increment)
    return merged


def convert_line_totals(camera: str, counters: PersistedCounters) -> dict[str, int]:
    """Return the line totals in `counters` as state keys and values."""
    state = {}
    for line, totals in counters.line_totals.items():
        for direction, total in totals.items():
            state[f"{_TOTAL}{camera}/{line}/{direction}"] = total
    for line, directions in counters.line_label_totals.items():
        for direction, totals in directions.items():
            for label, total in totals.items():
                state[f"{_TOTAL}{camera}/{line}/{direction}/{label}"] = total
    return state


def reset_line_totals(outbox: "Outbox", camera: str, line: str) -> None:
    """Set the persisted totals of `line` to 0."""
    outbox.delete_state(f"{_TOTAL}{camera}/{line}/")


def get_persisted_counters(outbox: "Outbox", camera: str) -> PersistedCounters:
    """Return the counters of `camera`, including every event that `outbox` has received."""
    state = outbox.copy_state()
    line_totals: dict[str, dict[str, int]] = {}
    label_totals: dict[str, dict[str, dict[str, int]]] = {}
    for key, total in state.items():
        if key.startswith(f"{_TOTAL}{camera}/"):
            _, _, line, direction, *label = key.split("/", 4)
            if label:
                label_totals.setdefault(line, {}).setdefault(direction, {})[label[0]] = total
            else:
                line_totals.setdefault(line, {})[direction] = total
    return PersistedCounters(state.get(_LAST_ID + camera, 0), line_totals, label_totals)
