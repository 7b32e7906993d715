"""Wraps a library user's arrays in `Frame`s."""

import math

from edged.core.frame import Frame
from edged.core.image import RgbImage, validate_rgb
from edged.core.types import Array


class FrameFactory:
    """Numbers consecutive frames, and derives missing timestamps from the frame rate."""

    def __init__(self) -> None:
        self._next_index = 0
        self._last_timestamp: float | None = None

    def create_frame(self, image: Frame | Array, timestamp: float | None, fps: float) -> Frame:
        """Return `image` if it is a `Frame`, or else a `Frame` of the RGB array at `timestamp`."""
        if isinstance(image, Frame):
            if timestamp is not None:
                raise ValueError(f"timestamp is {timestamp}; expected None, as a Frame has a time.")
            return image
        rgb = validate_rgb(image)
        previous = self._last_timestamp
        if timestamp is None:
            if not fps:
                raise ValueError("timestamp is None and fps is 0; expected one of them to be set.")
            timestamp = 0.0 if previous is None else previous + 1 / fps
        if not math.isfinite(timestamp):
            raise ValueError(f"timestamp is {timestamp}; expected a finite number of seconds.")
        if previous is not None and timestamp < previous:
            raise ValueError(f"timestamp is {timestamp}; expected at least the last, {previous}.")
        frame = Frame(RgbImage(rgb), self._next_index, timestamp, timestamp)
        self._next_index, self._last_timestamp = self._next_index + 1, timestamp
        return frame
