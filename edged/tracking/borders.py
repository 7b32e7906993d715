"""Passages of objects through the frame's border."""

import math
from enum import Enum
from typing import NamedTuple

import numpy as np

from edged.core.boxes import compute_border_distances
from edged.core.types import Box, Size
from edged.tracking.params import BorderParams


class Side(Enum):
    """A side of the frame. The value is its outward normal."""

    LEFT = (-1, 0)
    TOP = (0, -1)
    RIGHT = (1, 0)
    BOTTOM = (0, 1)


class BorderPassage(NamedTuple):
    """The side through which an object enters or exits, and its speed across that side."""

    side: Side
    speed_px: float  # per second; positive


def is_at_border(box: Box, frame_size: Size, params: BorderParams) -> bool:
    """Return whether the frame's border truncates `box`."""
    distance_px = compute_border_distances(np.array(box), frame_size).min()
    return bool(distance_px < params.margin * max(frame_size))


def find_border_passage(
    box: Box,
    velocity: tuple[float, float],
    interval_seconds: float,
    frame_size: Size,
    params: BorderParams,
) -> BorderPassage | None:
    """Return the side that `box` touches or reaches first within `interval_seconds`, if any.

    `velocity` is in pixels per second. Motion along a side or away from it is no passage.
    """
    left, top, right, bottom = box
    vx, vy = velocity
    min_speed = max(
        params.min_speed * math.sqrt((right - left) * (bottom - top)),
        params.min_normal_fraction * math.hypot(vx, vy),
    )
    margin_px = params.margin * max(frame_size)
    passage, max_seconds = None, interval_seconds
    for side, distance_px, speed_px in (
        (Side.TOP, top, -vy),
        (Side.LEFT, left, -vx),
        (Side.RIGHT, frame_size.width - right, vx),
        (Side.BOTTOM, frame_size.height - bottom, vy),
    ):
        if (
            speed_px > min_speed
            and (seconds := (distance_px - margin_px) / speed_px) <= max_seconds
        ):
            passage, max_seconds = BorderPassage(side, speed_px), seconds
    return passage
