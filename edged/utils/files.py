"""Size-limited reads and atomic writes."""

import os
import tempfile
from pathlib import Path

from edged.core.errors import InputFileError

PRIVATE_DIRECTORY_MODE, PRIVATE_FILE_MODE = 0o700, 0o600


def read_bytes(path: Path, max_bytes: int) -> bytes:
    """Return the content of `path`. Raises InputFileError if it is unreadable or too large."""
    try:
        with path.open("rb") as file:
            # A pipe reports no size, and a huge file must be rejected without reading it.
            is_too_large = os.fstat(file.fileno()).st_size > max_bytes
            read_size = -1 if path.is_file() else max_bytes + 1  # `read` allocates this up front
            content = b"" if is_too_large else file.read(read_size)
    except OSError as error:
        raise InputFileError(f"{path}: cannot be read: {error.strerror}.") from None
    if is_too_large or len(content) > max_bytes:
        raise InputFileError(f"{path}: is larger than the limit of {max_bytes / 2**20:g} MiB.")
    return content


def read_text(path: Path, max_bytes: int) -> str:
    """Return the content of `path`, decoded as UTF-8 with an optional BOM."""
    try:
        return read_bytes(path, max_bytes).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InputFileError(f"{path}: is not UTF-8 text. Save it in that encoding.") from None


def create_private_directory(path: Path) -> None:
    """Create `path` for its owner alone. An existing directory keeps its permissions."""
    path.mkdir(PRIVATE_DIRECTORY_MODE, parents=True, exist_ok=True)


def open_private_file(path: str, flags: int) -> int:
    """An `opener` for `open` that creates the file for its owner alone."""
    return os.open(path, flags, PRIVATE_FILE_MODE)


def write_atomically(path: Path, content: bytes) -> None:
    """Replace `path` with a private file. A crash leaves either the old content or the new."""
    create_private_directory(path.parent)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".writing-") as directory:
        temporary_path = Path(directory, path.name)
        with open(temporary_path, "wb", opener=open_private_file) as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(path)
