"""Draws detections and regions, in place, on (height, width, 3) uint8 RGB arrays."""

import colorsys
from collections.abc import Mapping

import cv2
import numpy as np

from edged.analytics.events import SceneCounts
from edged.config.camera import CameraConfig
from edged.core.detections import Detections
from edged.core.polygons import NormalizedPolygon
from edged.core.types import Array

Color = tuple[int, int, int]  # RGB

_FONT = cv2.FONT_HERSHEY_SIMPLEX
_BLACK, _ZONE_COLOR, _LINE_COLOR = (0, 0, 0), (90, 200, 255), (255, 210, 60)
_HUE_STEP = 0.618034  # the golden ratio keeps the hues of consecutive indices far apart
_IMAGE_PX_PER_LINE_PX = 640
_MASK_OPACITY = 0.6
_CLASS_MAP_MAX_OPACITY = 0.8
_CLASS_MAP_BACKGROUND_GAIN = 0.6


def get_color(index: int) -> Color:
    """Return a distinct color for a class id or a tracker id."""
    red, green, blue = colorsys.hsv_to_rgb((0.3 + index * _HUE_STEP) % 1, 0.75, 255)
    return int(red), int(green), int(blue)


def _get_line_width(rgb: Array) -> int:
    return max(1, round(max(rgb.shape) / _IMAGE_PX_PER_LINE_PX))


def draw_caption(rgb: Array, text: str, x: int, y: int, color: Color) -> None:
    """Draw `text` on `color`, with its bottom-left corner at (x, y), shifted to fit the image."""
    line_width = _get_line_width(rgb)
    scale, thickness = 0.25 + 0.17 * line_width, (line_width + 2) // 3
    (width, height), baseline = cv2.getTextSize(text, _FONT, scale, thickness)
    x, y = max(min(x, rgb.shape[1] - width - 4), 0), max(y, height + baseline + 2)
    cv2.rectangle(rgb, (x, y - height - baseline - 2), (x + width + 4, y), color, cv2.FILLED)
    cv2.putText(rgb, text, (x + 2, y - baseline), _FONT, scale, _BLACK, thickness, cv2.LINE_AA)


def draw_box(rgb: Array, box: Array, caption: str, color: Color) -> None:
    """Draw `box`, a (4,) xyxy array in pixels, with `caption` above it."""
    left, top, right, bottom = box.round().astype(int).tolist()
    cv2.rectangle(rgb, (left, top), (right, bottom), color, _get_line_width(rgb))
    draw_caption(rgb, caption, left, top, color)


def draw_detections(rgb: Array, detections: Detections) -> None:
    """Draw each box with its label, tracker id and score. The first row is drawn on top."""
    labels, tracker_ids = detections.labels, detections.tracker_ids
    color_indices = detections.class_ids if tracker_ids is None else tracker_ids
    for row in reversed(range(len(detections))):
        name = labels[row] if tracker_ids is None else f"{labels[row]} #{tracker_ids[row]}"
        caption = f"{name} {detections.scores[row]:.2f}"
        draw_box(rgb, detections.boxes[row], caption, get_color(int(color_indices[row])))


def draw_class_map(rgb: Array, cells: Detections) -> None:
    """Tint each grid cell with the color of its top class. Opacity increases with the score."""
    tint, opacity = np.zeros_like(rgb), np.zeros(rgb.shape[:2], np.float32)
    for row in np.argsort(cells.scores):
        left, top, right, bottom = cells.boxes[row].round().astype(int).tolist()
        tint[top:bottom, left:right] = get_color(int(cells.class_ids[row]))
        opacity[top:bottom, left:right] = _CLASS_MAP_MAX_OPACITY * np.sqrt(cells.scores[row])
    background = cv2.convertScaleAbs(rgb, alpha=_CLASS_MAP_BACKGROUND_GAIN)
    rgb[...] = cv2.blendLinear(tint, background, opacity, 1 - opacity)


def draw_regions(rgb: Array, camera_config: CameraConfig, counts: SceneCounts | None) -> None:
    """Draw the camera's masks, zones and lines, and caption zones and lines with `counts`."""
    masked = rgb.copy()
    for mask in camera_config.masks:
        cv2.fillPoly(masked, [_scale_to_pixels(mask, rgb)], _BLACK)
    cv2.addWeighted(rgb, 1 - _MASK_OPACITY, masked, _MASK_OPACITY, 0, rgb)
    if counts is None:  # tracking is off, so there are no zones or lines
        return
    for name, zone in camera_config.zones.items():
        _draw_region(rgb, name, zone.points, counts.zones[name], _ZONE_COLOR)
    for name, line in camera_config.lines.items():
        _draw_region(rgb, name, line.points, counts.lines[name], _LINE_COLOR)


def _draw_region(
    rgb: Array, name: str, vertices: NormalizedPolygon, counts: Mapping[str, int], color: Color
) -> None:
    points, is_closed = _scale_to_pixels(vertices, rgb), len(vertices) > 2
    cv2.polylines(rgb, [points], is_closed, color, 2 * _get_line_width(rgb), cv2.LINE_AA)
    caption = " ".join([name, *(f"{key}:{count}" for key, count in counts.items())])
    x, y = min(points.tolist(), key=lambda point: point[1])
    draw_caption(rgb, caption, x, y, color)


def _scale_to_pixels(vertices: NormalizedPolygon, rgb: Array) -> Array:
    return np.asarray(np.multiply(vertices, rgb.shape[1::-1]).round(), np.int32)
