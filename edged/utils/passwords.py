"""Passwords that are kept in a file of their own."""

from pathlib import Path

from edged.core.errors import InputFileError
from edged.utils.files import read_text

_MAX_FILE_BYTES = 1 << 20
_MAX_PASSWORD_LENGTH = 16_000  # at 4 bytes per character, within MQTT's limit of 65,535 bytes


def read_password_file(path: Path) -> str:
    """Return the one line of `path` that is not empty. Raises InputFileError."""
    lines = [line for line in read_text(path, _MAX_FILE_BYTES).splitlines() if line]
    if len(lines) != 1 or len(lines[0]) > _MAX_PASSWORD_LENGTH:
        raise InputFileError(
            f"{path}: expected the password on one line of at most {_MAX_PASSWORD_LENGTH} "
            "characters."
        )
    return lines[0]
