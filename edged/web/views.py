"""Renders a `FrameResult` for the web UI."""

import base64
import contextlib
import threading
from dataclasses import replace
from enum import StrEnum

import numpy as np

from edged.core.boxes import compute_iou
from edged.core.errors import UnavailableError
from edged.core.image import encode_jpeg, limit_size
from edged.core.types import Json
from edged.daemon.app import Daemon
from edged.pipeline import FrameResult
from edged.sinks.annotators import draw_class_map
from edged.sinks.messages import serialize_counts, serialize_detections

_MAX_IMAGE_SIDE_PX = 1280
_JPEG_QUALITY = 75
_HISTOGRAM_BIN_COUNT = 20
_MAX_REJECTED_COUNT = 40
_SAME_OBJECT_IOU_THRESHOLD = 0.5


class Layer(StrEnum):
    """The optional parts of a view that cost time to compute."""

    CLASS_MAP = "class_map"
    REJECTED = "rejected"


class ViewRenderer:
    """Renders one view at a time, and shares each camera's latest views among all clients."""

    def __init__(self, daemon: Daemon) -> None:
        self._daemon, self._lock = daemon, threading.Lock()
        self._cache: dict[str, tuple[FrameResult, dict[frozenset[Layer], Json]]] = {}

    def render_view(self, result: FrameResult, layers: frozenset[Layer]) -> Json:
        """Return the frame as a base64 JPEG, with everything that the web UI draws on it."""
        with self._lock:
            if result.camera not in self._cache or self._cache[result.camera][0] is not result:
                cameras = self._daemon.get_config().config.cameras
                self._cache = {
                    name: entry for name, entry in self._cache.items() if name in cameras
                }
                self._cache[result.camera] = result, {}
            views = self._cache[result.camera][1]
            if layers not in views:
                views[layers] = self._create_view(result, layers)
            return views[layers]

    def _create_view(self, result: FrameResult, layers: frozenset[Layer]) -> Json:
        image = result.display_image or result.frame.image
        size = limit_size(image.size, _MAX_IMAGE_SIDE_PX)
        rgb = image.to_rgb(size)
        if Layer.CLASS_MAP in layers:
            with contextlib.suppress(UnavailableError):
                cells, rgb = self._daemon.compute_class_map(image), rgb.copy()
                scale = max(size) / max(image.size)
                draw_class_map(rgb, replace(cells, boxes=cells.boxes * scale))
        roi_scales = result.roi_scales.astype(float).round(2).tolist()
        rois = zip(result.rois.round().tolist(), roi_scales, strict=True)
        scores = self._daemon.get_recent_scores(result.camera)
        return serialize_detections(result.camera, result.frame, result.detections) | {
            "image": base64.b64encode(encode_jpeg(rgb, _JPEG_QUALITY)).decode(),
            "rois": [{"box": box, "scale": scale} for box, scale in rois],
            "rejected": _serialize_rejections(result) if Layer.REJECTED in layers else [],
            "state": serialize_counts(result.counts) if result.counts else {},
            "histogram": np.histogram(scores, _HISTOGRAM_BIN_COUNT, (0, 1))[0].tolist(),
        }


def _serialize_rejections(result: FrameResult) -> list[Json]:
    """A low-score detection that continues a track is reported, so it is not listed here."""
    rejected, reasons = result.get_rejections()
    ious = compute_iou(rejected.boxes[:, None], result.detections.boxes)
    is_reported = ious.max(axis=1, initial=0) > _SAME_OBJECT_IOU_THRESHOLD
    entries = serialize_detections(result.camera, result.frame, rejected)["detections"]
    indices = np.flatnonzero(~is_reported)[:_MAX_REJECTED_COUNT]
    return [entries[index] | {"reason": reasons[index]} for index in indices]
