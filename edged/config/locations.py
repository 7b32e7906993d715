"""Where each config key was set, and error messages that say so."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from edged.config.values import Key
from edged.core.errors import ConfigKeyError

MAX_REPORTED_ERRORS = 50
_MAX_KEY_PART_LENGTH = 64


class MultipleKeyError(ConfigKeyError):
    """Errors in several keys. `key` and `problem` are those of the first."""

    def __init__(self, errors: Sequence[ConfigKeyError]) -> None:
        super().__init__(errors[0].key, errors[0].problem)
        self.errors = errors

    def __str__(self) -> str:
        return SourceLocations().format_error(self)


@dataclass(frozen=True)
class SourceLocations:
    """The origin of each key, such as `edged.yaml:14` or `--set`."""

    by_key: Mapping[Key, str] = field(default_factory=dict)

    def replace_locations(self, origins: Mapping[Key, str]) -> "SourceLocations":
        """Return a copy in which each key of `origins`, and all below it, has that origin."""
        parents = {key[:n]: origin for key, origin in origins.items() for n in range(1, len(key))}
        retained = {
            key: location
            for key, location in self.by_key.items()
            if not any(key[:length] in origins for length in range(len(key) + 1))
        }
        return SourceLocations({**parents, **retained, **origins})

    def get_location(self, key: Key) -> str:
        """Return the origin of `key` or of its nearest ancestor, or '' if none is known."""
        prefixes = (key[:length] for length in range(len(key), -1, -1))
        return next((self.by_key[prefix] for prefix in prefixes if prefix in self.by_key), "")

    def format_message(self, key: Key, message: str) -> str:
        """Return `location: dotted.key: message`, without the parts that are empty."""
        # Without a space after its colon, a password or a URL becomes part of a key.
        parts = (re.sub(r"[:=@].*", ":...", str(part), flags=re.DOTALL) for part in key)
        dotted_key = ".".join(part[:_MAX_KEY_PART_LENGTH] for part in parts)
        return ": ".join(filter(None, (self.get_location(key), dotted_key, message)))

    def format_error(self, error: Exception) -> str:
        """Return the message of `error`: one line for each invalid key, with its location."""
        if isinstance(error, MultipleKeyError):
            lines = [self.format_error(each) for each in error.errors[:MAX_REPORTED_ERRORS]]
            if omitted_count := len(error.errors) - len(lines):
                lines.append(f"{omitted_count} more errors are not shown.")
            return "\n".join(lines)
        if isinstance(error, ConfigKeyError):
            return self.format_message(error.key, error.problem)
        return str(error)
