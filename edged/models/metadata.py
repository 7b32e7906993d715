"""Reads the zip archive of metadata that exporters append to a model file.

Metadata is optional, so corrupt metadata is treated as absent.
"""

import ast
import contextlib
import io
import json
import re
import struct
import zipfile
import zlib
from dataclasses import dataclass
from typing import Any

MAX_ENTRY_BYTES = 4 << 20
MAX_CLASS_COUNT = 100_000
_PARSE_ERRORS = (
    zipfile.BadZipFile, zlib.error, struct.error, EOFError, OSError, RuntimeError, MemoryError,
    ValueError, TypeError, LookupError, AttributeError, SyntaxError,
)  # fmt: skip


@dataclass(frozen=True)
class ModelMetadata:
    """What a file declares about its outputs."""

    class_names: tuple[str, ...] = ()
    task: str | None = None  # Ultralytics: detect, segment, pose, obb or classify
    end_to_end: bool = False


def read_metadata(content: bytes) -> ModelMetadata:
    """Return the Ultralytics metadata or the label list in the appended zip archive."""
    with contextlib.suppress(*_PARSE_ERRORS), zipfile.ZipFile(io.BytesIO(content)) as archive:
        for entry in archive.infolist():
            if entry.file_size > MAX_ENTRY_BYTES or not entry.filename.endswith((".json", ".txt")):
                continue
            text = archive.read(entry).decode("utf-8-sig")
            if entry.filename.endswith(".json"):
                return _parse_ultralytics_metadata(json.loads(text))
            if text.startswith("{"):
                return _parse_ultralytics_metadata(ast.literal_eval(text))
            lines = text.strip().splitlines()[:MAX_CLASS_COUNT]
            return ModelMetadata(tuple(map(_sanitize_name, lines)))
    return ModelMetadata()


def _parse_ultralytics_metadata(fields: dict[str, Any]) -> ModelMetadata:
    names = fields.get("names") or []
    if isinstance(names, dict):
        names = [name for _, name in sorted((int(key), name) for key, name in names.items())]
    return ModelMetadata(
        class_names=tuple(map(_sanitize_name, names[:MAX_CLASS_COUNT])),
        task=str(fields.get("task", "detect")),
        end_to_end=bool(fields.get("end2end") or (fields.get("args") or {}).get("nms")),
    )


def _sanitize_name(name: Any) -> str:
    return re.sub(r"[\x00-\x1f\ud800-\udfff]", "", str(name)).strip(" ,")
