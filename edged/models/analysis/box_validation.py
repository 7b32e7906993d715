"""Checks that a layout decodes the probe outputs to plausible boxes, whatever their scores."""

import numpy as np

from edged.core.boxes import compute_areas, get_centers, get_sizes
from edged.core.errors import ModelError
from edged.core.types import Array, Size
from edged.inference.anchors import CELL_SIZE
from edged.inference.box_coders import ABSOLUTE_ENCODINGS
from edged.inference.decoder import HeadDecoder
from edged.inference.scores import ExplicitClassScores
from edged.inference.specs import OutputLayout
from edged.inference.tensors import OutputTensors
from edged.models.layouts.context import has_variation

_MIN_ROW_COUNT = 50  # fewer boxes allow no statistics
_MAX_SATURATED_FRACTION = 0.1  # of the box values
_MAX_INVERTED_FRACTION = 0.5
_MIN_CENTER_SPAN, _MAX_CENTER_SPAN = 0.7, 1.5  # relative to the input
_MIN_SIZE_IN_CELLS = 0.3  # of the median box
_MAX_RELATIVE_SIZE = 1.5  # of the median box, relative to the input


def validate_boxes(layout: OutputLayout, outputs: OutputTensors, input_size: Size) -> None:
    """Raise ModelError if the boxes are clipped, inverted, misplaced or of impossible sizes."""
    anchored_boxes, cell_areas = [], []
    for decoder in layout.decoders:
        if isinstance(decoder.scores, ExplicitClassScores) and decoder.scores.count:
            continue  # the rows after `count` are undefined
        values = decoder.boxes.get_real_values(outputs)
        rows = np.flatnonzero(values.any(axis=1) & np.isfinite(values).all(axis=1))  # no padding
        if len(rows) < _MIN_ROW_COUNT:
            continue
        with np.errstate(all="ignore"):
            boxes = np.nan_to_num(decoder.decode_boxes(outputs, input_size, rows).astype(float))
        if decoder.box_encoding in ABSOLUTE_ENCODINGS:
            _validate_saturation(decoder, outputs, rows)
            _validate_positions(boxes, input_size, is_dense=decoder.grid is not None)
        elif decoder.grid and has_variation(values):
            anchored_boxes.append(boxes)
            cell_areas.append(decoder.grid.get_anchors(input_size)[rows][CELL_SIZE].prod(axis=1))
    if anchored_boxes:
        # A single coarse grid may detect objects far smaller than its cells.
        min_size_in_cells = _MIN_SIZE_IN_CELLS if len(anchored_boxes) > 1 else 0
        boxes, areas = np.concatenate(anchored_boxes), np.concatenate(cell_areas)
        _validate_sizes(boxes, areas, input_size, min_size_in_cells)


def _validate_saturation(decoder: HeadDecoder, outputs: OutputTensors, rows: Array) -> None:
    raw = decoder.boxes.get_raw_values(outputs)[rows]
    if raw.dtype.kind == "f":
        return
    output, raw_limit = outputs[decoder.boxes.output_index], np.iinfo(raw.dtype).max
    limit, fraction = (raw_limit - output.zero_point) * output.scale, (raw == raw_limit).mean()
    is_normalized_border = 0.95 <= limit <= 1.5 and fraction < 0.5  # corners do reach the border
    if fraction > _MAX_SATURATED_FRACTION and not is_normalized_border:
        raise ModelError(
            f"its {raw.dtype} output clips {fraction:.0%} of the box coordinates at {limit:.3g} on "
            f"the probe image; expected at most {_MAX_SATURATED_FRACTION:.0%}."
        )


def _validate_positions(boxes: Array, input_size: Size, *, is_dense: bool) -> None:
    if (fraction := (get_sizes(boxes) < 0).any(axis=1).mean()) > _MAX_INVERTED_FRACTION:
        raise ModelError(f"{fraction:.0%} of its boxes have a negative size on the probe image.")
    # Each cell predicts a box near itself, so a dense output's centers span the whole input.
    spans = np.ptp(np.percentile(get_centers(boxes), [1, 99], axis=0), axis=0) / input_size
    if (is_dense and spans.min() < _MIN_CENTER_SPAN) or spans.max() > _MAX_CENTER_SPAN:
        raise ModelError(
            f"its box centers span {spans[0]:.0%} of the input's width and {spans[1]:.0%} of its "
            "height on the probe image; expected about 100%, so the boxes are clipped or misread."
        )


def _validate_sizes(
    boxes: Array, cell_areas: Array, input_size: Size, min_size_in_cells: float
) -> None:
    with np.errstate(all="ignore"):
        areas = compute_areas(boxes)
    size_px, size_in_cells = np.sqrt([np.median(areas), np.median(areas / cell_areas)])
    if size_in_cells < min_size_in_cells or not 1 <= size_px <= _MAX_RELATIVE_SIZE * max(
        input_size
    ):
        raise ModelError(
            f"its median box is {size_px:.3g} pixels or {size_in_cells:.2g} grid cells per side on "
            "the probe image; expected from about one cell to the input's size."
        )
