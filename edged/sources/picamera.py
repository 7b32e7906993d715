"""Raspberry Pi cameras, through picamera2."""

import os
import threading
from collections import defaultdict
from collections.abc import Generator, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from edged.config.source import PICAMERA_PREFIX, SourceConfig
from edged.core.errors import SourceError
from edged.core.image import RgbImage, downsample_image, limit_size
from edged.core.types import Array, Size
from edged.sources.base import LazyFrame, ReadContext
from edged.sources.picamera_encoder import PacketEncoder

DEVICE_DIRECTORY = Path("/dev")
_DEFAULT_WIDTH_PX = 1280
_AF_MODE_CONTINUOUS = 2
_MIN_SENSOR_FPS, _DEFAULT_SENSOR_FPS = 15, 30
_MAX_FRAME_DURATION_MICROSECONDS = 100_000  # a longer exposure causes motion blur
_MIN_FULL_VIEW_FRACTION = 0.95  # of the largest crop area of any sensor mode
_BUFFER_COUNT = 4
_LORES_SIDE_PX = 640
_PROBE_SIZE = (64, 64)  # the ISP's smallest output
# By camera index. Before 0.3.37, picamera2 corrupts an open camera that is constructed again.
_camera_locks: defaultdict[int, threading.Lock] = defaultdict(threading.Lock)


def read_frames(config: SourceConfig, context: ReadContext) -> Generator[LazyFrame]:
    """Open the camera `config.source` and yield its frames."""
    picamera2 = _import_picamera2()
    camera_index = int(config.source.removeprefix(PICAMERA_PREFIX))
    try:
        # Webcams are listed last, and would take the index of a disconnected camera.
        camera_infos = picamera2.Picamera2.global_camera_info()
        camera_count = sum("/usb" not in info["Id"] for info in camera_infos)
        if camera_index >= camera_count:
            raise SourceError(f"{config.source}: {_describe_missing_camera(camera_count)}.")
        with ExitStack() as stack:
            lock = _camera_locks[camera_index]
            if not lock.acquire(timeout=config.timeout):
                raise SourceError(f"{config.source}: resource busy; edged has it open already.")
            stack.callback(lock.release)
            camera = _open_camera(picamera2.Picamera2, camera_index)
            stack.callback(camera.close)
            stack.callback(camera.stop_encoder)
            # Otherwise `close` blocks indefinitely behind a capture job that has timed out.
            stack.callback(camera.cancel_all_and_flush)
            _configure_camera(camera, config, fps := context.fps)
            camera.start()
            yield from _capture_frames(camera, config.timeout, context, fps)
    except TimeoutError:
        raise SourceError(
            f"{config.source}: timed out waiting for a frame; check its cable."
        ) from None
    except (RuntimeError, IndexError, OSError) as error:  # picamera2 wraps the cause
        raise SourceError(
            f"{config.source}: {error.__cause__ or error.__context__ or error}"
        ) from None


def _import_picamera2() -> Any:
    try:
        import picamera2
    except ImportError as error:
        raise SourceError(
            f"picamera2 cannot be imported ({error}). Run `sudo apt install python3-picamera2`, "
            "and create edged's virtual environment with --system-site-packages."
        ) from None
    except ValueError as error:
        raise SourceError(
            f"picamera2 was built for the system's NumPy, and pip has replaced that ({error})."
            " Run: pip install 'numpy<2' 'opencv-python-headless<4.12'"
        ) from None
    return picamera2


def _open_camera(camera_class: Any, camera_index: int) -> Any:
    """A failed constructor leaks a pipe descriptor, and a busy camera may be retried for days."""
    camera = camera_class.__new__(camera_class)
    try:
        camera.__init__(camera_index)
    except (RuntimeError, OSError):
        if getattr(camera, "is_open", False):
            camera.close()
        elif hasattr(camera, "notifyme_w"):
            camera.notifymeread.close()
            os.close(camera.notifyme_w)
        raise
    return camera


def _describe_missing_camera(camera_count: int) -> str:
    if camera_count:
        return f"no such camera; the last is picamera:{camera_count - 1}"
    for node in sorted([*DEVICE_DIRECTORY.glob("dma_heap/*"), *DEVICE_DIRECTORY.glob("media*")]):
        if not os.access(node, os.R_OK | os.W_OK):
            return f"no camera is listed: permission denied for {node}; join the group video"
    return "no camera is listed; check its cable with the power off (a webcam is /dev/videoN)"


