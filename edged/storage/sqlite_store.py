"""The SQLite file in `state_dir`: undelivered events and snapshots, and key-value state."""

import contextlib
import fcntl
import os
import sqlite3
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import orjson

from edged.utils.files import PRIVATE_FILE_MODE, create_private_directory

FORMAT_VERSION = 2  # stored as the file's user_version
_MIGRATIONS = (  # the statements at index n convert version n to version n + 1
    (
        "CREATE TABLE events"
        " (number INTEGER PRIMARY KEY, topic TEXT NOT NULL, payload BLOB NOT NULL)",
        "CREATE TABLE facts (key TEXT PRIMARY KEY, value BLOB NOT NULL) WITHOUT ROWID",
    ),
    (
        "ALTER TABLE events ADD COLUMN is_unconfirmed INTEGER NOT NULL DEFAULT 0",
        "CREATE TABLE snapshots (number INTEGER PRIMARY KEY, topic TEXT NOT NULL,"
        " event_id TEXT NOT NULL, payload BLOB NOT NULL)",
    ),
)
_CORRUPTION_CODES = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)
_BUSY_TIMEOUT_SECONDS = 0.5


class Snapshot(NamedTuple):
    """A JPEG that is published directly before its event."""

    topic: str
    event_id: str
    payload: bytes


@dataclass(slots=True, eq=False)
class StoredEvent:
    """One event in the outbox."""

    sequence_number: int  # the order of delivery; negative for events that were merged late
    topic: str
    payload: bytes
    is_unconfirmed: bool = False  # has a PUBACK under MQTT 3.1.1, which does not prove acceptance
    snapshot: Snapshot | None = None


@dataclass
class StoreContent:
    """What was read from the file."""

    events: dict[int, StoredEvent] = field(default_factory=dict)  # by ascending sequence number
    state: dict[str, Any] = field(default_factory=dict)
    quarantine_path: Path | None = None  # set if the file was corrupt, so the content is partial
    is_known_file: bool = False  # this process has read or written the same inode before


class StoreError(Exception):
    """The file is temporarily unusable."""


class FileChangedError(StoreError):
    """Something else has changed the file, so it must be read before it is written."""


class _FileVersion(NamedTuple):
    inode: tuple[int, int]  # the device and the inode number
    size: int
    modified_time_ns: int


