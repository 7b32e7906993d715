"""Resolves the inheritance between `detect` sections and their labels into plain values.

The precedence of a filter value, highest first: the camera's label, the top-level label, the
camera's `detect`, the top-level `detect`, the default. In a resolved section, `model_fields_set`
still contains only the keys that were written for it.
"""

from typing import Any

from pydantic import BaseModel, ValidationError

from edged.config.detect import DetectConfig, FilterConfig
from edged.config.values import FieldValidationError, Key


def resolve_detect_config(parent: DetectConfig, child: DetectConfig, key: Key) -> DetectConfig:
    """Return `child` with the values that it inherits from `parent`, which is resolved.

    Raises FieldValidationError, below `key`, if the combined values contradict each other.
    """
    values = dict(parent) | _get_explicit_values(child)
    section_limits = {name: values[name] for name in FilterConfig.model_fields}
    _create_filter(section_limits, {}, key)
    if values["labels"]:
        parent_limits = {
            label.casefold(): _get_explicit_values(label_filter)
            for label, label_filter in (parent.labels or {}).items()
        }
        values["labels"] = {
            label: _create_filter(
                section_limits,
                parent_limits.get(label.casefold(), {}) | _get_explicit_values(label_filter),
                (*key, "labels", label),
            )
            for label, label_filter in values["labels"].items()
        }
    return DetectConfig.model_construct(set(child.model_fields_set), **values)


def _get_explicit_values(section: BaseModel) -> dict[str, Any]:
    return {name: value for name, value in section if name in section.model_fields_set}


def _create_filter(inherited: dict[str, Any], explicit: dict[str, Any], key: Key) -> FilterConfig:
    try:
        values = dict(FilterConfig(**inherited | explicit))
    except ValidationError as error:
        cause: FieldValidationError = error.errors()[0]["ctx"]["error"]
        message = f"{cause} One of the two values is inherited."
        raise FieldValidationError((*key, *cause.key), message) from None
    return FilterConfig.model_construct(set(explicit), **values)
