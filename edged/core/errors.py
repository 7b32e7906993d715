"""Errors that a user can act on. Each message names the cause, its location and the fix."""

from collections.abc import Iterable
from difflib import get_close_matches

_EX_CONFIG = 78  # from sysexits.h; the systemd unit does not restart after it


class EdgedError(Exception):
    """The base class of all errors that edged raises. `exit_code` is the command line's status."""

    exit_code = 1


class PermanentError(EdgedError):
    """An input is invalid, so a retry cannot succeed."""

    exit_code = _EX_CONFIG


class ConfigError(PermanentError):
    """The config is invalid."""


class ConfigKeyError(ConfigError):
    """The value of one config key is invalid. The command line adds its file and line."""

    def __init__(self, key: tuple[str | int, ...], problem: str) -> None:
        super().__init__(f"{'.'.join(map(str, key))}: {problem}")
        self.key, self.problem = key, problem


class ModelError(PermanentError):
    """A model file is corrupt or unsupported."""


class InputFileError(PermanentError):
    """A file is unreadable, malformed or over its size limit."""


class UnavailableError(EdgedError):
    """An Edge TPU or a download is temporarily unavailable. The daemon retries; commands exit."""

    exit_code = _EX_CONFIG


class SourceError(EdgedError):
    """A camera, stream or file delivers no frames."""


def format_suggestion(word: str, choices: Iterable[str]) -> str:
    """Return ' Did you mean "x"?' for the choice closest to `word`, or '' if none is close."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    matches = get_close_matches(word.lower(), by_lower_case, n=1)
    return f' Did you mean "{by_lower_case[matches[0]]}"?' if matches else ""
