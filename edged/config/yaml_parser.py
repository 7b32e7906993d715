"""Parses YAML without implicit typing: every scalar stays text until the schema converts it."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from edged.config.values import ConfigText, Key

MAX_DEPTH = 20
MAX_VALUE_COUNT = 50_000
SECRET_KEYS = ("password", "token")
NULL_WORDS = ("", "~", "null", "Null", "NULL")
MERGE_KEY = "<<"
_QUOTE_HINT = "Put the value in single quotes."
_ADJACENT_COMMENT = re.compile(r"[ \t]*#\S")


class YamlError(Exception):
    """A syntax error at `line_number`, in the value of `key`. It never contains that value."""

    def __init__(self, line_number: int, key: Key, message: str) -> None:
        super().__init__(message)
        self.line_number, self.key = line_number, key


@dataclass(frozen=True)
class YamlDocument:
    """A tree of dicts, lists, ConfigText and None, and the line number of each key in it."""

    value: Any
    line_numbers: dict[Key, int]


def parse_yaml(text: str, base_directory: Path, root_key: Key = ()) -> YamlDocument:
    """Parse `text` as the value of `root_key`. Relative paths in it start at `base_directory`."""
    try:
        nodes = _RestrictedComposer(text, root_key).compose_documents()
    except yaml.MarkedYAMLError as error:
        raise _convert_syntax_error(error, text) from None
    except yaml.reader.ReaderError as error:
        line_number = text.count("\n", 0, error.position) + 1
        raise YamlError(line_number, (), "this line contains a control character.") from None
    nodes = [node for node in nodes if not _is_null(node)]
    if len(nodes) > 1:
        message = "expected one YAML document, but a --- line starts a second one."
        raise YamlError(_get_line_number(nodes[1]), (), message)
    builder = _TreeBuilder(base_directory)
    value = builder.build_value(nodes[0], root_key) if nodes else None
    return YamlDocument(value, builder.line_numbers)


class _RestrictedComposer(yaml.BaseLoader):
    """Rejects what the composed nodes no longer show: tags, and comments that truncate a secret."""

    def __init__(self, text: str, root_key: Key) -> None:
        super().__init__(text)
        self._text, self._key, self._depth, self._node_count = text, root_key, len(root_key), 0

    def compose_documents(self) -> list[yaml.Node]:
        nodes: list[Any] = []
        while self.check_node():
            nodes.append(self.get_node())
        return nodes

    def compose_node(self, parent: yaml.Node | None, index: Any) -> Any:
        """`index` is the key node of a mapping's value, or the position of a list's item."""
        parent_key = self._key
        if isinstance(index, int | yaml.ScalarNode):
            self._key = (*parent_key, getattr(index, "value", index))
        is_mapping_key = parent is not None and index is None
        self._node_count += not is_mapping_key
        self._validate_event(self.peek_event())  # type: ignore[no-untyped-call]
        self._depth += 1
        node = super().compose_node(parent, index)
        self._key, self._depth = parent_key, self._depth - 1
        return node

    def _validate_event(self, event: Any) -> None:
        line_number, key = _get_line_number(event), self._key
        _validate_limits(line_number, key, self._depth, self._node_count)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                message = f"* starts an alias, but its anchor is undefined. {_QUOTE_HINT}"
                raise YamlError(line_number, key, message)
            return
        if event.tag:
            raise YamlError(
                line_number, key, f"! starts a tag, which is unsupported. {_QUOTE_HINT}"
            )
        self.anchors.pop(event.anchor, None)  # YAML allows a redefinition; PyYAML does not
        is_plain = isinstance(event, yaml.ScalarEvent) and event.style is None
        if is_plain and key and key[-1] in SECRET_KEYS:
            # `abc #123` may be a password, or a password and a comment.
            is_truncated = _ADJACENT_COMMENT.match(self._text, event.end_mark.index)
            if is_truncated or (event.anchor and not event.value):
                message = f"YAML would drop the part from # or &. {_QUOTE_HINT}"
                raise YamlError(line_number, key, message)


class _TreeBuilder:
    """Converts nodes to values. Aliases are expanded, so the limits are checked again."""

    def __init__(self, base_directory: Path) -> None:
        self.line_numbers: dict[Key, int] = {}
        self._base_directory, self._value_count = base_directory, 0

    def build_value(self, node: yaml.Node, key: Key, merge_depth: int = 0) -> Any:
        line_number = self.line_numbers.setdefault(key, _get_line_number(node))
        self._value_count += 1
        _validate_limits(line_number, key, len(key) + merge_depth, self._value_count)
        if isinstance(node, yaml.MappingNode):
            return self._build_mapping(node, key, merge_depth)
        if isinstance(node, yaml.SequenceNode):
            items = enumerate(node.value)
            return [self.build_value(item, (*key, index), merge_depth) for index, item in items]
        if _is_null(node):
            return None
        text = ConfigText(node.value)
        text.base_directory = self._base_directory
        return text

    def _build_mapping(self, node: yaml.MappingNode, key: Key, merge_depth: int) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        key_line_numbers: dict[str, int] = {}
        base_nodes: list[yaml.Node] = []
        for key_node, value_node in node.value:
            line_number, name = _get_line_number(key_node), key_node.value
            if not isinstance(key_node, yaml.ScalarNode):
                raise YamlError(line_number, key, f"expected a scalar as the key. {_QUOTE_HINT}")
            if name in key_line_numbers:
                message = f"this key is already on line {key_line_numbers[name]}."
                raise YamlError(line_number, (*key, name), message)
            key_line_numbers[name] = line_number
            if name == MERGE_KEY and key_node.style is None:
                is_list = isinstance(value_node, yaml.SequenceNode)
                base_nodes = value_node.value if is_list else [value_node]
            else:
                self.line_numbers.setdefault((*key, name), line_number)
                mapping[name] = self.build_value(value_node, (*key, name), merge_depth)
        for base_node in base_nodes:
            if not isinstance(base_node, yaml.MappingNode):
                message = "<< merges sections: expected an alias of one."
                raise YamlError(key_line_numbers[MERGE_KEY], key, message)
            mapping = self.build_value(base_node, key, merge_depth + 1) | mapping
        return mapping


def _get_line_number(node_or_event: Any) -> int:
    return int(node_or_event.start_mark.line) + 1


def _is_null(node: yaml.Node) -> bool:
    return isinstance(node, yaml.ScalarNode) and node.style is None and node.value in NULL_WORDS


def _validate_limits(line_number: int, key: Key, depth: int, value_count: int) -> None:
    if depth > MAX_DEPTH:
        raise YamlError(line_number, key[:2], f"this is nested more than {MAX_DEPTH} levels deep.")
    if value_count > MAX_VALUE_COUNT:
        message = f"the file contains over {MAX_VALUE_COUNT} values, with its aliases expanded."
        raise YamlError(line_number, (), message)


def _convert_syntax_error(error: yaml.MarkedYAMLError, text: str) -> YamlError:
    """Omit PyYAML's excerpt and quotations, which may show a password."""
    mark = error.problem_mark or error.context_mark
    if mark and "scanning" in (error.context or ""):  # the token's start, not the file's end
        mark = error.context_mark or mark
    line_number = mark.line + 1 if mark else 1
    if mark and text[mark.index : mark.index + 1] == "\t":
        return YamlError(line_number, (), "YAML allows no tab here. Use spaces.")
    return YamlError(
        line_number,
        (),
        "this is not valid YAML. Check the indentation, the space after each colon, and that "
        "brackets and quotes close. Put values with special characters in single quotes.",
    )