class SqliteStore:
    """Reads and writes `outbox.sqlite3`. Never writes to a file whose content it has not read."""

    def __init__(self, directory: Path) -> None:
        self.path = directory / "outbox.sqlite3"
        self._lock_fd: int | None = None
        self._version: _FileVersion | None = None  # None if the file did not exist
        self._is_read = False

    def has_changed(self) -> bool:
        """Whether the file is unread, or was since replaced, modified, deleted or mounted over."""
        return not self._is_read or self._get_version() != self._version

    def read_content(self) -> StoreContent:
        """Return the file's content. A corrupt file is quarantined. Raises StoreError."""
        version, self._is_read = self._get_version(), False
        content = StoreContent(is_known_file=self._is_same_inode(version))
        try:
            if self.path.parent.is_dir():
                self._lock_directory()
            if version:
                with self._open_database() as database:
                    self._read_tables(database, content)
        except (sqlite3.Error, OSError) as error:
            content.quarantine_path, version = self._quarantine_if_corrupt(error), None
        self._version, self._is_read = version, True
        return content

    def peek_state(self) -> dict[str, Any]:
        """Return as much of the state as is readable without any lock."""
        with (
            contextlib.suppress(sqlite3.Error),
            self._open_database("mode=ro&immutable=1") as database,
        ):
            return _read_state(database)
        return {}

    def write_changes(
        self,
        events: Sequence[tuple[int, StoredEvent | None]],
        state: Sequence[tuple[str, Any]],
        *,
        replace_all: bool,
    ) -> None:
        """Write or, for a value of None, delete rows in one transaction. Raises StoreError."""
        try:
            self._raise_if_changed()
            self._prepare_file()
            with self._open_database() as database, database:
                database.execute("PRAGMA synchronous = EXTRA")  # survives a power failure
                if not database.execute("PRAGMA user_version").fetchone()[0]:
                    database.execute("PRAGMA auto_vacuum = FULL")  # writes the file's header
                    self._update_version()
                database.execute("BEGIN IMMEDIATE")
                self._raise_if_changed()
                try:
                    _migrate_schema(database)
                    _write_rows(database, events, state, replace_all)
                    database.commit()
                finally:
                    database.rollback()
                    self._update_version()
        except (sqlite3.Error, OSError) as error:
            if _is_corruption(error):
                self._is_read = False
                raise FileChangedError(self._format_error(error)) from None
            raise StoreError(self._format_error(error)) from None

    def close(self) -> None:
        """Release the directory lock."""
        if self._lock_fd is not None:
            os.close(self._lock_fd)
            self._lock_fd = None

    @contextlib.contextmanager
    def _open_database(self, parameters: str = "mode=rw") -> Iterator[sqlite3.Connection]:
        uri = f"{self.path.absolute().as_uri()}?{parameters}"
        database = sqlite3.connect(
            uri, timeout=_BUSY_TIMEOUT_SECONDS, uri=True, isolation_level=None
        )
        with contextlib.closing(database):
            yield database

    def _get_version(self) -> _FileVersion | None:
        try:
            stat = self.path.stat()
        except OSError:
            return None
        return _FileVersion((stat.st_dev, stat.st_ino), stat.st_size, stat.st_mtime_ns)

    def _is_same_inode(self, version: _FileVersion | None) -> bool:
        return bool(version and self._version and version.inode == self._version.inode)

    def _update_version(self) -> None:
        """Record this process's own write, unless another file has appeared during it."""
        if self._is_same_inode(version := self._get_version()):
            self._version = version

    def _raise_if_changed(self) -> None:
        if self.has_changed():
            raise FileChangedError(f"{self.path}: another process keeps changing it")

    def _prepare_file(self) -> None:
        create_private_directory(self.path.parent)
        self._lock_directory()
        if self._version is None:
            self.path.touch(PRIVATE_FILE_MODE, exist_ok=False)
            self._version = self._get_version()
        elif (mode := self.path.stat().st_mode) & 0o077:
            with contextlib.suppress(OSError):  # FAT has no permissions
                self.path.chmod(mode & PRIVATE_FILE_MODE)

    def _read_tables(self, database: sqlite3.Connection, content: StoreContent) -> None:
        version = database.execute("PRAGMA user_version").fetchone()[0]
        if version > FORMAT_VERSION:
            raise StoreError(
                f"{self.path} has format version {version} from a newer edged; "
                f"expected at most {FORMAT_VERSION}"
            )
        if not version:
            return
        content.state = _read_state(database)
        flag = "is_unconfirmed" if version >= 2 else "0"
        query = f"SELECT number, topic, CAST(payload AS BLOB), {flag} FROM events ORDER BY 1"
        for number, topic, payload, is_unconfirmed in database.execute(query):
            content.events[number] = StoredEvent(number, topic, payload, bool(is_unconfirmed))
        if version >= 2:
            query = "SELECT number, topic, event_id, CAST(payload AS BLOB) FROM snapshots"
            for number, *columns in database.execute(query):
                if number in content.events:
                    content.events[number].snapshot = Snapshot(*columns)
        if database.execute("PRAGMA quick_check").fetchone() != ("ok",):
            raise sqlite3.DatabaseError("PRAGMA quick_check failed")

    def _lock_directory(self) -> None:
        directory = self.path.parent
        if self._lock_fd is None or not os.path.samestat(os.fstat(self._lock_fd), directory.stat()):
            self.close()
            directory_fd = os.open(directory, os.O_RDONLY)
            try:
                fcntl.flock(directory_fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                os.close(directory_fd)
                raise StoreError(f"another edged uses {directory}; set state_dir") from None
            self._lock_fd = directory_fd

    def _quarantine_if_corrupt(self, error: Exception) -> Path:
        """Rename a corrupt file and return its new path. For other errors, raise StoreError."""
        if _is_corruption(error):
            paths = (self.path.with_name(f"{self.path.name}.damaged-{n}") for n in count(1))
            with contextlib.suppress(OSError):
                quarantine_path = self.path.rename(next(p for p in paths if not p.exists()))
                self.path.with_name(f"{self.path.name}-journal").unlink(missing_ok=True)
                return quarantine_path
        raise StoreError(self._format_error(error)) from None

    def _format_error(self, error: Exception) -> str:
        return f"{self.path}: {getattr(error, 'strerror', None) or error}"


def _is_corruption(error: Exception) -> bool:
    code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF
    return isinstance(error, sqlite3.Error) and code in _CORRUPTION_CODES


def _read_state(database: sqlite3.Connection) -> dict[str, Any]:
    state = {}
    for key, value in database.execute("SELECT key, CAST(value AS BLOB) FROM facts"):
        with contextlib.suppress(orjson.JSONDecodeError):
            state[key] = orjson.loads(value)
    return state


def _migrate_schema(database: sqlite3.Connection) -> None:
    version = database.execute("PRAGMA user_version").fetchone()[0]
    for new_version, statements in enumerate(_MIGRATIONS[version:], version + 1):
        for statement in (*statements, f"PRAGMA user_version = {new_version}"):
            database.execute(statement)


def _write_rows(
    database: sqlite3.Connection,
    events: Sequence[tuple[int, StoredEvent | None]],
    state: Sequence[tuple[str, Any]],
    replace_all: bool,
) -> None:
    for table in ("events", "snapshots", "facts") if replace_all else ():
        database.execute(f"DELETE FROM {table}")
    for table in ("events", "snapshots"):
        database.executemany(f"DELETE FROM {table} WHERE number = ?", ([n] for n, _ in events))
    database.executemany(
        "INSERT INTO events VALUES (?, ?, ?, ?)",
        ((n, event.topic, event.payload, event.is_unconfirmed) for n, event in events if event),
    )
    database.executemany(
        "INSERT INTO snapshots VALUES (?, ?, ?, ?)",
        ((n, *snapshot) for n, event in events if event and (snapshot := event.snapshot)),
    )
    database.executemany("DELETE FROM facts WHERE key = ?", ([key] for key, _ in state))
    database.executemany(
        "INSERT INTO facts VALUES (?, ?)",
        ((key, orjson.dumps(value)) for key, value in state if value is not None),
    )
