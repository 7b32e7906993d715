"""The config values that commands may change, as a flat mapping of independent entries.

An entry is a value of `detect` or of a camera, a camera's masks, one zone, one line, the list of
labels of a `detect` section, or one filter value of one label. Values are normalized to JSON
types, so that `0.50` in the file equals `0.5` in a command.
"""

from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any

from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError

from edged.config.camera import CameraConfig
from edged.config.detect import ALL_LABELS, DetectConfig, FilterConfig
from edged.config.loader import get_tree_value, set_tree_value
from edged.config.locations import SourceLocations
from edged.config.regions import LineConfig, ZoneConfig
from edged.config.schema import Config
from edged.config.values import wrap_in_list
from edged.core.errors import ConfigError, ConfigKeyError, format_suggestion
from edged.core.types import Json

TunableKey = tuple[str, ...]
Entries = dict[TunableKey, Any]

# Never a path, a source or a secret; nor tiles, which multiply the inference cost; nor
# merge_labels, which changes what the other keys mean.
DETECT_KEYS = tuple(
    name for name in DetectConfig.model_fields if name not in ("tiles", "merge_labels")
)
CAMERA_KEYS = (
    "enabled",
    "fps",
    "skip_unchanged",
    "masks",
    "zones",
    "lines",
    "schedule",
    "ground_plane",
)
_REGION_CLASSES: dict[str, type[BaseModel]] = {"zones": ZoneConfig, "lines": LineConfig}
_TOP_LEVEL_LABELS = ("detect", "labels")
_MAX_SHOWN_KEY_PARTS = 6
_MAX_SUGGESTED_KEY_LENGTH = 100


def list_tunable_keys(camera_names: Iterable[str]) -> Iterator[TunableKey]:
    """Yield the keys of the `settings` topic."""
    yield from (("detect", name) for name in DETECT_KEYS)
    for camera in camera_names:
        yield from (("cameras", camera, "detect", name) for name in DETECT_KEYS)
        yield from (("cameras", camera, name) for name in CAMERA_KEYS)


def get_tunable_values(config: Config) -> Json:
    """Return the effective value of each tunable key, by its dotted name."""
    values = {}
    for key in list_tunable_keys(config.cameras):
        section: BaseModel = config.detect
        if key[0] == "cameras":
            section = (
                config.cameras[key[1]].detect if key[2] == "detect" else config.cameras[key[1]]
            )
        # Nested sections show only what was written for them.
        is_nested = key[-1] in ("labels", *_REGION_CLASSES)
        value = getattr(section, key[-1])
        values[".".join(key)] = _get_field_adapter(type(section), key[-1]).dump_python(
            value, mode="json", exclude_unset=is_nested
        )
    return values


def has_prefix(key: tuple[str | int, ...], prefix: tuple[str | int, ...]) -> bool:
    """Return whether `key` is `prefix` or below it."""
    return key[: len(prefix)] == prefix


def split_key(key: TunableKey) -> tuple[TunableKey, TunableKey]:
    """Return the prefix of `key` that `list_tunable_keys` yields, and the rest."""
    length = 2 if key[0] == "detect" else 4 if key[2:3] == ("detect",) else 3
    return key[:length], key[length:]


def is_tunable_key(key: TunableKey) -> bool:
    """Return whether a command may set `key`, if its camera exists."""
    if not key:
        return False
    field_key, subkey = split_key(key)
    max_subkey_length = 2 if field_key[-1] in ("labels", *_REGION_CLASSES) else 0
    return field_key in list_tunable_keys(key[1:2]) and len(subkey) <= max_subkey_length


