"""Reads the TFLITE_METADATA flatbuffer. No runtime ships its schema, so field ids are listed here.

Metadata is optional, so corrupt metadata is treated as absent.
"""

import contextlib
import math
import struct
from dataclasses import dataclass
from typing import Any

from flatbuffers.number_types import BoolFlags, Float32Flags, Int32Flags
from flatbuffers.table import Table

_PARSE_ERRORS = (struct.error, ValueError, TypeError, LookupError, MemoryError)
# Field ids in TFLite's schema.fbs and metadata_schema.fbs.
_MODEL_BUFFERS, _MODEL_METADATA = 4, 6
_METADATA_SUBGRAPHS, _SUBGRAPH_INPUTS, _SUBGRAPH_CUSTOM_METADATA = 3, 2, 9
_TENSOR_PROCESS_UNITS = 4
_NORMALIZATION_OPTIONS_TYPE = 1
# Field ids in MediaPipe's object_detector_metadata_schema.fbs.
_DETECTOR_ANCHORS, _DETECTOR_DECODING = 1, 2
_DECODING_COORDINATE_COUNT, _DECODING_EXPONENTIAL, _DECODING_SIGMOID = 2, 10, 11
_DECODING_YXHW_SCALES = (7, 6, 9, 8)


@dataclass(frozen=True)
class SsdDecodingOptions:
    """How MediaPipe decodes a model's raw boxes and scores."""

    anchors: tuple[tuple[float, ...], ...]  # normalized cxcywh
    coordinate_count: int  # per row: a box, then any keypoints
    box_divisors: tuple[float, ...]  # y, x, height, width
    has_log_sizes: bool
    has_logits: bool


def read_normalization(content: bytes) -> tuple[tuple[float, ...], tuple[float, ...]] | None:
    """Return the input's mean and standard deviation, if the file declares them."""
    with contextlib.suppress(*_PARSE_ERRORS):
        image = _get_tables(_get_subgraph_metadata(content), _SUBGRAPH_INPUTS)[0]
        for unit in _get_tables(image, _TENSOR_PROCESS_UNITS):
            if unit.Bytes[_get_field_position(unit, 0)] == _NORMALIZATION_OPTIONS_TYPE:
                options = _get_table(unit, 1)
                mean, std = (_get_floats(options, field_id) for field_id in (0, 1))
                if {len(mean), len(std)} <= {1, 3} and all(std) and math.isfinite(sum(mean + std)):
                    return mean, std
    return None


def read_ssd_decoding_options(content: bytes) -> SsdDecodingOptions | None:
    """Return the anchors and box decoding of a MediaPipe detector, if the file declares them."""
    with contextlib.suppress(*_PARSE_ERRORS):
        entries = _get_tables(_get_subgraph_metadata(content), _SUBGRAPH_CUSTOM_METADATA)
        detector = _get_root_table(_get_bytes(_find_entry(entries, b"DETECTOR_METADATA"), 1))
        anchors = tuple(
            tuple(_get_scalar(anchor, field_id, Float32Flags) for field_id in range(4))
            for anchor in _get_tables(_get_table(_get_table(detector, _DETECTOR_ANCHORS), 0), 0)
        )
        decoding = _get_table(detector, _DETECTOR_DECODING)
        divisors = tuple(_get_scalar(decoding, id_, Float32Flags) for id_ in _DECODING_YXHW_SCALES)
        coordinate_count = _get_scalar(decoding, _DECODING_COORDINATE_COUNT, Int32Flags)
        is_finite = math.isfinite(sum(map(sum, anchors)) + sum(divisors))
        if anchors and is_finite and all(divisors) and coordinate_count >= 4:
            return SsdDecodingOptions(
                anchors,
                coordinate_count,
                divisors,
                has_log_sizes=bool(_get_scalar(decoding, _DECODING_EXPONENTIAL, BoolFlags)),
                has_logits=bool(_get_scalar(decoding, _DECODING_SIGMOID, BoolFlags)),
            )
    return None


def _get_subgraph_metadata(content: bytes) -> Any:
    model = _get_root_table(content)
    entry = _find_entry(_get_tables(model, _MODEL_METADATA), b"TFLITE_METADATA")
    buffer = _get_tables(model, _MODEL_BUFFERS)[_get_scalar(entry, 1, Int32Flags)]
    return _get_tables(_get_root_table(_get_bytes(buffer, 0)), _METADATA_SUBGRAPHS)[0]


def _find_entry(entries: list[Any], name: bytes) -> Any:
    """Return the table whose first field is `name`. Raises ValueError if there is none."""
    return entries[[_get_bytes(entry, 0) for entry in entries].index(name)]


def _get_root_table(content: bytes) -> Any:
    return Table(content, struct.unpack_from("<I", content)[0])


def _get_slot(field_id: int) -> int:
    return 4 + 2 * field_id


def _get_field_position(table: Any, field_id: int) -> int:
    if not (offset := table.Offset(_get_slot(field_id))):
        raise LookupError(field_id)
    return int(table.Pos + offset)


def _get_scalar(table: Any, field_id: int, flags: Any) -> Any:
    return table.GetSlot(_get_slot(field_id), 0, flags)


def _get_bytes(table: Any, field_id: int) -> bytes:
    return bytes(table.String(_get_field_position(table, field_id)))


def _get_floats(table: Any, field_id: int) -> tuple[float, ...]:
    offset = _get_field_position(table, field_id) - table.Pos
    return tuple(table.GetVectorAsNumpy(Float32Flags, offset).tolist())


def _get_table(table: Any, field_id: int) -> Any:
    return Table(table.Bytes, table.Indirect(_get_field_position(table, field_id)))


def _get_tables(table: Any, field_id: int) -> list[Any]:
    offset = _get_field_position(table, field_id) - table.Pos
    start, length = table.Vector(offset), table.VectorLen(offset)
    return [Table(table.Bytes, table.Indirect(start + 4 * index)) for index in range(length)]
