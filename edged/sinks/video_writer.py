"""Encodes RGB frames to a video file."""

import contextlib
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path

import av

from edged.core.errors import EdgedError
from edged.core.types import Array

_TIME_BASE = Fraction(1, 1000)  # seconds per timestamp unit


@contextlib.contextmanager
def prepare_output_file(path: Path) -> Iterator[None]:
    """Create the parent directory of `path`, and convert write errors to EdgedError."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield
    except (OSError, av.FFmpegError) as error:
        raise EdgedError(f"{path}: cannot be written: {error.strerror}.") from None


class VideoWriter:
    """Writes H.264 in MP4, at the size of the first frame."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with prepare_output_file(path):
            path.touch()  # FFmpeg opens the file lazily, so it would report errors late
            self._container = av.open(str(path), "w", "mp4")
        self._stream = self._container.add_stream("libx264", options={"preset": "veryfast"})
        self._stream.codec_context.time_base = _TIME_BASE
        self._last_pts = -1

    def write_frame(self, rgb: Array, timestamp_seconds: float) -> None:
        """Append `rgb`, a (height, width, 3) uint8 array. Timestamps are forced to increase."""
        if self._last_pts < 0:
            encoder = self._stream.codec_context
            # 4:2:0 chroma subsampling requires even dimensions.
            encoder.height, encoder.width = (side + side % 2 for side in rgb.shape[:2])
        frame = av.VideoFrame.from_ndarray(rgb, "rgb24")
        pts = round(timestamp_seconds * _TIME_BASE.denominator)
        frame.pts = self._last_pts = max(pts, self._last_pts + 1)
        frame.time_base = _TIME_BASE
        with prepare_output_file(self.path):
            self._container.mux(self._stream.encode(frame))

    def close(self) -> None:
        """Flush the encoder and finalize the file."""
        with prepare_output_file(self.path):
            if self._last_pts >= 0:
                self._container.mux(self._stream.encode(None))
            self._container.close()
