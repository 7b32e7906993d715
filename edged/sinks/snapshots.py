"""Writes snapshots to a directory of bounded size."""

from functools import partial
from pathlib import Path
from weakref import WeakValueDictionary

from edged.core.types import Array
from edged.pipeline import FrameResult
from edged.sinks.messages import encode_snapshot, format_snapshot_name
from edged.storage.media_directory import MediaDirectory
from edged.storage.write_queue import WriteQueue

_MAX_QUEUED_SNAPSHOTS = 64


class SnapshotWriter:
    """A sink that writes each event's snapshot, in the background unless `blocking`."""

    def __init__(self, directory: Path, max_megabytes: float, *, blocking: bool = False) -> None:
        self._directory = MediaDirectory(directory, ".jpg", max_megabytes)
        self._queued: WeakValueDictionary[str, Array] = WeakValueDictionary()  # by file name
        self._writes = WriteQueue(
            f"snapshots to {directory}", _MAX_QUEUED_SNAPSHOTS, blocking=blocking
        )

    @property
    def fault(self) -> str | None:
        """Why the last write failed, or None if it succeeded."""
        return self._writes.fault

    def handle_result(self, result: FrameResult) -> None:
        """Queue the snapshots of `result`'s events."""
        for event in result.events:
            name, snapshot = format_snapshot_name(event), event.snapshot
            # An object's events repeat its snapshot until there is a better one.
            if snapshot is not None and (self._queued.get(name) is not snapshot or self.fault):
                self._queued[name], jpeg = snapshot, encode_snapshot(snapshot)
                self._writes.submit(partial(self._directory.write_file, name, jpeg))

    def close(self) -> None:
        """Write the queued snapshots, unless the disk is stalled."""
        self._writes.close()
