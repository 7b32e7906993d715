"""Reads class names and class hierarchies from files."""

import csv
import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import yaml

from edged.core.errors import InputFileError
from edged.core.labels import LabelMap
from edged.models.metadata import MAX_CLASS_COUNT
from edged.models.pbtxt import parse_label_map_items
from edged.utils.files import read_text

MAX_LABEL_FILE_BYTES = 4 << 20
UNUSED_LABEL = "???"  # the placeholder in TensorFlow's label files
_MAX_TREE_LINE_LENGTH = 200  # bounds the regular expression's backtracking
_NAMES_KEYS = ("names", "id2label", "labels", "labelmap", "label_map", "classes", "categories")
# Structured formats are also recognized by content, since they are often saved as labels.txt.
_PBTXT_PATTERN = re.compile(r"^[ \t]*item[ \t:]*(\r?\n[ \t]*)?\{", re.MULTILINE)
_YAML_PATTERN = re.compile(
    rf"\A(#.*\s*)*+(\[|\{{|- |---|\d+: +['\"])|^({'|'.join(_NAMES_KEYS)}|nc|train|val):(\s|\Z)",
    re.MULTILINE,
)
_UNSUPPORTED_PATTERN = re.compile(r"\A<[?!\w][^\n]*>\s*<|^[ \t]*\w+[ \t]*=", re.MULTILINE)
_INDEXED_LINE_PATTERN = re.compile(r"(\d{1,5})(?:\s*[:,]\s*|\s+)(.+)")
_ID_COLUMN_PATTERN = re.compile(r"((class|label|category)[_ ]?)?(id|index)", re.IGNORECASE)
_NAME_COLUMN_PATTERN = re.compile(r"((class|label|display)[_ ]?)?name|label|class", re.IGNORECASE)


def read_label_names(path: Path) -> tuple[str, ...]:
    """Return the class names in a text, CSV, YAML, JSON or .pbtxt file, by class id.

    Ids that start at 1 are shifted to start at 0, and gaps are filled with UNUSED_LABEL. Raises
    InputFileError if the file is unreadable or contains no class names.
    """
    text = read_text(path, MAX_LABEL_FILE_BYTES)
    try:
        names = _parse_label_file(text, path.suffix.lower())
        if not 0 < len(names) <= MAX_CLASS_COUNT:
            raise ValueError(f"it has {len(names)} class names; expected 1 to {MAX_CLASS_COUNT}")
        for class_id, name in enumerate(names):
            if not name or re.search(r"[\x00\r\n\ud800-\udfff]", name):
                raise ValueError(f"the name of class {class_id} is not one line of UTF-8 text")
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        location = f"{path}:{mark.line + 1}" if mark else path
        raise InputFileError(f"{location}: invalid YAML or JSON syntax.") from None
    except RecursionError:
        raise InputFileError(f"{path}: its values are nested too deeply.") from None
    except (ValueError, csv.Error) as error:
        raise InputFileError(f"{path}: {error}.") from None
    return names


def has_background_label(names: tuple[str, ...]) -> bool:
    """Return whether the first name is a placeholder for the background."""
    return bool(names) and names[0].strip("_").lower() in (UNUSED_LABEL, "background")


def _parse_label_file(text: str, suffix: str) -> tuple[str, ...]:
    if suffix == ".json" or re.match(r'\s*[\[{]\s*[\[{"]', text):
        try:
            return _extract_names(json.loads(text))
        except json.JSONDecodeError as error:
            if suffix == ".json":
                raise ValueError(f"invalid JSON: {error}") from None
    if suffix == ".pbtxt" or _PBTXT_PATTERN.search(text):
        return _order_by_id(parse_label_map_items(text))
    if suffix in (".yaml", ".yml") or _YAML_PATTERN.search(text.lstrip()):
        # BaseLoader keeps every scalar as text, so that the names `no` and `007` survive.
        return _extract_names(yaml.load(text, yaml.BaseLoader))
    if _UNSUPPORTED_PATTERN.search(text.lstrip()):
        raise ValueError(
            "it contains XML or key = value settings; expected one class name per line, YAML, "
            "JSON or .pbtxt. For a Darknet .data file, use the .names file that it refers to"
        )
    lines = [line for _, line in _split_lines(text)]
    if (names := _parse_table(lines)) is not None:
        return names
    if suffix in (".csv", ".tsv") and any(re.search('[,;\t"]', line) for line in lines):
        delimiter = max(",;\t", key=lines[0].count)
        return _parse_table([f"id{delimiter}name", *lines]) or ()
    matches = list(filter(None, map(_INDEXED_LINE_PATTERN.fullmatch, lines)))
    # Names may start with a number themselves, such as "20 km/h" and "30 km/h".
    class_ids = [int(match[1]) for match in matches]
    if not lines or len(matches) < len(lines) or min(class_ids) > 1:
        return tuple(lines)
    return _order_by_id((match[1], match[2]) for match in matches)


