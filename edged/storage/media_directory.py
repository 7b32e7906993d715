"""A directory of media files with a size limit."""

import contextlib
import errno
import re
import shutil
import threading
from datetime import UTC, datetime
from pathlib import Path

from edged.utils.files import create_private_directory, write_atomically

# Every managed file name starts with a UTC time, so that name order is age order.
_TIME_PREFIX_PATTERN = "[0-9]" * 8 + "T" + "[0-9]" * 6 + "Z-"
_MAX_NAME_PART_LENGTH = 24
_RESERVED_BYTES = 64_000_000
_MAX_RESERVED_FRACTION = 0.05  # of a small file system


def format_media_stem(unix_time: float, *parts: str) -> str:
    """Return `<UTC time>-<part>-...`, which sorts by time and is valid for any `parts`."""
    time_text = f"{datetime.fromtimestamp(round(unix_time, 3), UTC):%Y%m%dT%H%M%SZ}"
    return "-".join([time_text, *(re.sub(r"\W", "_", p)[:_MAX_NAME_PART_LENGTH] for p in parts)])


def check_free_space(directory: Path, size_bytes: int) -> None:
    """Raise OSError if `size_bytes` more would use the space that is reserved for the outbox."""
    usage = shutil.disk_usage(directory)
    if usage.free - size_bytes < min(_RESERVED_BYTES, _MAX_RESERVED_FRACTION * usage.total):
        raise OSError(errno.ENOSPC, "the disk is nearly full")


class MediaDirectory:
    """Deletes the oldest `<time>-*<suffix>` files to stay within `max_megabytes`.

    Other files are neither counted nor deleted. Methods are thread-safe, and raise OSError.
    """

    def __init__(self, path: Path, suffix: str, max_megabytes: float) -> None:
        self.path, self.max_bytes = path, max_megabytes * 1e6
        self._pattern = f"{_TIME_PREFIX_PATTERN}*{suffix}"
        self._file_sizes: dict[str, int] | None = None  # oldest first; read on first use
        self._total_bytes = 0
        self._lock = threading.Lock()

    def write_file(self, name: str, content: bytes) -> None:
        """Create or replace a file atomically."""
        self.reserve_space(name, len(content))
        write_atomically(self.path / name, content)

    def reserve_space(self, name: str, size_bytes: int) -> None:
        """Record `name` as the newest file, of `size_bytes` in total, and evict others to fit."""
        with self._lock:
            create_private_directory(self.path)
            if self._file_sizes is None:
                self._file_sizes = self._read_file_sizes()
                self._total_bytes = sum(self._file_sizes.values())
            growth_bytes = size_bytes - self._file_sizes.get(name, 0)
            while self._total_bytes + growth_bytes > self.max_bytes and (
                oldest_name := next((other for other in self._file_sizes if other != name), None)
            ):
                self._total_bytes -= self._file_sizes.pop(oldest_name)
                (self.path / oldest_name).unlink(missing_ok=True)
            check_free_space(self.path, growth_bytes)
            self._file_sizes.pop(name, None)
            self._file_sizes[name] = size_bytes
            self._total_bytes += growth_bytes

    def _read_file_sizes(self) -> dict[str, int]:
        sizes = {}
        for path in sorted(self.path.glob(self._pattern)):
            with contextlib.suppress(FileNotFoundError):
                sizes[path.name] = path.stat().st_size
        return sizes