def select_sensor_mode(modes: list[dict[str, Any]], requested_size: Size | None) -> dict[str, Any]:
    """Return the smallest sufficient mode with the full field of view. picamera2 would crop."""

    def compute_crop_area(mode: dict[str, Any]) -> int:
        return int(mode["crop_limits"][2] * mode["crop_limits"][3])

    min_area = _MIN_FULL_VIEW_FRACTION * max(map(compute_crop_area, modes))
    full_view_modes = [mode for mode in modes if compute_crop_area(mode) > min_area]
    full_view_modes.sort(key=lambda mode: tuple(mode["size"]))
    width = requested_size.width if requested_size else _DEFAULT_WIDTH_PX
    return next((mode for mode in full_view_modes if mode["size"][0] >= width), full_view_modes[-1])


def _list_sensor_modes(camera: Any) -> list[dict[str, Any]]:
    """`camera.sensor_modes` allocates raw buffers for each mode, more than a Pi Zero 2 W has."""
    import libcamera
    from picamera2.sensor_format import SensorFormat

    raw_configuration = camera.camera.generate_configuration([libcamera.StreamRole.Raw])
    formats, modes = raw_configuration.at(0).formats, []
    for pixel_format in formats.pixel_formats:
        bit_depth = SensorFormat(str(pixel_format)).bit_depth
        for size in formats.sizes(pixel_format):
            mode = {"size": (size.width, size.height), "bit_depth": bit_depth}
            _apply_configuration(camera, mode, main={"size": _PROBE_SIZE}, buffer_count=1)
            modes.append(mode | {"crop_limits": camera.camera_controls["ScalerCrop"][1]})
    return modes


def _apply_configuration(camera: Any, mode: dict[str, Any], **arguments: Any) -> None:
    sensor = {"output_size": mode["size"], "bit_depth": mode["bit_depth"]}
    camera.configure(camera.create_video_configuration(raw=None, sensor=sensor, **arguments))


def _configure_camera(camera: Any, config: SourceConfig, fps: float) -> None:
    size = Size(*config.resolution) if config.resolution else None
    mode = select_sensor_mode(_list_sensor_modes(camera), size)
    if size is None:  # keep the sensor's aspect ratio, since any other is cropped to fit
        width = min(_DEFAULT_WIDTH_PX, mode["size"][0])
        size = Size(width, round(width * mode["size"][1] / mode["size"][0]))
    controls = _get_rate_controls(camera, fps)
    if config.autofocus and "AfMode" in camera.camera_controls:
        controls["AfMode"] = _AF_MODE_CONTINUOUS
    _apply_configuration(
        camera,
        mode,
        # picamera2's format names are reversed: BGR888 is red, green, blue in memory.
        main={"size": _round_down_to_even(size), "format": "BGR888"},
        lores={"size": _round_down_to_even(limit_size(size, _LORES_SIDE_PX)), "format": "YUV420"},
        controls=controls,
        buffer_count=_BUFFER_COUNT,
    )


def _round_down_to_even(size: Size) -> tuple[int, int]:
    return size.width // 2 * 2, size.height // 2 * 2


def _get_rate_controls(camera: Any, fps: float) -> dict[str, Any]:
    if "FrameDurationLimits" not in camera.camera_controls:
        return {}
    sensor_fps = max(fps, _MIN_SENSOR_FPS) if fps else _DEFAULT_SENSOR_FPS
    return {"FrameDurationLimits": (round(1e6 / sensor_fps), _MAX_FRAME_DURATION_MICROSECONDS)}


def _capture_frames(
    camera: Any, timeout_seconds: float, context: ReadContext, fps: float
) -> Iterator[LazyFrame]:
    lores_size = Size(*camera.camera_configuration()["lores"]["size"])
    encoder = PacketEncoder(camera)
    while True:
        if context.fps != fps:
            fps = context.fps
            camera.set_controls(_get_rate_controls(camera, fps))
        encoder.set_buffer(context.packet_buffer)
        request = camera.capture_request(wait=timeout_seconds)
        try:
            yield LazyFrame(partial(_copy_image, request, lores_size))
        finally:
            request.release()


class _PicameraImage(RgbImage):
    """Takes its grayscale image, for motion detection, from the ISP's `lores` stream."""

    def __init__(self, rgb: Array, luma: Array) -> None:
        super().__init__(rgb)
        self._luma = luma

    def to_gray(self, size: Size) -> Array:
        if size.width > self._luma.shape[1]:
            return super().to_gray(size)
        return downsample_image(self._luma, size)


def _copy_image(request: Any, lores_size: Size) -> RgbImage:
    # YUV420 has its rows' padding, and the chroma planes below the luma.
    luma = request.make_array("lores")[: lores_size.height, : lores_size.width]
    return _PicameraImage(request.make_array("main"), luma)
