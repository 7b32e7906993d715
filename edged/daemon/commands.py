"""Parsing, limits and results of the commands that arrive over MQTT and HTTP."""

import threading
import time
from dataclasses import dataclass
from typing import NamedTuple

import orjson

from edged.config.schema import Config
from edged.core.errors import ConfigError, ConfigKeyError, format_suggestion
from edged.core.types import Json

RESET_TOTALS_KEY = "reset_totals"
MAX_COMMAND_BYTES = 64 << 10
MAX_COMMAND_DEPTH = 12
# Each accepted command is a write to the SD card.
MAX_COMMAND_BURST = 30
MAX_COMMANDS_PER_SECOND = 5
_MAX_SHOWN_NAME_LENGTH = 130


class LineId(NamedTuple):
    """A counting line."""

    camera: str
    line: str


@dataclass(frozen=True)
class CommandResult:
    """The outcome of a command or a reload."""

    error: str | None = None  # why it was rejected; then nothing has changed
    changed: tuple[str, ...] = ()  # the command's keys
    save_error: str | None = None  # why an applied command is not on disk yet
    is_reload: bool = False

    @property
    def is_ok(self) -> bool:
        """Whether it was applied."""
        return self.error is None

    def to_json(self) -> Json:
        """Return the payload of `set/result`, which is also the HTTP response."""
        payload: Json = {"ok": self.is_ok}
        if not self.is_ok:
            payload["error"] = self.error
        elif not self.is_reload:
            payload |= {"changed": list(self.changed), "saved": self.save_error is None}
            if self.save_error:
                payload["save_error"] = self.save_error
        return payload | {"reload": True} if self.is_reload else payload


class RateLimiter:
    """A thread-safe token bucket."""

    def __init__(self) -> None:
        self._token_count, self._refill_time = float(MAX_COMMAND_BURST), time.monotonic()
        self._lock = threading.Lock()

    def check_rate_limit(self) -> None:
        """Take one token. Raises ConfigError if there is none."""
        with self._lock:
            now = time.monotonic()
            new_tokens = MAX_COMMANDS_PER_SECOND * (now - self._refill_time)
            self._token_count = min(self._token_count + new_tokens, MAX_COMMAND_BURST)
            self._refill_time = now
            if self._token_count < 1:
                raise ConfigError(
                    f"Too many commands: send at most {MAX_COMMANDS_PER_SECOND} per second."
                )
            self._token_count -= 1


def parse_command(payload: bytes) -> Json:
    """Return the JSON object in `payload`. Raises ConfigError if it is invalid or over a limit."""
    if len(payload) > MAX_COMMAND_BYTES:
        raise ConfigError(
            f"The command has {len(payload)} bytes; the limit is {MAX_COMMAND_BYTES}."
        )
    try:
        command = orjson.loads(payload)
    except orjson.JSONDecodeError:
        command = None
    if not isinstance(command, dict) or not command or _is_too_deep(command, MAX_COMMAND_DEPTH):
        raise ConfigError('A command is a JSON object, such as {"detect.min_score": 0.6}.')
    return command


def list_lines(config: Config) -> set[LineId]:
    """Return all lines of all cameras."""
    return {LineId(name, line) for name, camera in config.cameras.items() for line in camera.lines}


def parse_reset_totals(value: object, config: Config) -> set[LineId]:
    """Return the lines that the value of `reset_totals` names. Raises ConfigKeyError."""
    lines = list_lines(config)
    if value is True:
        return lines
    names = [value] if isinstance(value, str) else value
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise ConfigKeyError(
            (RESET_TOTALS_KEY,), 'expected true, or a list such as ["front.gate"].'
        )
    known_names = {".".join(line) for line in lines}
    for name in names:
        if name not in known_names:
            shown_name = name[:_MAX_SHOWN_NAME_LENGTH]
            problem = f'there is no line "{shown_name}"; expected CAMERA.LINE.'
            raise ConfigKeyError(
                (RESET_TOTALS_KEY,), problem + format_suggestion(shown_name, known_names)
            )
    return {line for line in lines if ".".join(line) in names}


def _is_too_deep(value: object, max_depth: int) -> bool:
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return max_depth < 0 or any(_is_too_deep(item, max_depth - 1) for item in items)
