"""Serves snapshots and clips, and signs their URLs."""

import contextlib
import hashlib
from enum import StrEnum
from pathlib import Path
from urllib.parse import quote, urlencode

from flask import Response, abort, request, send_from_directory

from edged.config.schema import Config
from edged.config.web import WebConfig
from edged.core.types import Json

# A paused video stops reading. A short response fits the output buffer, so it holds no thread.
_MAX_RANGE_BYTES = 4 << 20


class MediaKind(StrEnum):
    """The event keys that name a file."""

    SNAPSHOT = "snapshot"
    CLIP = "clip"


_SUFFIXES = {MediaKind.SNAPSHOT: ".jpg", MediaKind.CLIP: ".mp4"}


def compute_media_key(name: str, config: WebConfig) -> str | None:
    """Return the `key` parameter that grants access to one file, or None without a token.

    It is no HMAC, because Home Assistant's templates have only SHA-256. With the token last, a
    length extension cannot produce the key of another name.
    """
    if config.token is None:
        return None
    return hashlib.sha256(f"{name}:{config.token.get_secret_value()}".encode()).hexdigest()


def get_media_urls(event: Json, config: Config) -> dict[str, str]:
    """Return the relative URL of each file that `event` names, if the file still exists."""
    urls = {}
    for kind in MediaKind:
        name, directory = event.get(kind), _get_directory(kind, config)
        if not name or not directory:
            continue
        with contextlib.suppress(OSError):
            modified_ns = (directory / name).stat().st_mtime_ns
            query = {"key": compute_media_key(name, config.web) or ""}
            if kind is MediaKind.SNAPSHOT:  # a better one replaces it, but the browser caches it
                query["version"] = str(modified_ns)
            urls[f"{kind}_url"] = f"{kind}s/{quote(name)}?{urlencode(query)}"
    return urls


def send_media_file(kind: MediaKind, name: str, config: Config) -> Response:
    """Return the file, or the requested range of it."""
    directory = _get_directory(kind, config)
    if directory is None or not name.endswith(_SUFFIXES[kind]):
        abort(404)
    if request.range and len(request.range.ranges) == 1:
        start, stop = request.range.ranges[0]
        if start >= 0 and (stop is None or stop - start > _MAX_RANGE_BYTES):
            request.environ["HTTP_RANGE"] = f"bytes={start}-{start + _MAX_RANGE_BYTES - 1}"
    return send_from_directory(directory, name)


def _get_directory(kind: MediaKind, config: Config) -> Path | None:
    if kind is MediaKind.SNAPSHOT:
        return config.snapshot_directory
    return config.clips.get_directory(config.state_dir) if config.clips else None
