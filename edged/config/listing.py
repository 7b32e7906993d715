"""Formats a config for `edged check` and for the web UI, without its secrets."""

import json
from collections.abc import Iterator
from typing import Any

import yaml
from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from edged.config.locations import SourceLocations
from edged.config.schema import Config
from edged.config.source import redact_url
from edged.config.values import ConfigText, Key
from edged.config.yaml_parser import MERGE_KEY, NULL_WORDS

_URL_FIELDS = ("source", "substream")
_SECRET_KEYS = (("mqtt", "password"), ("web", "token"))


def format_listing(config: Config, locations: SourceLocations) -> Iterator[str]:
    """Yield one line for each effective value, with its origin."""
    for key, value, is_explicit in _list_values(config, ()):
        shown_value = (
            redact_url(value) if _is_url(key, value) else to_jsonable_python(value, fallback=str)
        )
        assignment = f"{'.'.join(map(str, key))}: {json.dumps(shown_value, ensure_ascii=False)}"
        if is_explicit or value is not None:
            yield f"{assignment:60}  # {locations.get_location(key) if is_explicit else 'default'}"


def list_changed_keys(previous: Config, current: Config) -> list[str]:
    """Return the dotted keys whose values differ. An added or removed section is one key."""
    return list(_compare_values(previous.model_dump(), current.model_dump(), ""))


def _compare_values(previous: Any, current: Any, dotted_key: str) -> Iterator[str]:
    if isinstance(previous, dict) and isinstance(current, dict):
        for name in current | previous:
            child_key = f"{dotted_key}.{name}" if dotted_key else name
            yield from _compare_values(previous.get(name), current.get(name), child_key)
    elif previous != current:
        yield dotted_key


def format_config_file(tree: Any) -> str:
    """Return a raw config tree as YAML. A comment lists the secrets, which are omitted."""
    redacted_keys: list[Key] = []
    text: str = yaml.dump(
        _redact_tree(tree, (), redacted_keys),
        Dumper=_ConfigDumper,
        default_flow_style=None,
        sort_keys=False,
        allow_unicode=True,
    )
    dotted_keys = (".".join(map(str, key)) for key in redacted_keys)
    return "".join(f"# Redacted; copy it from your file: {key}\n" for key in dotted_keys) + text


def _is_url(key: Key, value: Any) -> bool:
    return bool(key) and key[-1] in _URL_FIELDS and isinstance(value, str)


def _list_values(
    section: BaseModel, key: Key, is_inheriting: bool = False
) -> Iterator[tuple[Key, Any, bool]]:
    """Yield (key, value, is_explicit). An inheriting section yields only its explicit values."""
    for name, value in section:
        field_key, is_explicit = (*key, name), name in section.model_fields_set
        if is_inheriting and not is_explicit:
            continue
        if isinstance(value, BaseModel):
            yield from _list_values(value, field_key, name == "detect" and bool(key))
        elif isinstance(value, dict) and name == "labels":
            filters = {label: each.model_dump(exclude_unset=True) for label, each in value.items()}
            yield field_key, filters, True
        elif isinstance(value, dict) and all(isinstance(v, BaseModel) for v in value.values()):
            for entry_name, entry in value.items():
                yield from _list_values(entry, (*field_key, entry_name))
        else:
            yield field_key, value, is_explicit


def _redact_tree(tree: Any, key: Key, redacted_keys: list[Key]) -> Any:
    if _is_url(key, tree) and redact_url(tree) != tree:
        redacted_keys.append(key)
        return redact_url(tree)
    if not isinstance(tree, dict):
        return tree
    redacted_tree = {}
    for name, value in tree.items():
        if (*key, name) in _SECRET_KEYS:
            redacted_keys.append((*key, name))
        else:
            redacted_tree[name] = _redact_tree(value, (*key, name), redacted_keys)
    return redacted_tree


class _ConfigDumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_config_text(self, text: ConfigText) -> yaml.ScalarNode:
        """Write `0.5` and `true` from the file without quotes, although they are text here."""
        if text in (*NULL_WORDS, MERGE_KEY, "="):
            return self.represent_str(str(text))
        tag = self.resolve(yaml.ScalarNode, text, (True, False))
        return self.represent_scalar(tag, str(text))


_ConfigDumper.add_representer(ConfigText, _ConfigDumper.represent_config_text)
