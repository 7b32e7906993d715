"""Writes events as CSV, for `replay --csv`."""

import csv
import re
from datetime import datetime, tzinfo
from pathlib import Path

from edged.analytics.events import Event
from edged.core.types import Json
from edged.pipeline import FrameResult
from edged.sinks.messages import serialize_event
from edged.sinks.video_writer import prepare_output_file

_COLUMNS = (
    *("event_id", "time", "local_time", "video_seconds", "camera", "type", "id", "label"),
    *("score", "zone", "line", "direction", "duration_seconds", "speed_kmh", "snapshot", "clip"),
)
_TEXT_COLUMNS = "camera", "label", "zone", "line", "direction"  # from the config or the model
_MONTH = (
    "jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?|oct(ober)?"
    "|nov(ember)?|dec(ember)?"
)
# A spreadsheet parses a formula or number, which starts with a non-letter; a boolean; or a date.
_PARSED_TEXT = re.compile(rf"[\W\d].*|(true|false)\s*|({_MONTH})\W*\d[\W\d]*", re.I | re.S)


def escape_text(text: str) -> str:
    """Prefix an apostrophe to `text` if a spreadsheet would not keep it as text."""
    return f"'{text}" if _PARSED_TEXT.fullmatch(text) else text


class EventCsvSink:
    """Writes one row per event. `local_time` is in `time_zone`, by default the system's."""

    def __init__(self, path: Path, start_unix_time: float, time_zone: tzinfo | None) -> None:
        self._path, self._start_unix_time, self._time_zone = path, start_unix_time, time_zone
        with prepare_output_file(path):
            # Without a BOM, Excel decodes the file in a legacy code page.
            self._file = path.open("w", encoding="utf-8-sig", newline="")
            self._writer = csv.DictWriter(self._file, _COLUMNS, extrasaction="ignore")
            self._writer.writeheader()

    def handle_result(self, result: FrameResult) -> None:
        """Append the result's events."""
        if result.events:
            with prepare_output_file(self._path):
                self._writer.writerows(map(self._build_row, result.events))

    def close(self) -> None:
        """Flush and close the file."""
        with prepare_output_file(self._path):
            self._file.close()

    def _build_row(self, event: Event) -> Json:
        payload = serialize_event(event)
        row: Json = payload | payload["object"]
        local_time = datetime.fromtimestamp(round(event.unix_time, 3), self._time_zone)
        row["local_time"] = f"{local_time:%Y-%m-%d %H:%M:%S}"
        row["video_seconds"] = round(event.unix_time - self._start_unix_time, 3)
        return row | {key: escape_text(row[key]) for key in _TEXT_COLUMNS if key in row}
