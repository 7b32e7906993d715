"""Image files and directories of images."""

import contextlib
import io
import logging
import re
from collections.abc import Generator, Iterable
from functools import lru_cache, partial
from pathlib import Path

import cv2
import numpy as np

from edged.core.errors import InputFileError, SourceError
from edged.core.image import RgbImage
from edged.sources.base import LazyFrame
from edged.utils.files import read_bytes

IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".webp", ".avif", ".tif", ".tiff", ".jp2"}
    | {".ppm", ".pgm", ".pbm", ".pnm"}
    | {".heic", ".heif"}  # not decodable, but an error is better than a silent omission
)
HEIF_BRANDS = ("heic", "heix", "hevc", "hevx", "mif1", "msf1")
HEIF_ERROR = "is a HEIC (HEIF) image, which is not supported. Convert it to JPEG or PNG."
MAX_FILE_BYTES = 256 << 20
logger = logging.getLogger(__name__)


def is_image_path(path: Path) -> bool:
    """Return whether `path` has an image suffix, in any letter case."""
    return path.suffix.lower() in IMAGE_SUFFIXES


def sort_naturally(paths: Iterable[Path]) -> list[Path]:
    """Sort frame2 before frame10. Omits hidden files, such as macOS's `._` metadata."""

    def get_sort_key(path: Path) -> list[str | int]:
        tokens = re.split(r"([0-9]+)", str(path).lower())
        return [int(token) if index % 2 else token for index, token in enumerate(tokens)]

    visible_paths = (path for path in sorted(paths) if not path.name.startswith("."))
    return sorted(visible_paths, key=get_sort_key)


def read_image(path: Path) -> RgbImage:
    """Decode `path` to RGB and apply its EXIF orientation. Raises SourceError on failure."""
    try:
        content = read_bytes(path, MAX_FILE_BYTES)
        bgr = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_COLOR)
    except InputFileError as error:
        raise SourceError(str(error)) from None
    except cv2.error:
        bgr = None
    brand = content[8:12].decode("latin-1") if bgr is None else None
    if brand == "avif":
        return _decode_avif(path, content)
    if brand in HEIF_BRANDS:
        raise SourceError(f"{path}: {HEIF_ERROR}")
    if bgr is None:
        raise SourceError(f"{path}: is not an image, is corrupt, or is over 128 megapixels.")
    return RgbImage(cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB, bgr))


def _decode_avif(path: Path, content: bytes) -> RgbImage:
    """OpenCV has no AVIF decoder before 4.12, which requires a newer NumPy than Bookworm's."""
    import av

    from edged.sources.video_image import wrap_video_frame

    with contextlib.suppress(av.FFmpegError), av.open(io.BytesIO(content), "r") as container:
        # Each tile of a grid is a stream. So is an alpha channel, which is gray.
        streams = container.streams.video
        if streams and all("gray" in str(each.codec_context.pix_fmt) for each in streams[1:]):
            for image in map(wrap_video_frame, container.decode(streams[0])):
                return RgbImage(image.to_rgb(image.size))
    raise SourceError(f"{path}: is a corrupt AVIF image, or a tiled one that needs OpenCV 4.12.")


def read_frames(path: Path, fps: float) -> Generator[LazyFrame]:
    """Yield the image `path`, or the images in the directory `path`, timestamped at `fps`."""
    try:
        entries = sort_naturally(path.iterdir()) if path.is_dir() else [path]
    except OSError as error:
        raise SourceError(f"{path}: cannot be read: {error.strerror}.") from None
    paths = list(filter(is_image_path, entries))
    if not paths:
        raise SourceError(f"{path}: contains no images.")
    if len(paths) < len(entries):
        _log_skipped_entries(path, len(entries) - len(paths))
    for index, image_path in enumerate(paths):
        yield LazyFrame(partial(_read_image_or_warn, image_path), index / fps)


@lru_cache  # a directory that loops is listed again on each pass
def _log_skipped_entries(directory: Path, count: int) -> None:
    logger.info("%s: skipped %d entries that are not images", directory, count)


def _read_image_or_warn(path: Path) -> RgbImage | None:
    try:
        return read_image(path)
    except SourceError as error:
        logger.warning("%s", error)
        return None
