"""`tuning.json`, in which runtime overrides persist.

Version 2 has one change for each entry of `tunables`; a missing `value` or `file_had` is an unset
entry. Version 1 had one change for each command key, such as a whole `zones` map, and is migrated
when it is read.
"""

import contextlib
import fcntl
import logging
import os
from itertools import count
from pathlib import Path

from pydantic import BaseModel, JsonValue, ValidationError

from edged.config.loader import RawConfig, get_tree_value
from edged.config.overrides import UNSET, Overrides, RuntimeOverride, compute_overrides
from edged.config.tunables import (
    delete_entries,
    extract_entries,
    has_prefix,
    is_tunable_key,
    set_entry,
)
from edged.core.errors import ConfigError, InputFileError
from edged.utils.files import (
    PRIVATE_FILE_MODE,
    create_private_directory,
    read_bytes,
    write_atomically,
)

FORMAT_VERSION = 2
_MAX_FILE_BYTES = 16 << 20
log = logging.getLogger(__name__)


class OverrideStoreError(Exception):
    """`tuning.json` cannot be read or written now. It is left unchanged."""


class _StoredChange(BaseModel):
    key: tuple[str, ...]
    value: JsonValue = None
    file_had: JsonValue = None
    config_path: str | None = None


class _StoredVersion(BaseModel):
    version: int


class _StoredFile(_StoredVersion):
    changes: list[_StoredChange]


class OverrideStore:
    """Any process may read the file. Only the one that holds `tuning.lock` writes it."""

    def __init__(self, state_directory: Path) -> None:
        self.path = state_directory / "tuning.json"
        self._lock_path = state_directory / "tuning.lock"
        self._lock_fd: int | None = None
        self._last_read: Overrides = {}
        self._stored: Overrides = {}
        self._signature: tuple[int, ...] | None = None  # of the file that contains `_stored`
        self._is_corrupt = False

    def read_overrides(self, raw_config: RawConfig) -> Overrides:
        """Return the file's overrides. `raw_config` is needed to migrate version 1."""
        try:
            signature = self._get_signature()
            content = read_bytes(self.path, _MAX_FILE_BYTES) if signature else None
        except InputFileError as error:
            raise OverrideStoreError(str(error)) from None
        try:
            overrides = {} if content is None else self._parse_content(content, raw_config)
            self._is_corrupt = False
        except (ValidationError, ConfigError):
            log.warning("%s is corrupt, so its overrides are not applied", self.path)
            overrides, self._is_corrupt = {}, True
        self._last_read, self._stored, self._signature = overrides, overrides, signature
        return overrides

    def merge_external_changes(self, overrides: Overrides, raw_config: RawConfig) -> Overrides:
        """Return `overrides` merged with a file that was replaced, as by a late mount.

        Changes made since the last read win. A process that is not the writer merges nothing.
        """
        with contextlib.suppress(OverrideStoreError):  # reported if there is something to save
            self._acquire_lock()
        signature = self._get_signature()
        if self._lock_fd is None or signature == self._signature:
            return overrides
        if signature is None:  # deleted or hidden by a mount: it is written again
            self._last_read, self._stored, self._signature, self._is_corrupt = {}, {}, None, False
            return overrides
        base = self._last_read
        merged = dict(self.read_overrides(raw_config))
        if self._is_corrupt:
            return overrides
        for key in base.keys() - overrides.keys():
            merged.pop(key, None)
        return merged | {key: each for key, each in overrides.items() if each != base.get(key)}

    def save_overrides(self, overrides: Overrides) -> None:
        """Write `overrides` if the file does not contain them. Raises OverrideStoreError."""
        if overrides == self._stored:
            return
        self._acquire_lock()
        if self._get_signature() != self._signature:
            raise OverrideStoreError(f"{self.path} was replaced, and is not merged yet.")
        try:
            if self._is_corrupt:
                self._quarantine_file()
            write_atomically(self.path, serialize_overrides(overrides))
        except OSError as error:
            raise OverrideStoreError(f"{self.path} cannot be written: {error.strerror}.") from None
        self._stored, self._signature = overrides, self._get_signature()

    def close(self) -> None:
        """Release the lock."""
        if self._lock_fd is not None:
            os.close(self._lock_fd)
            self._lock_fd = None

    def _get_signature(self) -> tuple[int, ...] | None:
        try:
            stat = self.path.stat()
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError as error:
            raise OverrideStoreError(f"{self.path} cannot be read: {error.strerror}.") from None
        return stat.st_dev, stat.st_ino, stat.st_mtime_ns, stat.st_size

    def _acquire_lock(self) -> None:
        with contextlib.suppress(OSError):
            lock_fd = self._lock_fd
            if lock_fd is not None and os.path.samestat(os.fstat(lock_fd), self._lock_path.stat()):
                return
        self.close()  # the lock file was deleted, or hidden by a mount
        try:
            create_private_directory(self.path.parent)
            self._lock_fd = os.open(self._lock_path, os.O_RDONLY | os.O_CREAT, PRIVATE_FILE_MODE)
            fcntl.flock(self._lock_fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            self.close()
            if isinstance(error, BlockingIOError):
                message = f"another edged uses {self.path.parent}; set state_dir."
            else:
                message = f"{self.path} cannot be written: {error.strerror}."
            raise OverrideStoreError(message) from None

    def _quarantine_file(self) -> None:
        paths = (self.path.with_name(f"{self.path.name}.damaged-{n}") for n in count(1))
        self.path.rename(next(path for path in paths if not path.exists()))
        self._is_corrupt, self._signature = False, None

    def _parse_content(self, content: bytes, raw_config: RawConfig) -> Overrides:
        version = _StoredVersion.model_validate_json(content).version
        if version > FORMAT_VERSION:
            raise OverrideStoreError(
                f"{self.path} has version {version}; this edged reads up to {FORMAT_VERSION}."
            )
        changes = _StoredFile.model_validate_json(content).changes
        if version == 1:
            return _migrate_version_1([c for c in changes if is_tunable_key(c.key)], raw_config)
        return {
            change.key: RuntimeOverride(
                change.value if "value" in change.model_fields_set else UNSET,
                change.file_had if "file_had" in change.model_fields_set else UNSET,
                change.config_path,
            )
            for change in changes
        }


def serialize_overrides(overrides: Overrides) -> bytes:
    """Return the content of `tuning.json`."""
    changes = []
    for key, override in overrides.items():
        values = {"value": override.value, "file_had": override.file_value}
        values = {name: value for name, value in values.items() if value is not UNSET}
        changes.append(_StoredChange(key=key, config_path=override.config_path, **values))
    stored = _StoredFile(version=FORMAT_VERSION, changes=changes)
    return stored.model_dump_json(exclude_unset=True).encode()


def _migrate_version_1(changes: list[_StoredChange], raw_config: RawConfig) -> Overrides:
    """Reconstruct the file that the changes were made to, replay them, and take the difference."""
    file_entries = extract_entries(raw_config.tree)
    for index, change in enumerate(changes):
        is_covered = any(has_prefix(change.key, earlier.key) for earlier in changes[:index])
        if is_covered or get_tree_value(raw_config.tree, change.key) == change.file_had:
            continue
        if change.file_had is None:
            delete_entries(file_entries, change.key)
        else:
            set_entry(file_entries, change.key, change.file_had)
    entries = dict(file_entries)
    for change in changes:
        set_entry(entries, change.key, change.value)
    return compute_overrides(file_entries, entries, raw_config.path_text)
