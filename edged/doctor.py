"""Checks of everything that edged depends on. Each failure names its fix."""

import contextlib
import os
import shutil
import subprocess
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from functools import partial
from pathlib import Path

import numpy as np

from edged.config.camera import CameraConfig
from edged.config.schema import Config
from edged.config.source import SourceConfig, is_url
from edged.core.errors import EdgedError
from edged.core.image import Image
from edged.detection.detector import Detector
from edged.detection.filters import DetectionFilter
from edged.inference.backends.edgetpu_process import EdgeTpuBusyError, EdgeTpuError, probe_edgetpu
from edged.inference.interpreter import get_installed_version, select_runtime
from edged.sinks.mqtt_check import check_broker
from edged.sources.factory import open_source
from edged.sources.orientation import apply_orientation

SYSFS_DIRECTORY = Path("/sys")
_CORAL_USB_IDS = ("1a6e", "18d1:9302")  # before and after the firmware upload
_MIN_UNIX_TIME = 1_798_761_600  # 2027-01-01
_MIN_FREE_MEGABYTES = 100
_COMMAND_TIMEOUT_SECONDS = 5
# Bits of `vcgencmd get_throttled`: each condition now, and since boot.
_UNDER_VOLTAGE_BITS = 0x10001
_THROTTLED_BITS = 0x60006  # for any reason, including under-voltage
_TEMPERATURE_LIMIT_BITS = 0x80008
Check = Callable[[], str]  # returns its finding, or raises an EdgedError that names the fix


def iterate_checks(config: Config) -> Iterator[tuple[str, Check]]:
    """Yield the title and function of each check. Run each before requesting the next."""
    yield "runtime", partial(_check_runtime, config)
    for device in config.model.device:
        if device != "cpu":
            yield f"TPU {device}", partial(_check_tpu, config, device)
    with contextlib.ExitStack() as stack:
        checks = _InferenceChecks(config, stack)
        yield "model", checks.check_model
        for name, camera in config.cameras.items():
            yield f"camera {name}", partial(checks.check_camera, camera)
            if camera.substream and is_url(camera.source):
                yield f"camera {name} substream", partial(_check_substream, camera)
    yield "broker", partial(check_broker, config.mqtt, config.topic_root, list(config.cameras))
    yield "state directory", partial(_check_state_directory, config.state_dir)
    yield "clock", _check_clock
    yield "throttling", _check_throttling


def _check_runtime(config: Config) -> str:
    package = select_runtime(config.model.runtime)
    return f"{package.replace('_', '-')} {get_installed_version(package)}, NumPy {np.__version__}"


def _is_coral_attached() -> bool:
    def read_usb_id(directory: Path) -> str:
        names = ("idVendor", "idProduct")
        return ":".join((directory / name).read_text().strip() for name in names)

    vendor_paths = SYSFS_DIRECTORY.glob("bus/usb/devices/*/idVendor")
    has_usb = any(read_usb_id(path.parent).startswith(_CORAL_USB_IDS) for path in vendor_paths)
    return has_usb or any(SYSFS_DIRECTORY.glob("class/apex/*"))


def _check_tpu(config: Config, device: str) -> str:
    try:
        probe_edgetpu("" if device == "auto" else device, config.model)
    except EdgeTpuBusyError as error:
        return f"not opened, as {error}"
    except EdgeTpuError as error:
        if device == "auto" and not config.model.edgetpu_path and not _is_coral_attached():
            return "none is attached, and none is required"
        raise EdgedError(f"{error}.") from None
    return "available"


