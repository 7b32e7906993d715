"""Parses a TensorFlow Object Detection API label map, in protobuf's text format."""

import re

_TOKEN_PATTERN = re.compile(
    r"""\s+|[:,;]|\#.*|(?P<token>"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'|[\w.+-]+|\S)"""
)
_ESCAPE_PATTERN = re.compile(rb"\\([0-3][0-7]{2}|.)")


def parse_label_map_items(text: str) -> list[tuple[str | None, dict[str, str]]]:
    """Return the id and the scalar fields of each `item`. Raises ValueError for invalid syntax."""
    tokens = (token for match in _TOKEN_PATTERN.finditer(text) if (token := match["token"]))
    items = []
    open_messages: list[str] = []
    fields: dict[str, str] = {}
    for key in tokens:
        if key == "}" and open_messages:
            if open_messages == ["item"]:
                items.append((fields.get("id"), fields))
                fields = {}
            open_messages.pop()
            continue
        value = next(tokens, "}")
        if not key.isidentifier() or not (value == "{" or len(value) > 1 or value.isalnum()):
            raise ValueError(f"invalid .pbtxt syntax in item {len(items) + 1}")
        if value == "{":
            open_messages.append(key)
        elif open_messages == ["item"]:  # nested `keypoints` have ids too
            fields[key] = _unquote_value(value)
    if open_messages:
        raise ValueError(f"item {len(items) + 1} has no closing brace")
    return items


def _unquote_value(value: str) -> str:
    """Remove quotes and escapes. Protobuf writes each non-ASCII byte in octal."""
    if value[0] not in "\"'":
        return value
    return _ESCAPE_PATTERN.sub(
        lambda match: bytes([int(match[1], 8)]) if len(match[1]) == 3 else match[1],
        value[1:-1].encode(),
    ).decode()