def parse_dotted_key(dotted_key: str, config: Config, entries: Entries, value: Any) -> TunableKey:
    """Split a command's key. Known names are matched whole, since a name may contain a dot."""
    field_keys = {".".join(key): key for key in list_tunable_keys(config.cameras)}
    if dotted_key in field_keys:
        return field_keys[dotted_key]
    for dotted_prefix, field_key in field_keys.items():
        is_nested = field_key[-1] in ("labels", *_REGION_CLASSES)
        if is_nested and dotted_key.startswith(f"{dotted_prefix}."):
            rest = dotted_key.removeprefix(f"{dotted_prefix}.")
            is_name = isinstance(value, dict) or (*field_key, rest) in entries
            name, *field_name = [rest] if is_name else rest.rsplit(".", 1)
            return (*field_key, name, *field_name)
    key_parts = tuple(dotted_key.split(".")[:_MAX_SHOWN_KEY_PARTS])
    suggestion = format_suggestion(dotted_key[:_MAX_SUGGESTED_KEY_LENGTH], field_keys)
    message = f"this cannot be set while running.{suggestion}"
    raise ConfigError(SourceLocations().format_message(key_parts, message))


def fold_label_case(key: TunableKey) -> TunableKey:
    """Return `key` as entries have it: labels match in any letter case."""
    field_key, subkey = split_key(key)
    if field_key[-1] == "labels" and subkey:
        return (*field_key, subkey[0].casefold(), *subkey[1:])
    return key


def extract_entries(tree: Any) -> Entries:
    """Return the entries that a valid raw config tree sets explicitly."""
    entries: Entries = {}
    for key in list_tunable_keys(get_tree_value(tree, ("cameras",)) or ()):
        section = get_tree_value(tree, key[:-1])
        if isinstance(section, dict) and key[-1] in section:
            set_entry(entries, key, section[key[-1]])
    return entries


def set_entry(entries: Entries, key: TunableKey, value: Any) -> None:
    """Update `entries` in place. An invalid `value` is left for the schema to report."""
    field_key, subkey = split_key(key)
    field_name = field_key[-1]
    if field_name == "labels" and subkey:
        _set_label_filter(entries, field_key, subkey, value)
    elif field_name == "labels":
        _set_labels(entries, field_key, value)
    elif field_name in _REGION_CLASSES:
        _set_regions(entries, field_key, subkey, value)
    else:
        if field_name == "masks" and isinstance(value, dict):
            value = _edit_masks(key, entries.get(key, []), value)
        section_class = CameraConfig if field_name in CAMERA_KEYS else DetectConfig
        entries[key] = _normalize_value(section_class, field_name, value)
        if field_name in CAMERA_KEYS and _is_empty_default(field_name, value):
            del entries[key]


def delete_entries(entries: Entries, prefix: TunableKey) -> None:
    """Delete, in place, all at and below `prefix`, which may be a field of a zone or line."""
    if isinstance(region := entries.get(prefix[:-1]), dict):
        entries[prefix[:-1]] = {name: each for name, each in region.items() if name != prefix[-1]}
    for key in [key for key in entries if has_prefix(key, prefix)]:
        del entries[key]


def write_entries(tree: Any, entries: Entries, changed_keys: Iterable[TunableKey]) -> Any:
    """Return a copy of the raw config `tree` with the fields of `changed_keys` rebuilt."""
    for field_key in dict.fromkeys(split_key(key)[0] for key in changed_keys):
        if field_key[-1] == "labels":
            value = _build_labels(entries, field_key)
        elif field_key[-1] in _REGION_CLASSES:
            value = {key[-1]: each for key, each in entries.items() if key[:-1] == field_key}
        else:
            value = entries.get(field_key)
        tree = set_tree_value(tree, field_key, value)
        if value is None and field_key not in entries:  # unset, which differs from null
            del get_tree_value(tree, field_key[:-1])[field_key[-1]]
    return tree


@cache
def _get_field_adapter(section_class: type[BaseModel], name: str) -> TypeAdapter[Any]:
    annotation = section_class.model_fields[name].rebuild_annotation()
    return TypeAdapter(annotation, config=ConfigDict(allow_inf_nan=False))


def _normalize_value(section_class: type[BaseModel], name: str, value: Any) -> Any:
    if name not in section_class.model_fields:
        return value
    adapter = _get_field_adapter(section_class, name)
    try:
        return adapter.dump_python(adapter.validate_python(value), mode="json")
    except ValidationError:
        return value


