"""The base class of config sections, and the value types that sections share."""

import os
import re
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

MAX_POLYGON_POINTS = 1000
_MAX_PATH_LENGTH = 4096
_MAX_NAME_LENGTH = 64
_COLLINEAR_TOLERANCE = 1e-12

Key = tuple[str | int, ...]  # a path from the config's root, such as ("cameras", "front", "fps")


class Section(BaseModel):
    """An immutable config section that rejects unknown keys and never echoes its input."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, hide_input_in_errors=True
    )

    @model_validator(mode="before")
    @classmethod
    def _default_empty_sections(cls, raw_section: Any) -> Any:
        """YAML parses a key with nothing under it as null, which means an empty section."""
        if not isinstance(raw_section, dict):
            return {} if raw_section is None else raw_section
        fields = cls.model_fields
        return {
            key: value
            for key, value in raw_section.items()
            if value is not None or key not in fields or not fields[key].default_factory
        }


class FieldValidationError(ValueError):
    """An error in `key`, which is relative to the section or field being validated."""

    def __init__(self, key: str | Key, message: str) -> None:
        super().__init__(message)
        self.key: Key = (key,) if isinstance(key, str) else key


class ConfigText(str):
    """A scalar from a config file. A relative path in it is resolved against `base_directory`."""

    base_directory = Path()


def resolve_path(value: Any) -> Any:
    """Return a string `value` as an absolute path, with `~` expanded."""
    if not isinstance(value, str):
        return value
    if not 0 < len(value) < _MAX_PATH_LENGTH or "\0" in value:
        raise ValueError(f"expected a path of 1 to {_MAX_PATH_LENGTH - 1} characters, without NUL.")
    if re.match(r"\s*\w+://", value):  # as a path, errors would print its credentials
        raise ValueError("expected a local path, not a URL.")
    try:
        return str((getattr(value, "base_directory", Path()) / Path(value).expanduser()).absolute())
    except RuntimeError:
        raise ValueError("the user name after ~ does not exist.") from None


def parse_file_or_name(value: Any) -> Any:
    """Return a bare word as a built-in name, unless such a file exists; otherwise a path."""
    path = resolve_path(value)
    is_word = isinstance(value, str) and re.fullmatch(r"[\w-]{1,64}", value)
    return value.lower() if is_word and not os.path.isfile(path) else path


def to_lower_case(value: Any) -> Any:
    """Return a string in lower case, and any other value unchanged."""
    return value.lower() if isinstance(value, str) else value


def wrap_in_list(value: Any) -> Any:
    """Return a scalar as a list of one item, and any other value unchanged."""
    return [value] if isinstance(value, str | int | float) else value


def _parse_boolean(value: Any) -> bool | None:
    word = str(value).lower()
    if word in ("true", "yes", "on"):
        return True
    return False if word in ("false", "no", "off") else None


def parse_switch(value: Any) -> Any:
    """Parse an optional section: true selects its defaults, and false gives None.

    The boolean is either the whole value or the section's `enabled` key.
    """
    if isinstance(value, dict):
        is_enabled = _parse_boolean(value.get("enabled", True))
        if is_enabled is None:
            raise FieldValidationError("enabled", "expected true or false.")
        return {k: v for k, v in value.items() if k != "enabled"} if is_enabled else None
    is_enabled = _parse_boolean(value)
    if is_enabled is not None:
        return {} if is_enabled else None
    if isinstance(value, str):
        raise ValueError("expected true, false, or a section with keys.")
    return value


def expand_switch(value: Any) -> Any:
    """Parse a section that has an `enabled` field: a boolean is short for that field."""
    is_enabled = _parse_boolean(value)
    return value if is_enabled is None else {"enabled": is_enabled}


def _validate_topic_level(name: str) -> str:
    is_valid_length = 0 < len(name.strip()) <= _MAX_NAME_LENGTH
    if not name.isprintable() or re.search(r"[/+#]", name) or not is_valid_length:
        raise ValueError(
            f"a name is an MQTT topic level: expected 1 to {_MAX_NAME_LENGTH} printable "
            "characters, without / + or #."
        )
    return name


def _validate_topic_prefix(prefix: str) -> str:
    if prefix.startswith("$"):
        raise ValueError("topics that start with $ are reserved for the broker.")
    return "/".join(map(_validate_topic_level, prefix.removesuffix("/").split("/")))


def _validate_normalized_point(point: tuple[float, float]) -> tuple[float, float]:
    if not all(0 <= coordinate <= 1 for coordinate in point):
        raise ValueError("a point is [x, y] in fractions of the frame, from 0 to 1, not pixels.")
    return point


def _validate_not_collinear(points: list[tuple[float, float]]) -> list[tuple[float, float]]:
    x0, y0 = points[0]
    dx, dy = next(((x - x0, y - y0) for x, y in points if (x, y) != (x0, y0)), (0, 0))
    if all(abs((x - x0) * dy - (y - y0) * dx) < _COLLINEAR_TOLERANCE for x, y in points):
        raise ValueError("the points are collinear, so the polygon has no area.")
    return points


def _validate_no_crossing_edges(points: list[tuple[float, float]]) -> list[tuple[float, float]]:
    """Edges may touch, so that a repeated point and a ring with a slit are valid."""
    import numpy as np  # here, so that a config without zones loads faster

    starts = np.array(points)
    edges = np.roll(starts, -1, axis=0) - starts
    offsets = starts[None] - starts[:, None]
    # (edge, point): the side of the edge's line on which the point lies.
    cross_products = edges[:, :1] * offsets[..., 1] - edges[:, 1:] * offsets[..., 0]
    sides = np.sign(cross_products) * (np.abs(cross_products) > _COLLINEAR_TOLERANCE)
    is_straddled = sides * np.roll(sides, -1, axis=1) < 0
    if len(crossings := np.argwhere(is_straddled & is_straddled.T)):
        first, second = crossings[0] + 1
        raise ValueError(
            f"the polygon intersects itself: the edges that start at points {first} and {second} "
            "cross. List the points in order around its outline."
        )
    return points


Fraction = Annotated[float, Field(ge=0, le=1)]
Positive = Annotated[float, Field(gt=0)]
FilePath = Annotated[Path, BeforeValidator(resolve_path)]
FileOrName = Annotated[str, BeforeValidator(parse_file_or_name)]
Name = Annotated[str, AfterValidator(_validate_topic_level)]
TopicPrefix = Annotated[str, AfterValidator(_validate_topic_prefix)]
LabelList = Annotated[list[str], Field(min_length=1), BeforeValidator(wrap_in_list)]
Point = Annotated[tuple[float, float], AfterValidator(_validate_normalized_point)]
Polygon = Annotated[
    list[Point],
    Field(min_length=3, max_length=MAX_POLYGON_POINTS),
    AfterValidator(_validate_not_collinear),
]
SimplePolygon = Annotated[Polygon, AfterValidator(_validate_no_crossing_edges)]