class _InferenceChecks:
    """The model check opens the detector, and each camera check runs it on a real frame."""

    def __init__(self, config: Config, stack: contextlib.ExitStack) -> None:
        self._config, self._stack = config, stack
        self._detector: Detector | None = None

    def check_model(self) -> str:
        self._detector = self._stack.enter_context(Detector.from_config(self._config))
        return f"{self._detector.name} runs on {self._detector.pool.device}"

    def check_camera(self, camera: CameraConfig) -> str:
        image = _read_first_image(camera)
        image.to_rgb(image.size)
        finding = "delivers {}x{}".format(*image.size)
        if self._detector is None:
            return finding
        detection_filter = DetectionFilter(camera.detect, self._detector.label_map, camera.masks)
        candidates = self._detector.detect_frame(image, detection_filter.thresholds)
        labels = Counter(detection_filter.filter_detections(candidates, image.size).labels)
        objects = ", ".join(f"{count} {label}" for label, count in labels.most_common())
        return f"{finding}, in which the model finds {objects or 'no object'}"


def _check_substream(camera: CameraConfig) -> str:
    image = _read_first_image(camera.model_copy(update={"source": camera.substream}))
    return "delivers {}x{}".format(*image.size)


def _read_first_image(config: SourceConfig) -> Image:
    result: Future[Image | None] = Future()

    def read_source() -> None:
        try:
            with contextlib.closing(open_source(config)) as source:
                image = next(filter(None, (frame.retrieve_image() for frame in source)), None)
            result.set_result(image)
        except Exception as error:
            result.set_exception(error)

    threading.Thread(target=read_source, daemon=True).start()  # a driver call can block
    timeout_seconds = 3 * config.timeout
    try:
        image = result.result(timeout_seconds)
    except TimeoutError:
        raise EdgedError(
            f"no frame within {timeout_seconds:g} s. Check the cable and reboot; "
            "for a network camera, shorten its keyframe interval."
        ) from None
    except EdgedError as error:
        raise EdgedError(
            f"{error} Check the source, and that no other program has it open."
        ) from None
    if image is None:
        raise EdgedError("the source contains no decodable image.")
    return apply_orientation(image, config)


def _check_state_directory(directory: Path) -> str:
    existing = next(path for path in (directory, *directory.parents) if os.access(path, os.F_OK))
    if not existing.is_dir() or not os.access(existing, os.W_OK | os.X_OK):
        raise EdgedError(
            f"{directory} is not writable. "
            f"Set state_dir, or run: sudo install -d -o $USER {directory}"
        )
    free_megabytes = shutil.disk_usage(existing).free / 1e6
    if free_megabytes < _MIN_FREE_MEGABYTES:
        raise EdgedError(
            f"{directory} has {free_megabytes:.0f} MB free; expected at least "
            f"{_MIN_FREE_MEGABYTES} MB. Run: sudo apt clean"
        )
    return f"{directory}, with {free_megabytes:.0f} MB free"


def _check_clock() -> str:
    now = time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime())
    is_unsynchronized = _run_command("timedatectl", "show", "-P", "NTPSynchronized") == "no"
    if time.time() < _MIN_UNIX_TIME or is_unsynchronized:
        raise EdgedError(f"{now}, not synchronized. Run: sudo timedatectl set-ntp true")
    return now


def _check_throttling() -> str:
    output = _run_command("vcgencmd", "get_throttled")
    if not output.startswith("throttled="):
        return "not reported by this system"
    flags = int(output.partition("=")[2], 16)
    messages = []
    if flags & _UNDER_VOLTAGE_BITS:
        messages.append(
            "under-voltage was detected; use a stronger power supply and a shorter cable"
        )
    if flags & _TEMPERATURE_LIMIT_BITS or (flags & _THROTTLED_BITS and not messages):
        messages.append("thermal throttling was detected; fit a heat sink or a fan")
    if messages:
        raise EdgedError("; and ".join(messages) + ".")
    return "none since boot"


def _run_command(*command: str) -> str:
    """Return the command's stdout, or '' if it is not installed or times out."""
    with contextlib.suppress(OSError, subprocess.TimeoutExpired):
        return subprocess.run(
            command, capture_output=True, text=True, timeout=_COMMAND_TIMEOUT_SECONDS
        ).stdout.strip()
    return ""
