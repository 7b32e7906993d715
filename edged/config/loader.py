"""Reads a config file, applies command-line assignments, and validates the result."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import ValidationError

from edged.config.detect import ALL_LABELS, DetectConfig
from edged.config.error_messages import convert_validation_error
from edged.config.hints import format_unknown_label
from edged.config.locations import MultipleKeyError, SourceLocations
from edged.config.schema import Config
from edged.config.values import Key, expand_switch
from edged.config.yaml_parser import YamlError, parse_yaml
from edged.core.errors import ConfigError, ConfigKeyError, format_suggestion
from edged.core.labels import LabelMap
from edged.utils.files import read_text

MAX_CONFIG_BYTES = 1 << 20
DEFAULT_CAMERA = "camera"


class Assignment(NamedTuple):
    """A value that takes precedence over the file. `origin` is the option that set it."""

    key: Key
    value: Any
    origin: str


@dataclass(frozen=True)
class RawConfig:
    """The content of the file at `path`, with `assigned_keys` replaced, before validation."""

    tree: Any
    locations: SourceLocations = field(default_factory=SourceLocations)
    path: Path | None = None
    assigned_keys: tuple[Key, ...] = ()

    @property
    def path_text(self) -> str | None:
        """`path` as `tuning.json` stores it; undecodable bytes are replaced."""
        return None if self.path is None else str(self.path).encode(errors="replace").decode()

    def apply_assignment(self, assignment: Assignment) -> "RawConfig":
        """Return a copy with one key replaced."""
        key, value, origin = assignment
        return RawConfig(
            set_tree_value(self.tree, key, value),
            self.locations.replace_locations({key: origin}),
            self.path,
            (*self.assigned_keys, key),
        )


def load_config(path: str | os.PathLike[str]) -> Config:
    """Read and validate a YAML config. Runtime overrides (`tuning.json`) are not applied.

    Raises ConfigError with the file, line and key of every invalid value.
    """
    return validate_config(read_raw_config(Path(path)))


def read_raw_config(
    path: Path | None,
    assignments: Sequence[Assignment] = (),
    source: str | None = None,
    camera: str | None = None,
) -> RawConfig:
    """Parse the file at `path`, if any, and apply `assignments` in order.

    `source` replaces the source of `camera`, or else of the only camera, which is created if
    there is none.
    """
    raw_config = _parse_file(path) if path else RawConfig(None)
    for assignment in assignments:
        raw_config = raw_config.apply_assignment(assignment)
    if source is not None:
        key = ("cameras", _select_camera(raw_config.tree, camera), "source")
        raw_config = raw_config.apply_assignment(Assignment(key, source, "--source"))
    return raw_config


def parse_assignment(text: str) -> Assignment:
    """Parse the argument of `--set`: `dotted.key=value`, where the value is YAML."""
    dotted_key, _, value_text = text.partition("=")
    key = tuple(dotted_key.strip().split("."))
    try:
        return Assignment(key, parse_yaml(value_text, Path(), key).value, "--set")
    except YamlError as error:
        raise ConfigError(SourceLocations({(): "--set"}).format_message(key, str(error))) from None


def validate_config(raw_config: RawConfig) -> Config:
    """Return the validated config. Raises ConfigError with one line for each invalid key."""
    try:
        return Config.model_validate(raw_config.tree)
    except ValidationError as error:
        key_errors = MultipleKeyError(convert_validation_error(error, Config))
        raise ConfigError(raw_config.locations.format_error(key_errors)) from None


def validate_labels(config: Config, label_map: LabelMap) -> None:
    """Raise ConfigKeyError for labels that the model lacks, or that a region can never see."""
    errors = [
        ConfigKeyError(key, format_unknown_label(label, label_map))
        for key, label in _list_labels(config)
        if not label_map.get_class_ids(label)
    ] or [*_find_unreported_labels(config, label_map), *_find_merged_labels(config, label_map)]
    if errors:
        raise MultipleKeyError(errors)


def get_tree_value(tree: Any, key: Key) -> Any:
    """Return the value at `key` in a raw config tree, or None if there is none."""
    for part in key:
        tree = tree.get(part) if isinstance(tree, dict) else None
    return tree


def set_tree_value(tree: Any, key: Key, value: Any) -> Any:
    """Return a copy of a raw config tree with `value` at `key`. Missing sections are created."""
    if not key:
        return value
    if isinstance(tree, list) and all(isinstance(item, str) for item in tree):
        tree = dict.fromkeys(tree)  # a list of labels, one of which now gets a filter
    elif not isinstance(tree, dict):
        tree = {"enabled": True} if expand_switch(tree) == {"enabled": True} else {}
    return tree | {key[0]: set_tree_value(tree.get(key[0]), key[1:], value)}


def _parse_file(path: Path) -> RawConfig:
    absolute_path = path.absolute()
    try:
        document = parse_yaml(read_text(path, MAX_CONFIG_BYTES), absolute_path.parent)
    except YamlError as error:
        locations = SourceLocations({(): f"{path}:{error.line_number}"})
        raise ConfigError(locations.format_message(error.key, str(error))) from None
    by_key = {key: f"{path}:{line_number}" for key, line_number in document.line_numbers.items()}
    return RawConfig(document.value, SourceLocations(by_key), absolute_path)


def _select_camera(tree: Any, name: str | None) -> str:
    cameras = get_tree_value(tree, ("cameras",))
    names = list(cameras) if isinstance(cameras, dict) else []
    if name and names and name not in names:
        raise ConfigError(f'There is no camera "{name}".{format_suggestion(name, names)}')
    if not name and len(names) > 1:
        raise ConfigError(
            f"There are several cameras ({', '.join(names)}). `replay` takes --camera NAME; "
            "elsewhere use --set cameras.NAME.source=..."
        )
    return name or (str(names[0]) if names else DEFAULT_CAMERA)


def _list_region_labels(config: Config, camera_name: str) -> Iterator[tuple[Key, str]]:
    for kind in ("zones", "lines"):
        for name, region in getattr(config.cameras[camera_name], kind).items():
            for label in region.labels or ():
                yield ("cameras", camera_name, kind, name, "labels"), label


def _list_labels(config: Config) -> Iterator[tuple[Key, str]]:
    """Yield each label with the key at which it was written; inherited ones are not repeated."""
    sections: dict[Key, Any] = {("detect", "labels"): config.detect}
    for name, camera in config.cameras.items():
        sections["cameras", name, "detect", "labels"] = camera.detect
    for key, detect in sections.items():
        if "labels" in detect.model_fields_set:
            yield from ((key, label) for label in detect.labels or () if label != ALL_LABELS)
        if "merge_labels" in detect.model_fields_set:
            for target, labels in detect.merge_labels.items():
                yield from (((*key[:-1], "merge_labels"), label) for label in (target, *labels))
    for name in config.cameras:
        yield from _list_region_labels(config, name)


def _find_unreported_labels(config: Config, label_map: LabelMap) -> Iterator[ConfigKeyError]:
    for name, camera in config.cameras.items():
        labels = camera.detect.labels
        if not labels or ALL_LABELS in labels:
            continue
        reported_ids = {class_id for label in labels for class_id in label_map.get_class_ids(label)}
        for key, label in _list_region_labels(config, name):
            if reported_ids.isdisjoint(label_map.get_class_ids(label)):
                yield ConfigKeyError(key, f'"{label}" is never reported: add it to detect.labels.')


def _find_merged_labels(config: Config, label_map: LabelMap) -> Iterator[ConfigKeyError]:
    """Yield an error for each label that `merge_labels` replaces with one outside its list."""
    label_lists: list[tuple[DetectConfig, Key, Iterable[str] | None]] = []
    if not config.cameras:
        label_lists.append((config.detect, ("detect", "labels"), config.detect.labels))
    for name, camera in config.cameras.items():
        is_inherited = "labels" not in camera.detect.model_fields_set
        key: Key = ("detect", "labels") if is_inherited else ("cameras", name, "detect", "labels")
        label_lists.append((camera.detect, key, camera.detect.labels))
        for kind in ("zones", "lines"):
            for region_name, region in getattr(camera, kind).items():
                key = ("cameras", name, kind, region_name, "labels")
                label_lists.append((camera.detect, key, region.labels))
    problems: dict[tuple[Key, str], None] = {}  # cameras that inherit a list share its errors
    for detect, key, labels in label_lists:
        listed = {label_map.get_canonical_label(label) for label in labels or ()}
        for target, merged_labels in detect.merge_labels.items():
            if listed.isdisjoint({ALL_LABELS, label_map.get_canonical_label(target)}):
                for label in sorted(
                    listed & set(map(label_map.get_canonical_label, merged_labels))
                ):
                    problems[key, f'merge_labels reports "{label}" as "{target}": list that.'] = (
                        None
                    )
    return (ConfigKeyError(key, problem) for key, problem in problems)
