"""Selects the best image of each object."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import cv2
import numpy as np

from edged.analytics.events import EventType
from edged.core.boxes import clip_boxes, compute_areas, compute_border_distances, get_sizes
from edged.core.image import Image, limit_size
from edged.core.types import Array, Box, Size
from edged.tracking.track import Track

# Users are notified of these events, so each has a snapshot even if an earlier one had the same.
_ALERT_EVENT_TYPES = (EventType.APPEARED, EventType.ENTERED, EventType.LOITERING, EventType.CROSSED)
_MAX_CROP_SIDE_PX = 640
_CROP_MARGIN_RATIO = 0.2  # of the box's longer side, on every side
_MIN_QUALITY_GAIN = 1.1
_BORDER_MARGIN_PX = 2
_TRUNCATED_QUALITY_FACTOR = 0.5
_MAX_RETAINED_BYTES = 64_000_000
_BOX_COLOR = (255, 210, 60)
_IMAGE_PX_PER_LINE_PX = 400


@dataclass
class _Snapshot:
    quality: float
    rgb: Array  # a crop, or a full frame that other tracks may share
    box: Box | None  # to draw on a full frame
    is_published: bool = False


class SnapshotSelector:
    """Keeps the image in which each track is largest, highest-scoring and not truncated.

    With `crop`, that is the box with a margin; otherwise the full frame with the box drawn.
    """

    def __init__(self, *, crop: bool) -> None:
        self.crop = crop
        self._snapshots: dict[int, _Snapshot] = {}  # by tracker id, oldest first

    def update_snapshots(self, tracks: Iterable[Track], image: Image) -> None:
        """Capture each of `tracks` from `image` if that is clearly better than its best so far."""
        if not self.crop:
            self._evict_frames()
        for track in tracks:
            box = np.array(track.box)
            quality = track.score * math.sqrt(compute_areas(box))
            if compute_border_distances(box, image.size).min() <= _BORDER_MARGIN_PX:
                quality *= _TRUNCATED_QUALITY_FACTOR
            best = self._snapshots.get(track.tracker_id)
            if best and quality < best.quality * _MIN_QUALITY_GAIN:
                continue
            self._snapshots.pop(track.tracker_id, None)
            self._snapshots[track.tracker_id] = (
                _Snapshot(quality, _crop_object(image, box), None)
                if self.crop
                else _Snapshot(quality, image.to_rgb(image.size), track.box)
            )

    def take_snapshot(self, tracker_id: int, event_type: EventType) -> Array | None:
        """Return the RGB image for an event, if it has one. `gone` discards the track."""
        best = self._snapshots.get(tracker_id)
        if event_type is EventType.GONE:
            self._snapshots.pop(tracker_id, None)
        if best is None or event_type is EventType.MOVED:
            return None
        if best.is_published and event_type not in _ALERT_EVENT_TYPES:
            return None
        best.is_published = True
        return best.rgb if best.box is None else _draw_box(best.rgb, best.box)

    def _evict_frames(self) -> None:
        """Drop the oldest frames beyond the limit. Their tracks then share the next frame."""
        frame_bytes: dict[int, int] = {}
        for tracker_id, snapshot in reversed(list(self._snapshots.items())):
            frame_bytes[id(snapshot.rgb)] = snapshot.rgb.nbytes
            if len(frame_bytes) > 1 and sum(frame_bytes.values()) > _MAX_RETAINED_BYTES:
                del self._snapshots[tracker_id]


def _crop_object(image: Image, box: Array) -> Array:
    margin = _CROP_MARGIN_RATIO * max(get_sizes(box)) + 1
    padded = clip_boxes(box + margin * np.array([-1, -1, 1, 1]), image.size)
    left, top, right, bottom = padded.astype(int).tolist()
    size = limit_size(Size(right - left, bottom - top), _MAX_CROP_SIDE_PX)
    # With even sides, a video frame converts only this region.
    even_size = Size(*(side + side % 2 for side in size))
    return image.crop_rgb((left, top, right, bottom), even_size).copy()


def _draw_box(rgb: Array, box: Box) -> Array:
    left, top, right, bottom = map(round, box)
    line_width = max(2, round(max(rgb.shape) / _IMAGE_PX_PER_LINE_PX))
    return cv2.rectangle(rgb.copy(), (left, top), (right, bottom), _BOX_COLOR, line_width)
