"""The effective config: the file, the command line and the runtime overrides, in that order."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from edged.config import tunables
from edged.config.listing import format_config_file
from edged.config.loader import RawConfig, validate_config, validate_labels
from edged.config.locations import SourceLocations
from edged.config.override_store import OverrideStore, OverrideStoreError, serialize_overrides
from edged.config.overrides import (
    UNSET,
    Overrides,
    RuntimeOverride,
    apply_overrides,
    compute_overrides,
)
from edged.config.schema import Config
from edged.config.tunables import Entries, TunableKey, has_prefix
from edged.config.values import Key
from edged.core.errors import ConfigError, ConfigKeyError
from edged.core.labels import LabelMap
from edged.core.types import Json

OVERRIDE_ORIGIN = "tuned"
RESET_KEY = "reset"
MAX_OVERRIDE_BYTES = 2 << 20
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class FileConfig:
    """The validated file and command line, without runtime overrides."""

    raw_config: RawConfig
    config: Config

    @cached_property
    def entries(self) -> Entries:
        """The tunable entries that are set explicitly."""
        return tunables.extract_entries(self.raw_config.tree)

    def has_camera_of(self, key: TunableKey) -> bool:
        """Return whether `key` is top-level or belongs to a configured camera."""
        return key[0] != "cameras" or key[1] in self.config.cameras

    def build_tree(self, overrides: Overrides) -> tuple[Any, list[TunableKey]]:
        """Return the raw config tree with `overrides` merged, and the keys that they change."""
        if not overrides:
            return self.raw_config.tree, []
        entries = apply_overrides(self.entries, overrides)
        keys = [key for key in overrides if entries.get(key, UNSET) != self.entries.get(key, UNSET)]
        return tunables.write_entries(self.raw_config.tree, entries, keys), keys

    def build_config(self, overrides: Overrides, label_map: LabelMap | None) -> Config:
        """Return the config with `overrides` merged. Raises ConfigError if it is invalid."""
        tree, changed_keys = self.build_tree(overrides)
        config = validate_config(RawConfig(tree)) if changed_keys else self.config
        if label_map is not None:
            validate_labels(config, label_map)
        return config

    def rebase_overrides(self, overrides: Overrides) -> Overrides:
        """Return `overrides` without the parts that an edit of this file has replaced.

        Only an edit deletes an override. Another file, an option or a missing camera hides it.
        """
        raw_config, rebased = self.raw_config, dict(overrides)
        for key, override in overrides.items():
            is_assigned = any(
                has_prefix(key, assigned_key) or has_prefix(assigned_key, key)
                for assigned_key in raw_config.assigned_keys
            )
            if is_assigned or not self._is_file_of(override) or not self.has_camera_of(key):
                continue
            file_value = self.entries.get(key, UNSET)
            value = override.merge_file_value(key, file_value)
            rebased[key] = RuntimeOverride(value, file_value, raw_config.path_text)
            if value == file_value:
                del rebased[key]
        return rebased

    def _is_file_of(self, override: RuntimeOverride) -> bool:
        """Return whether `override` was made to this file, perhaps under another path."""
        path = self.raw_config.path
        if path is None or override.config_path is None:
            return False
        try:
            return override.config_path == str(path) or path.samefile(override.config_path)
        except OSError as error:
            return isinstance(error, FileNotFoundError)  # the file was moved


@dataclass(frozen=True)
class EffectiveConfig:
    """An immutable config. Each change returns a new one, or raises ConfigError."""

    config: Config
    file_config: FileConfig
    overrides: Overrides = field(default_factory=dict)  # all that persist
    active_overrides: Overrides = field(default_factory=dict)  # those that `config` contains
    # Why each override that has a camera is inactive. It is kept, and applies once it is valid.
    override_errors: dict[TunableKey, str] = field(default_factory=dict)

    @staticmethod
    def from_raw_config(raw_config: RawConfig) -> "EffectiveConfig":
        """Validate `raw_config`. The result has no runtime overrides."""
        config = validate_config(raw_config)
        return EffectiveConfig(config, FileConfig(raw_config, config))

    @cached_property
    def locations(self) -> SourceLocations:
        """The origin of each value."""
        origins: dict[Key, str] = {}
        for key in self.file_config.build_tree(self.active_overrides)[1]:
            field_key = tunables.split_key(key)[0]
            origins[field_key if field_key[-1] == "labels" else key] = OVERRIDE_ORIGIN
        return self.file_config.raw_config.locations.replace_locations(origins)

    def apply_overrides(
        self, overrides: Overrides, label_map: LabelMap | None = None
    ) -> "EffectiveConfig":
        """Return the file with `overrides` in place of the current ones, without invalid ones."""
        file_config = self.file_config
        overrides = file_config.rebase_overrides(overrides)
        config = file_config.config
        active_overrides: Overrides = {}
        errors: dict[TunableKey, str] = {}

        def activate_valid_overrides(keys: list[TunableKey]) -> None:
            nonlocal config, active_overrides
            candidates = active_overrides | {key: overrides[key] for key in keys}
            try:
                config, active_overrides = (
                    file_config.build_config(candidates, label_map),
                    candidates,
                )
            except ConfigError as error:
                if len(keys) == 1:
                    errors[keys[0]] = str(error)
                else:
                    activate_valid_overrides(keys[: len(keys) // 2])
                    activate_valid_overrides(keys[len(keys) // 2 :])

        keys = [k for k in overrides if tunables.is_tunable_key(k) and file_config.has_camera_of(k)]
        while keys:  # one override may depend on a later one, as min_area does on max_area
            errors.clear()
            activate_valid_overrides(keys)
            keys = list(errors) if len(errors) < len(keys) else []
        return EffectiveConfig(config, file_config, overrides, active_overrides, errors)

    def validate_labels(self, label_map: LabelMap) -> "EffectiveConfig":
        """Check all labels. An unknown one is an error in the file, but deactivates an override."""
        try:
            validate_labels(self.file_config.config, label_map)
        except ConfigKeyError as error:
            raise ConfigError(self.file_config.raw_config.locations.format_error(error)) from None
        return self.apply_overrides(self.overrides, label_map)

    def apply_command(self, command: Json, label_map: LabelMap | None) -> "EffectiveConfig":
        """Return the config after `command`, which maps dotted keys to values, or `reset`."""
        file_config, overrides = self.file_config, dict(self.overrides)
        previous_entries = apply_overrides(file_config.entries, self.active_overrides)
        entries = dict(previous_entries)
        for dotted_key, value in command.items():
            if dotted_key == RESET_KEY:
                replaced_keys = self._parse_reset_keys(value, entries)
                for key in replaced_keys:
                    _restore_entries(entries, file_config.entries, key)
            else:
                key = tunables.parse_dotted_key(dotted_key, self.config, entries, value)
                tunables.set_entry(entries, key, value)
                replaced_keys = [tunables.fold_label_case(key)]
            overrides = {
                key: override
                for key, override in overrides.items()
                if not any(has_prefix(key, replaced_key) for replaced_key in replaced_keys)
            }
        active_overrides = compute_overrides(
            file_config.entries, entries, file_config.raw_config.path_text
        )
        file_config.build_config(active_overrides, label_map)
        # Only the overrides of entries that the command left unchanged remain as they were.
        unchanged_overrides = {
            key: override
            for key, override in overrides.items()
            if entries.get(key, UNSET) == previous_entries.get(key, UNSET)
        }
        overrides = active_overrides | unchanged_overrides
        if len(serialize_overrides(overrides)) > MAX_OVERRIDE_BYTES:
            raise ConfigError(
                f"The runtime overrides would exceed {MAX_OVERRIDE_BYTES} bytes. "
                "Move them into the config file, and send `reset`."
            )
        return self.apply_overrides(overrides, label_map)

    def get_tunable_values(self) -> Json:
        """Return the payload of the `settings` topic: each tunable value by its dotted key."""
        return self._tunable_values

    def format_yaml(self) -> str:
        """Return the whole config file with the overrides merged, or '' if there are none."""
        return self._yaml

    def log_invalid_overrides(self, previous: "EffectiveConfig | None") -> None:
        """Log each override that has become invalid since `previous`."""
        for key, error in self.override_errors.items():
            if previous is None or key not in previous.override_errors:
                log.warning("The runtime override of %s is not applied: %s", ".".join(key), error)

    @cached_property
    def _tunable_values(self) -> Json:
        return tunables.get_tunable_values(self.config)

    @cached_property
    def _yaml(self) -> str:
        tree, changed_keys = self.file_config.build_tree(self.active_overrides)
        return format_config_file(tree) if changed_keys else ""

    def _parse_reset_keys(self, value: Any, entries: Entries) -> list[TunableKey]:
        if value is True:
            return [()]
        if not isinstance(value, list) or not all(isinstance(item, str) for item in value):
            raise ConfigKeyError((RESET_KEY,), "this should be true, or a list of keys.")
        known_entries = self.file_config.entries | entries
        keys = (tunables.parse_dotted_key(item, self.config, known_entries, None) for item in value)
        return list(map(tunables.fold_label_case, keys))


def _restore_entries(entries: Entries, file_entries: Entries, prefix: TunableKey) -> None:
    tunables.delete_entries(entries, prefix)
    entries |= {key: value for key, value in file_entries.items() if has_prefix(key, prefix)}
    file_region = file_entries.get(prefix[:-1])
    if isinstance(file_region, dict) and prefix[-1] in file_region and prefix[:-1] in entries:
        tunables.set_entry(entries, prefix, file_region[prefix[-1]])


class ConfigLoader:
    """Loads the effective config at start-up and on each reload, and saves its overrides."""

    def __init__(self, read_raw_config: Callable[[], RawConfig]) -> None:
        self._read_raw_config = read_raw_config
        self._store: OverrideStore | None = None

    def load(self, previous: EffectiveConfig | None = None) -> EffectiveConfig:
        """Read the config, and apply the overrides of `previous`, or else the stored ones."""
        effective = EffectiveConfig.from_raw_config(self._read_raw_config())
        if previous is not None:
            overrides = previous.overrides
        else:
            self._store = OverrideStore(effective.config.state_dir)
            try:
                overrides = self._store.read_overrides(effective.file_config.raw_config)
            except OverrideStoreError as error:
                log.warning("Runtime overrides are not applied: %s", error)
                overrides = {}
        effective = effective.apply_overrides(overrides)
        for key in overrides.keys() - effective.overrides.keys():
            log.info("The config file replaces the runtime override of %s", ".".join(key))
        return effective

    def merge_stored_overrides(
        self, effective: EffectiveConfig, label_map: LabelMap | None
    ) -> EffectiveConfig:
        """Return `effective` itself, or its merge with a `tuning.json` that was replaced."""
        assert self._store, "load() must be called first"
        raw_config = effective.file_config.raw_config
        overrides = self._store.merge_external_changes(effective.overrides, raw_config)
        if overrides == effective.overrides:
            return effective
        log.info("Merged the runtime overrides in %s", self._store.path)
        return effective.apply_overrides(overrides, label_map)

    def save_overrides(self, effective: EffectiveConfig) -> None:
        """Write the overrides if they have changed. Raises OverrideStoreError."""
        assert self._store, "load() must be called first"
        self._store.save_overrides(effective.overrides)

    def close(self) -> None:
        """Let another process write the overrides."""
        if self._store:
            self._store.close()
