"""Runtime overrides, and their three-way merge with a config file that was edited since."""

from dataclasses import dataclass
from enum import Enum
from typing import Any

from edged.config.tunables import Entries, TunableKey


class Unset(Enum):
    """The value of an entry that does not exist. None is a value: a camera may override with it."""

    UNSET = "unset"


UNSET = Unset.UNSET


@dataclass(frozen=True)
class RuntimeOverride:
    """A command changed one entry from `file_value` to `value`. Either may be UNSET."""

    value: Any
    file_value: Any
    config_path: str | None  # the file that `file_value` is from

    def merge_file_value(self, key: TunableKey, current_file_value: Any) -> Any:
        """Return the effective value. Where both have changed `file_value`, the file wins."""
        if key[0] == "cameras" and key[2:] == ("masks",):
            return _merge_masks(self.file_value, self.value, current_file_value)
        return _merge_values(self.file_value, self.value, current_file_value)


Overrides = dict[TunableKey, RuntimeOverride]


def compute_overrides(
    file_entries: Entries, entries: Entries, config_path: str | None
) -> Overrides:
    """Return the overrides that change `file_entries` into `entries`."""
    return {
        key: RuntimeOverride(entries.get(key, UNSET), file_entries.get(key, UNSET), config_path)
        for key in entries | file_entries
        if entries.get(key, UNSET) != file_entries.get(key, UNSET)
    }


def apply_overrides(file_entries: Entries, overrides: Overrides) -> Entries:
    """Return `file_entries` merged with `overrides`."""
    entries = dict(file_entries)
    for key, override in overrides.items():
        entries[key] = override.merge_file_value(key, file_entries.get(key, UNSET))
    return {key: value for key, value in entries.items() if value is not UNSET}


def _merge_values(base: Any, override: Any, current: Any) -> Any:
    if current == base:
        return override
    if not all(isinstance(value, dict) for value in (base, override, current)):
        return current
    merged = {
        name: _merge_values(*(section.get(name, UNSET) for section in (base, override, current)))
        for name in current | override
    }
    return {name: value for name, value in merged.items() if value is not UNSET}


def _merge_masks(base: Any, override: Any, current: Any) -> Any:
    """Masks have no names, so a mask is identified by its points."""
    if current == base:
        return override
    base, override, current = (m if isinstance(m, list) else [] for m in (base, override, current))
    retained = [mask for mask in current if mask in override or mask not in base]
    added = [mask for mask in override if mask not in base and mask not in current]
    return retained + added or UNSET