def _parse_table(lines: list[str]) -> tuple[str, ...] | None:
    """Return the names in a CSV table, or None if its first line lacks an id or a name column."""
    for delimiter in ",;\t" if lines else ():
        rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        header = next(rows)
        id_key, name_key = (
            next(filter(pattern.fullmatch, header), None)
            for pattern in (_ID_COLUMN_PATTERN, _NAME_COLUMN_PATTERN)
        )
        if id_key and name_key:
            records = [dict(zip(header, row, strict=False)) for row in rows if any(row)]
            return _order_by_id((record.get(id_key), record.get(name_key)) for record in records)
    return None


def _extract_names(document: Any) -> tuple[str, ...]:
    """Accept a list of names or of {id, name}, an id-to-name map or its inverse, or a parent."""
    if isinstance(document, dict):
        for key in _NAMES_KEYS:
            if isinstance(document.get(key), list | dict):
                return _extract_names(document[key])
        if all(map(_is_class_id, document)):
            return _order_by_id(document.items())
        if all(map(_is_class_id, document.values())) and "nc" not in document:
            return _order_by_id((class_id, name) for name, class_id in document.items())
    elif isinstance(document, list):
        if document and all(isinstance(item, dict) and "id" in item for item in document):
            return _order_by_id((item["id"], item) for item in document)
        return tuple(map(_extract_name, document))
    raise ValueError("it has no class names; expected `names`, a list, or a map from ids to names")


def _extract_name(value: Any) -> str:
    if isinstance(value, dict):
        value = value.get("display_name") or value.get("name")
    if type(value) not in (str, int):
        raise ValueError("a class name is missing or is not text")
    return str(value).strip()


def _is_class_id(value: Any) -> bool:
    return type(value) in (str, int) and bool(re.fullmatch(r"\d{1,5}", str(value)))


def _order_by_id(items: Iterable[tuple[Any, Any]]) -> tuple[str, ...]:
    names: dict[int, str] = {}
    for class_id, value in items:
        if not _is_class_id(class_id):
            problem = f"the class id of entry {len(names) + 1} is invalid"
            raise ValueError(f"{problem}; expected an integer from 0 to {MAX_CLASS_COUNT - 1}")
        if int(class_id) in names:
            raise ValueError(f"class id {class_id} occurs twice")
        names[int(class_id)] = _extract_name(value)
    if not names:
        return ()
    if (first_id := min(names)) > 1:
        raise ValueError(f"its class ids start at {first_id}; expected 0 or 1")
    return tuple(names.get(class_id, UNUSED_LABEL) for class_id in range(first_id, max(names) + 1))


def read_label_tree(path: Path) -> LabelMap:
    """Read a Darknet .tree file: on each line, a name and its parent's class id or -1."""
    lines = _split_lines(read_text(path, MAX_LABEL_FILE_BYTES))
    if not 0 < len(lines) <= MAX_CLASS_COUNT:
        raise InputFileError(f"{path}: it has {len(lines)} lines; expected 1 to {MAX_CLASS_COUNT}.")
    names: list[str] = []
    parents = []
    for line_number, line in lines:
        match = re.fullmatch(r"([^\0]*[^\0\s])\s+(-1|\d{1,6})", line[:_MAX_TREE_LINE_LENGTH])
        if not match or int(match[2]) >= len(names):
            problem = "expected a name, then -1 or the id of an earlier class."
            raise InputFileError(f"{path}:{line_number}: {problem}")
        names.append(match[1])
        parents.append(int(match[2]))
    return LabelMap(tuple(names), len(names), tuple(parents))


def _split_lines(text: str) -> list[tuple[int, str]]:
    """Return the line number and stripped text of each line that is not blank."""
    lines = enumerate(map(str.strip, text.splitlines()), 1)
    return [(line_number, line) for line_number, line in lines if line]