def _is_empty_default(camera_field_name: str, value: Any) -> bool:
    """Return whether `value` means the same as an unset key."""
    if camera_field_name == "masks":
        return value in (None, [])
    return value is None and CameraConfig.model_fields[camera_field_name].default is None


def _require_section(key: TunableKey, value: Any) -> dict[str, Any]:
    if value is not None and not isinstance(value, dict):
        raise ConfigKeyError(key, "this should be a section with keys.")
    return value or {}


def _edit_masks(key: TunableKey, masks: list[Any], edit: Json) -> list[Any]:
    """Apply `{"remove": [polygon], "add": [polygon]}`. Repeating an edit changes nothing."""
    removed, added = edit.get("remove", []), edit.get("add", [])
    is_valid = all(isinstance(polygons, list) for polygons in (masks, removed, added))
    if not is_valid or edit.keys() - {"remove", "add"}:
        raise ConfigKeyError(
            key, 'expected a list of polygons, or {"remove": [...], "add": [...]}.'
        )
    retained = [mask for mask in masks if mask not in removed]
    return retained + [mask for mask in added if mask not in retained]


def _set_regions(entries: Entries, field_key: TunableKey, subkey: TunableKey, value: Any) -> None:
    if not subkey:
        regions = _require_section(field_key, value)
        delete_entries(entries, field_key)
        for name, region in regions.items():
            _set_regions(entries, field_key, (name,), region)
        return
    key, region_class = (*field_key, subkey[0]), _REGION_CLASSES[field_key[-1]]
    if len(subkey) == 2:
        value = entries.get(key, {}) | {subkey[1]: value}
    if value is None:
        entries.pop(key, None)
    else:
        fields = _require_section(key, value).items()
        entries[key] = {name: _normalize_value(region_class, name, each) for name, each in fields}


def _set_labels(entries: Entries, field_key: TunableKey, value: Any) -> None:
    """A list selects labels and keeps their filters. A mapping or null replaces both."""
    value = wrap_in_list(value)
    if isinstance(value, list) and not all(isinstance(label, str) for label in value):
        raise ConfigKeyError(field_key, "write [person, car], or {person: {min_score: 0.6}}.")
    if not isinstance(value, list):
        delete_entries(entries, field_key)
    entries[field_key] = None if value is None else [str(label) for label in value]
    if isinstance(value, dict):
        for label, label_filter in value.items():
            _set_label_filter(entries, field_key, (label,), label_filter)


def _set_label_filter(
    entries: Entries, field_key: TunableKey, subkey: TunableKey, value: Any
) -> None:
    label = subkey[0]
    key = (*field_key, label.casefold())
    if len(subkey) == 2:
        values = {subkey[1]: value}
    else:
        values = _require_section((*field_key, label), value)
        delete_entries(entries, key)
    for name, each in values.items():
        entries[(*key, name)] = _normalize_value(FilterConfig, name, each)
    selected = _get_selected_labels(entries, field_key)
    if ALL_LABELS not in selected and label.casefold() not in map(str.casefold, selected):
        entries[field_key] = [*selected, label]


def _get_selected_labels(entries: Entries, field_key: TunableKey) -> list[str]:
    """Return the section's own list of labels, or else the inherited one."""
    if field_key in entries or field_key == _TOP_LEVEL_LABELS:
        labels = entries.get(field_key)
    else:
        labels = _build_labels(entries, _TOP_LEVEL_LABELS)
    return [ALL_LABELS] if labels is None else list(labels)


def _build_labels(entries: Entries, field_key: TunableKey) -> Any:
    filters: dict[str, Json] = {}
    for key, value in entries.items():
        if key[:-2] == field_key:
            filters.setdefault(key[-2], {})[key[-1]] = value
    if not filters:
        return entries.get(field_key)
    selected = _get_selected_labels(entries, field_key)
    labels = {label: filters.pop(label.casefold(), {}) for label in selected}
    # The remaining filters are of labels that are not listed.
    return labels | filters if ALL_LABELS in labels else labels
