"""A fake of libcamera and the kernel's DMA heap, beneath the real picamera2.

It has a Camera Module 3 that captures solid red, and a USB webcam. The file $CAMERA_STATE selects
the module's behavior: ok, absent, busy, stalled, or blocked (stalled, and `stop` does not return).
The heap is as small as what a Pi Zero 2 W has free.
"""

import errno
import fcntl
import mmap
import os
import queue
import sys
import tempfile
import threading
import time
from dataclasses import astuple, dataclass
from enum import Enum
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import MagicMock

# For previews and encoders, which picamera2 imports and edged never uses.
for _name in [
    "Imath",
    "OpenEXR",
    "kms",
    "piexif",
    "pidng",
    "pidng.camdefs",
    "pidng.core",
    "prctl",
    "simplejpeg",
]:
    sys.modules[_name] = MagicMock()

_CROPS = {(1536, 864): (768, 432, 3072, 1728), (2304, 1296): (0, 0, 4608, 2592)}
_CROPS[4608, 2592] = (0, 0, 4608, 2592)
_RED_IN_MEMORY = {"BGR888": (255, 0, 0), "RGB888": (0, 0, 255), "XBGR8888": (255, 0, 0, 255)}
LORES_LUMA = 63  # of red in limited-range Rec. 709; a conversion from RGB gives 76
_DMA_ALLOCATE, _DMA_BUFFER_CALLS = 0xC0184800, (0x40086200, 0x40086201)
_MAX_ALLOCATION_BYTES = 48 << 20  # for one configuration's buffers
_real_ioctl = fcntl.ioctl


def _fake_ioctl(descriptor, request, *arguments):
    if request & 0xFFFFFFFF == _DMA_ALLOCATE:
        with tempfile.TemporaryFile(dir="/dev/shm") as buffer:
            buffer.truncate(arguments[0].len)
            arguments[0].fd = os.dup(buffer.fileno())
    elif request not in _DMA_BUFFER_CALLS:
        return _real_ioctl(descriptor, request, *arguments)
    return 0


fcntl.ioctl = _fake_ioctl


def _read_state():
    return Path(os.environ["CAMERA_STATE"]).read_text()


class Namespace:
    """A namespace that is hashed by identity, so that it can be a key."""

    def __init__(self, **fields):
        vars(self).update(fields)


StreamRole = Enum("StreamRole", "StillCapture Raw VideoRecording Viewfinder")
ControlType = Enum("ControlType", "Other Rectangle Size")
Orientation = Enum(
    "Orientation",
    [f"Rotate{angle}{flip}" for angle in (0, 90, 180, 270) for flip in ("", "Mirror")],
)
FrameMetadata = Namespace(Status=Enum("Status", "Success Error"))
PixelFormat, SensorConfiguration = str, SimpleNamespace
controls = MagicMock()


@dataclass
class Size:
    width: int
    height: int


@dataclass
class Rectangle:
    x: int
    y: int
    width: int
    height: int


@dataclass(eq=False)
class Transform:
    hflip: int = 0
    vflip: int = 0
    transpose: int = 0

    def __post_init__(self):
        if isinstance(self.hflip, Transform):
            self.hflip, self.vflip, self.transpose = astuple(self.hflip)

    def __str__(self):
        return str(astuple(self))


class ColorSpace:
    YcbcrEncoding, Range = Namespace(Null=0), Namespace(Full=0)
    Sycc = Smpte170m = Rec709 = Raw = classmethod(lambda cls: cls())
    primaries = transferFunction = ycbcrEncoding = range = 0  # noqa: N815

    def __init__(self, other=None):
        pass

    def __str__(self):
        return "sRGB"


class FrameBuffer:
    Plane = Namespace

    def __init__(self, planes):
        self.planes, self.metadata = planes, Namespace(status=FrameMetadata.Status.Success)


class Request:
    Status = Enum("Status", "Complete Cancelled")

    def __init__(self, cookie):
        self.cookie, self.buffers, self.metadata, self.status = cookie, {}, {}, None
        self.controls = {}

    def add_buffer(self, stream, buffer):
        self.buffers[stream] = buffer

    def set_control(self, key, value):
        self.controls[key.name] = value

    def reuse(self):
        self.status, self.controls = None, {}


