"""Converts pydantic's errors to messages. None quotes a value, which may be a misplaced secret."""

import re
from collections.abc import Iterator
from typing import Any, get_args, get_origin

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from edged.config.hints import format_key_hint
from edged.config.values import FieldValidationError, Key
from edged.core.errors import ConfigKeyError, format_suggestion

_EXPECTED_BY_ERROR_TYPE = {
    "model_type": "a section with keys",
    "dict_type": "a section with keys",
    "list_type": "a list, such as [a, b]",
    "tuple_type": "a pair, such as [0.1, 0.5]",
    "string_type": "a string; put it in single quotes",
    "path_type": "a path",
    "float_parsing": "a number, such as 0.5",
    "float_type": "a number",
    "int_parsing": "an integer",
    "int_type": "an integer",
    "bool_parsing": "true or false",
    "bool_type": "true or false",
}
# Parts of pydantic's `loc` that name a dict's key validator or a union's member, not a config key.
_SYNTHETIC_KEY_PART = re.compile(r"\[key\]$|list\[")


def convert_validation_error(error: ValidationError, root: type[BaseModel]) -> list[ConfigKeyError]:
    """Return one error for each invalid key of the section class `root`."""
    return [
        _convert_error_details(details, root)
        for details in error.errors()
        # A value that may be a list or a string fails as both; the list's error is more specific.
        if details["loc"][-1:] != ("str",) or details["type"] != "string_type"
    ]


def _convert_error_details(details: ErrorDetails, root: type[BaseModel]) -> ConfigKeyError:
    error_type, context = details["type"], details.get("ctx", {})
    key = tuple(part for part in details["loc"] if not _SYNTHETIC_KEY_PART.match(str(part)))
    cause = context.get("error")
    if isinstance(cause, FieldValidationError):
        return ConfigKeyError((*key, *cause.key), str(cause))
    if error_type == "extra_forbidden":
        key = details["loc"]
        hint = format_key_hint(str(key[-1]), list(_find_field_names(root, key[:-1])))
        return ConfigKeyError(key, f"there is no such key.{hint}")
    if error_type == "missing":
        is_key = isinstance(key[-1], str)
        return ConfigKeyError(key, "this is required." if is_key else "expected two values.")
    if error_type in _EXPECTED_BY_ERROR_TYPE:
        return ConfigKeyError(key, f"this should be {_EXPECTED_BY_ERROR_TYPE[error_type]}.")
    message = str(cause or re.sub(r"^\w+ should", "this should", details["msg"]) + ".")
    message = message.replace(" after validation", "")
    if error_type in ("literal_error", "enum"):
        choices = re.findall(r"'(.+?)'", context["expected"])
        message += format_suggestion(str(details["input"]), choices)
    return ConfigKeyError(key, message)


def _find_field_names(annotation: Any, key: Key) -> Iterator[str]:
    """Yield the field names of the section at `key` below the type `annotation`."""
    origin = get_origin(annotation)
    if origin in (dict, list):
        yield from _find_field_names(get_args(annotation)[-1], key[1:])
    elif origin is not None:  # a union or Annotated
        for member in get_args(annotation):
            yield from _find_field_names(member, key)
    elif isinstance(annotation, type) and issubclass(annotation, BaseModel):
        if not key:
            yield from annotation.model_fields
        elif field := annotation.model_fields.get(str(key[0])):
            yield from _find_field_names(field.annotation, key[1:])
