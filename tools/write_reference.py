"""Writes the table of config keys and the JSON Schema from the config's type annotations."""

import json
import types
import typing
from collections.abc import Iterator
from enum import EnumType
from pathlib import Path
from typing import Any

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from edged.config.detect import DetectConfig, FilterConfig
from edged.config.schema import Config

REPOSITORY = Path(__file__).parents[1]
HEADER = """# Config keys

Only a camera's `source` is required. [Configuration](configuration.md) explains the file.
`python -m tools.write_reference` writes this page from the code.

| Key | Default | Meaning |
|---|---|---|
"""


def find_section(annotation: Any, key_suffix: str = "") -> tuple[type[BaseModel], str] | None:
    """Return the section type in `annotation`, with `.NAME` if it is in a map of names."""
    if isinstance(annotation, type) and not isinstance(annotation, types.GenericAlias):
        return (annotation, key_suffix) if issubclass(annotation, BaseModel) else None
    key_suffix = ".NAME" if typing.get_origin(annotation) is dict else key_suffix
    return next(
        filter(None, (find_section(a, key_suffix) for a in typing.get_args(annotation))), None
    )


def format_rows(section: type[BaseModel], prefix: str = "") -> Iterator[str]:
    for name, field in sorted(section.model_fields.items(), key=lambda item: item[0] != "path"):
        if field.description:
            yield f"| `{prefix}{name}` | {format_default(field)} | {format_description(field)} |\n"
        inner = find_section(field.annotation)
        if inner and inner[0] is not FilterConfig and not (prefix and inner[0] is DetectConfig):
            yield from format_rows(inner[0], f"{prefix}{name}{inner[1]}.")


def format_default(field: FieldInfo) -> str:
    if field.is_required() or field.default_factory or field.default is None:
        return ""
    return f"`{json.dumps(field.default)}`".replace('"', "")


def format_description(field: FieldInfo) -> str:
    annotation, choices = field.annotation, ()
    if typing.get_origin(annotation) is typing.Literal:
        choices = typing.get_args(annotation)
    elif isinstance(annotation, EnumType):
        choices = tuple(annotation)
    return f"{field.description} One of {', '.join(choices)}." if choices else field.description


def build_json_schema() -> dict[str, Any]:
    """Include the shorthand forms that validators expand, which the types alone do not show."""
    schema = Config.model_json_schema()
    flag = {"type": "boolean"}
    switch = {"anyOf": [flag, {"properties": {"enabled": flag}, "required": ["enabled"]}]}
    text_or_list, number = {"type": ["string", "array"]}, {"type": "number"}
    shorthands = dict.fromkeys(("labels", "device", "anchors"), text_or_list)
    shorthands |= dict.fromkeys(("tiles", "tls", "snapshots", "web", "dataset", "clips"), switch)
    shorthands |= dict.fromkeys(("mean", "std"), number)
    for section in (schema, *(d for d in schema["$defs"].values() if "properties" in d)):
        section["type"] = ["object", "null"]
        for name, field in section["properties"].items():
            if name in shorthands:
                notes = {key: field.pop(key) for key in ("description", "default") if key in field}
                section["properties"][name] = {"anyOf": [field, shorthands[name]], **notes}
    return schema


def render_files() -> dict[Path, str]:
    return {
        REPOSITORY / "docs/config-keys.md": HEADER + "".join(format_rows(Config)),
        REPOSITORY / "config/edged.schema.json": json.dumps(build_json_schema(), indent=2) + "\n",
    }


if __name__ == "__main__":
    for path, text in render_files().items():
        path.write_text(text)