class CameraConfiguration(list):
    Status = Enum("Status", "Valid Adjusted Invalid")
    at, sensor_config = list.__getitem__, None

    def validate(self):
        for stream in self:
            is_yuv = stream.pixel_format == "YUV420"
            depth = 1 if is_yuv else len(_RED_IN_MEMORY.get(stream.pixel_format, "xx"))
            stream.stride = -(-stream.size.width * depth // 64) * 64  # rows are padded
            stream.frame_size = stream.stride * stream.size.height * (3 if is_yuv else 2) // 2
        return self.Status.Valid


def _render_red(stream):
    pixel = _RED_IN_MEMORY.get(stream.pixel_format, (LORES_LUMA,))
    row = bytes(pixel * stream.size.width).ljust(stream.stride, b"\x77")
    return (row * stream.size.height).ljust(stream.frame_size, b"\x77")


class Camera:
    def __init__(self, name, formats, *properties):
        self.id, self.is_acquired, self.applied_controls = name, False, None
        self.properties = {Namespace(name=key): 0 for key in ("Model", *properties)}
        self.sensor_size = (4608, 2592)
        sizes = [Size(*size) for size in _CROPS]
        self._formats = Namespace(pixel_formats=formats, sizes=lambda _: sizes)

    @property
    def controls(self):
        limits = {
            "FrameDurationLimits": (8333, 10**8),
            "ExposureTime": (26, 10**8),
            "AfMode": (0, 2),
        }
        limits["ScalerCrop"] = Rectangle(0, 0, 64, 64), Rectangle(*_CROPS[self.sensor_size])
        return {
            Namespace(name=name, type=ControlType.Other): Namespace(min=low, max=high, default=low)
            for name, (low, high) in limits.items()
        }

    def acquire(self):
        if self.is_acquired or _read_state() == "busy":
            raise RuntimeError("Failed to acquire camera: Device or resource busy")
        self.is_acquired = True

    def release(self):
        self.is_acquired = False

    def generate_configuration(self, roles):
        return CameraConfiguration(
            Namespace(stream=Namespace(), formats=self._formats) for _ in roles
        )

    def configure(self, configuration):
        self._streams = list(configuration)
        total_bytes = sum(stream.frame_size * stream.buffer_count for stream in configuration)
        if total_bytes > _MAX_ALLOCATION_BYTES:
            raise OSError(errno.ENOMEM, os.strerror(errno.ENOMEM))
        if configuration.sensor_config:
            self.sensor_size = astuple(configuration.sensor_config.output_size)

    create_request = Request

    def start(self, controls):
        self.applied_controls = {key.name: value for key, value in controls.items()}
        self._requests, self._stopped = queue.SimpleQueue(), threading.Event()
        self._sensor = threading.Thread(target=self._run_sensor, daemon=True)
        self._sensor.start()

    def queue_request(self, request):
        self._requests.put(request)

    def stop(self):
        while _read_state() == "blocked":
            time.sleep(0.05)
        self._stopped.set()
        self._sensor.join()

    def _run_sensor(self):
        contents = {stream: _render_red(stream) for stream in self._streams}
        while not self._stopped.wait(self.applied_controls["FrameDurationLimits"][0] / 1e6):
            if self._requests.empty():
                continue
            request = self._requests.get()
            # A loose cable cancels requests, which picamera2 does not report.
            request.status = (
                Request.Status.Complete if _read_state() == "ok" else Request.Status.Cancelled
            )
            self.applied_controls |= request.controls
            request.metadata[controls.SensorTimestamp] = time.monotonic_ns()
            for stream, content in contents.items():
                with mmap.mmap(request.buffers[stream.stream].planes[0].fd, len(content)) as memory:
                    memory[:] = content
            _manager.complete_request(request)


class CameraManager:
    def __init__(self):
        self.event_fd = os.eventfd(0, os.EFD_NONBLOCK)
        self._ready, self._lock = [], threading.Lock()

    @staticmethod
    def singleton():
        sys.modules["picamera2.dma_heap"].heapNames[:] = [os.devnull]
        return _manager

    @property
    def cameras(self):
        return [webcam] if _read_state() == "absent" else [webcam, camera_module]

    def complete_request(self, request):
        with self._lock:
            self._ready.append(request)
            os.eventfd_write(self.event_fd, 1)

    def get_ready_requests(self):
        with self._lock:
            ready, self._ready = self._ready, []
            if ready:
                os.eventfd_read(self.event_fd)
        return ready


camera_module = Camera("/base/soc/i2c@1/imx708@1a", ["SRGGB10_CSI2P"], "ColorFilterArrangement")
webcam = Camera("/base/scb/pcie@7d500000/usb@0,0-1.2:1.0-046d:0825", ["YUYV"])
_manager = CameraManager()
_libcamera = sys.modules[__name__]
