"""The default state and cache directories. systemd sets both environment variables."""

import os
from pathlib import Path

import platformdirs


def get_state_directory() -> Path:
    """Return $STATE_DIRECTORY, or else the XDG state directory."""
    return Path(os.environ.get("STATE_DIRECTORY") or platformdirs.user_state_path("edged"))


def get_cache_directory() -> Path:
    """Return $CACHE_DIRECTORY, or else the XDG cache directory."""
    return Path(os.environ.get("CACHE_DIRECTORY") or platformdirs.user_cache_path("edged"))
