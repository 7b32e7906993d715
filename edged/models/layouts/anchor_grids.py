"""Raw grids with anchors: YOLOv2, YOLO9000, v3, v4, YOLO-Fastest, and undecoded YOLOv5 heads."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from edged.config.model import Layout
from edged.core.errors import ConfigKeyError, ModelError, format_suggestion
from edged.core.types import Array
from edged.inference.box_coders import BoxEncoding
from edged.inference.decoder import HeadDecoder
from edged.inference.scores import Activation, DenseScores, HierarchicalScores, ScoreDecoder
from edged.inference.specs import OutputLayout, PreprocessSpec
from edged.models.layouts.context import LayoutContext
from edged.models.layouts.feature_maps import FeatureMap, group_feature_maps
from edged.models.layouts.grid_channels import (
    MIN_ROW_WIDTH,
    find_class_columns,
    format_invalid_channels,
    infer_anchor_count,
)


class AnchorPreset(NamedTuple):
    """The published anchors of a model family."""

    layout: Layout
    sizes: str  # space-separated width,height pairs, finest grid first


_YOLOV3_SIZES = "10,13 16,30 33,23 30,61 62,45 59,119 116,90 156,198 373,326"
_YOLOV4_SIZES = "12,16 19,36 40,28 36,75 76,55 72,146 142,110 192,243 459,401"
ANCHOR_PRESETS = {
    "yolov2": AnchorPreset(
        Layout.YOLOV2,
        ".57273,.677385 1.87446,2.06253 3.33843,5.47434 7.88282,3.52778 9.77052,9.16828",
    ),
    "yolov2-voc": AnchorPreset(
        Layout.YOLOV2,
        "1.3221,1.73145 3.19275,4.00944 5.05587,8.09892 9.47112,4.84053 11.2364,10.0071",
    ),
    "yolov2-tiny-voc": AnchorPreset(
        Layout.YOLOV2, "1.08,1.19 3.42,4.41 6.63,11.38 9.42,5.11 16.62,10.52"
    ),
    "yolo9000": AnchorPreset(Layout.YOLOV2, ".77871,1.14074 3.00525,4.31277 9.22725,9.61974"),
    "yolo-lc": AnchorPreset(
        Layout.YOLOV2,
        ".076023,.258508 .163031,.413531 .234769,.702585 .427054,.715892 .748154,.857092",
    ),
    "yolov3": AnchorPreset(Layout.YOLOV3, _YOLOV3_SIZES),
    "yolov3-tiny": AnchorPreset(Layout.YOLOV3, "10,14 23,27 37,58 81,82 135,169 344,319"),
    "yolo-fastest": AnchorPreset(Layout.YOLOV3, "12,18 37,49 52,132 115,73 119,199 242,238"),
    "yolov4": AnchorPreset(Layout.YOLOV4, _YOLOV4_SIZES),
    "yolov4-tiny": AnchorPreset(Layout.YOLOV4, "23,27 37,58 81,82 81,82 135,169 344,319"),
    "yolov5": AnchorPreset(Layout.YOLOV5_GRID, _YOLOV3_SIZES),
    "yolov7": AnchorPreset(Layout.YOLOV5_GRID, _YOLOV4_SIZES),
}
_LAYOUTS = (Layout.YOLOV2, Layout.YOLOV3, Layout.YOLOV4, Layout.YOLOV5_GRID)
_YOLOV4_SCALE_X_Y_BY_STRIDE = {8: 1.2, 16: 1.1}  # for models with three grids
_YOLOV4_DEFAULT_SCALE_X_Y = 1.05
_MAX_RELATIVE_BOX_SIZE = 2  # relative to the input
_ANCHORS_KEY = ("model", "anchors")


def match_anchor_grids(context: LayoutContext) -> Iterator[OutputLayout]:
    """Match one output per level, with a box, an objectness and classes for each anchor."""
    levels = group_feature_maps([output.shape for output in context.outputs], context.input_size)
    maps = [level[0] for level in levels]
    if not maps or len(maps) < len(context.outputs) or len(set(map(len, maps))) > 1:
        return
    if not context.is_allowed(*_LAYOUTS) or len(maps[0]) < MIN_ROW_WIDTH:
        return
    if any(len(context.get_dims(index)) < 3 for index in range(len(maps))):
        return
    anchors_per_cell = infer_anchor_count(context, maps[0])
    if anchors_per_cell == 0:
        raise ModelError(format_invalid_channels(maps[0]) + _get_yolov1_hint(maps))
    anchor_count = anchors_per_cell and anchors_per_cell * len(maps)
    layout, anchor_sizes = _resolve_anchors(context, maps, anchor_count)
    if anchor_count and len(anchor_sizes) != anchor_count:
        raise ConfigKeyError(
            _ANCHORS_KEY,
            f"there are {len(anchor_sizes)} anchors; expected {anchor_count}, since the probe "
            f"inference shows {anchors_per_cell} per cell in each of {len(maps)} grids.",
        )
    row_width, remainder = divmod(len(maps[0]) * len(maps), len(anchor_sizes))
    if remainder or len(anchor_sizes) % len(maps) or row_width < MIN_ROW_WIDTH:
        raise ConfigKeyError(
            _ANCHORS_KEY,
            f"{len(anchor_sizes)} anchors do not fit {len(maps)} grids of {len(maps[0])} "
            "channels; expected 5 + classes channels for each anchor of a grid.",
        )
    activation = Activation.SOFTMAX if layout is Layout.YOLOV2 else Activation.SIGMOID
    encoding = BoxEncoding.YOLOV5 if layout is Layout.YOLOV5_GRID else BoxEncoding.DARKNET
    class_start, class_stop = 5, row_width
    if activation is Activation.SIGMOID and not context.parents:
        class_start, class_stop = find_class_columns(context, maps[0].view.reshape_rows(row_width))
    decoders = []
    for map_, level_sizes in zip(maps, np.split(anchor_sizes, len(maps)), strict=True):
        rows = map_.view.reshape_rows(row_width)
        classes, objectness = rows.slice_columns(class_start, class_stop), rows.slice_columns(4, 5)
        scores: ScoreDecoder = DenseScores(classes, objectness, activation)
        if context.parents:
            scores = HierarchicalScores(classes, objectness, context.parents)
        grid = map_.create_grid(list(map(tuple, level_sizes.tolist())))
        parameters = (_get_scale_x_y(map_.stride, len(maps)),) if layout is Layout.YOLOV4 else ()
        decoders.append(HeadDecoder(scores, rows.slice_columns(0, 4), encoding, grid, parameters))
    preprocess = PreprocessSpec(stretch=layout is not Layout.YOLOV5_GRID)
    yield OutputLayout(layout, tuple(decoders), class_stop - class_start, preprocess)


def _get_yolov1_hint(maps: list[FeatureMap]) -> str:
    return " For YOLOv1, set model.layout instead." if len(maps) == 1 else ""


def _get_scale_x_y(stride: int, grid_count: int) -> float:
    if grid_count != 3:
        return _YOLOV4_DEFAULT_SCALE_X_Y
    return _YOLOV4_SCALE_X_Y_BY_STRIDE.get(stride, _YOLOV4_DEFAULT_SCALE_X_Y)


def _resolve_anchors(
    context: LayoutContext, maps: list[FeatureMap], anchor_count: int | None
) -> tuple[Layout, Array]:
    """Return the layout, and the (n, 2) anchor sizes in input pixels."""
    anchors = context.hints.anchors
    preset_names = ", ".join(
        name
        for name, preset in ANCHOR_PRESETS.items()
        if anchor_count in (None, len(preset.sizes.split()))
    )
    layout = Layout.YOLOV2 if len(maps) == 1 else Layout.YOLOV3
    if anchors is None:
        preset_hint = f", or name a preset: {preset_names}" if preset_names else ""
        raise ConfigKeyError(
            _ANCHORS_KEY,
            "the outputs are raw grids, and the file does not contain their anchors. List the "
            f"{anchor_count or 'trained'} width and height pairs{preset_hint}."
            + _get_yolov1_hint(maps),
        )
    if isinstance(anchors, str):
        if anchors not in ANCHOR_PRESETS:
            hint = (
                format_suggestion(anchors, ANCHOR_PRESETS)
                or f" There are: {', '.join(ANCHOR_PRESETS)}."
            )
            raise ConfigKeyError(_ANCHORS_KEY, f'"{anchors}" is no preset for raw grids.{hint}')
        layout, pairs = ANCHOR_PRESETS[anchors]
        sizes = np.array([pair.split(",") for pair in pairs.split()], float)
    else:
        sizes = np.array(anchors, float).reshape(-1, 2)
    if context.hints.layout is not Layout.AUTO:
        layout = context.hints.layout
    if not len(sizes):
        raise ConfigKeyError(_ANCHORS_KEY, "the list is empty; expected [width, height] pairs.")
    max_size_px = _MAX_RELATIVE_BOX_SIZE * max(context.input_size)
    if sizes.max() <= 1 and not isinstance(anchors, str) and _is_normalized(context, maps, sizes):
        sizes *= context.input_size
    elif len(maps) == 1 and sizes.max() * maps[0].stride <= max_size_px:
        sizes *= maps[0].stride  # YOLOv2's anchors are in cells
    return layout, sizes


def _is_normalized(context: LayoutContext, maps: list[FeatureMap], sizes: Array) -> bool:
    """Return whether anchor `sizes` of at most 1 are relative to the input, not to a cell.

    ST lists normalized anchors but trains with them as cells. Read as normalized, they decode to
    boxes far larger than the input.
    """
    values = context.get_probe_values(maps[0].view)
    if values is None or len(maps) > 1 or len(maps[0]) % len(sizes):
        return True
    log_scales = np.median(values, axis=0).reshape(len(sizes), -1)[:, 2:4]
    log_sizes = log_scales + np.log(sizes[:, : log_scales.shape[1]])
    return not (log_sizes > np.log(_MAX_RELATIVE_BOX_SIZE)).any()
