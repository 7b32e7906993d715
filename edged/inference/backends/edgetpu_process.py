"""The parent's side of the worker process that owns one Edge TPU."""

import contextlib
import json
import mmap
import os
import select
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from edged.config.model import ModelConfig
from edged.core.errors import UnavailableError
from edged.core.types import Array, Json
from edged.inference.backends.base import BackendError
from edged.inference.interpreter import list_runtime_packages
from edged.inference.tensors import OutputTensor

_WORKER_PATH = Path(__file__).with_name("edgetpu_worker.py")
_INSTALLED_PYTHON = Path(sys.prefix, "coral/bin/python")  # created by systemd/install.sh
_START_TIMEOUT_SECONDS = 20  # includes the firmware upload to a USB device
_MIN_INVOKE_TIMEOUT_SECONDS = 3
_INVOKE_TIMEOUT_FACTOR = 4  # times the duration of the first inference


class EdgeTpuError(BackendError, UnavailableError):
    """The message is a clause that gives the cause and the fix."""


class EdgeTpuAbsentError(EdgeTpuError):
    """The device, or its software, is not there. The worker keeps running, for a cheap retry."""


class EdgeTpuBusyError(EdgeTpuError):
    """Another edged owns the device. The worker keeps running, for a cheap retry."""


_ERRORS_BY_CODE: dict[str, tuple[type[EdgeTpuError], str]] = {
    "library": (
        EdgeTpuAbsentError,
        "libedgetpu.so.1 is not installed; install the build that matches the runtime",
    ),
    "runtime": (
        EdgeTpuAbsentError,
        "the TPU's Python has no TFLite runtime; install tflite-runtime for it",
    ),
    "absent": (EdgeTpuAbsentError, "no Edge TPU is available; plug it in"),
    "busy": (EdgeTpuBusyError, "the edged service or another edged command holds the TPU"),
    "open": (
        EdgeTpuError,
        "the Edge TPU cannot be opened; add this user to its group (plugdev or apex), and stop "
        "any other program that uses it",
    ),
    "model": (EdgeTpuError, "the TPU cannot run this model"),
}


def find_edgetpu_python(config: ModelConfig) -> Path | None:
    """Return the worker's Python, or None if it is the one that runs edged."""
    return config.edgetpu_python or (_INSTALLED_PYTHON if _INSTALLED_PYTHON.exists() else None)


class EdgeTpuProcess:
    """Starts a worker for `device`. Without `model_content`, it can only open the device."""

    def __init__(self, device: str, config: ModelConfig, model_content: bytes = b"") -> None:
        self._timeout_seconds = float(_START_TIMEOUT_SECONDS)
        python = find_edgetpu_python(config)
        # A separate Python has its own runtime, whichever one the CPU backend uses.
        runtimes = ",".join(list_runtime_packages("auto" if python else config.runtime))
        if python and not os.access(python, os.X_OK):
            raise EdgeTpuError(f"{python} is not executable; check model.edgetpu_python")
        self._has_started = False
        # Standalone Pythons are built for old systems, and have no os.memfd_create.
        self._shared_file = tempfile.TemporaryFile(dir="/dev/shm")  # noqa: SIM115
        self._shared_file.write(model_content)
        self._shared_file.flush()
        shared_fd = self._shared_file.fileno()
        self._worker = subprocess.Popen(
            [python or sys.executable, _WORKER_PATH, runtimes, device, str(shared_fd)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            pass_fds=[shared_fd],
            bufsize=0,
            process_group=0,  # only the parent handles Ctrl-C
        )

    @property
    def is_closed(self) -> bool:
        """Whether the worker was killed, so that a retry needs a new one."""
        return self._shared_file.closed

    def open_device(self) -> None:
        """Open the device and load the model. May be repeated after an error, until `is_closed`."""
        response = self._send_request()
        self._has_started = True
        if not response["tensors"]:
            return
        try:
            memory = mmap.mmap(self._shared_file.fileno(), 0)
        except ValueError:  # another thread has closed the file
            raise EdgeTpuError("the TPU is closed") from None
        views: list[Array] = [np.ndarray(buffer=memory, **tensor) for tensor in response["tensors"]]
        self.input_tensor = views[0]
        self._outputs = [
            OutputTensor(view, scale, zero_point)
            if scale and view.dtype.kind != "f"
            else OutputTensor(view)
            for view, (scale, zero_point) in zip(views[1:], response["quantization"], strict=True)
        ]
        # A model that is only partly mapped to the TPU can exceed the minimum timeout.
        start_time = time.monotonic()
        self.invoke()
        self._timeout_seconds = max(
            _MIN_INVOKE_TIMEOUT_SECONDS, _INVOKE_TIMEOUT_FACTOR * (time.monotonic() - start_time)
        )

    def invoke(self) -> list[OutputTensor]:
        """Run inference on `input_tensor`. The next call overwrites the outputs."""
        self._send_request()
        return self._outputs

    def close(self) -> None:
        """Kill the worker, which releases the device."""
        self._worker.kill()
        # A process in uninterruptible sleep cannot be reaped.
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._worker.wait(timeout=1)
        for pipe in filter(None, (self._worker.stdin, self._worker.stdout)):
            pipe.close()
        self._shared_file.close()

    def _send_request(self) -> Json:
        stdin, stdout = self._worker.stdin, self._worker.stdout
        assert stdin and stdout
        with contextlib.suppress(OSError, ValueError):  # a dead worker is reported below
            stdin.write(b"!")
        has_timed_out, line = False, b""
        with contextlib.suppress(OSError, ValueError):  # another thread may have closed the pipe
            has_timed_out = not select.select([stdout], [], [], self._timeout_seconds)[0]
            line = b"" if has_timed_out else stdout.readline()
        response: Json = json.loads(line) if line.endswith(b"\n") else {"error": None}
        if "error" not in response:
            return response
        if response["error"]:
            error_type, message = _ERRORS_BY_CODE[response["error"]]
            if error_type is EdgeTpuError:
                self.close()
            detail = f"process {response['pid']}" if response.get("pid") else response.get("reason")
            raise error_type(f"{message} ({detail})" if detail else message)
        self.close()
        if self._worker.returncode == -signal.SIGSEGV and not self._has_started:
            raise EdgeTpuError(
                "libedgetpu crashed, most likely because it was built for another runtime; install "
                "matching versions, or set model.edgetpu_python to a Python that has them"
            )
        cause = "driver aborted"
        if has_timed_out:
            cause = f"timed out after {self._timeout_seconds:.0f} s"
        raise EdgeTpuError(f"the TPU {cause}; check its cable and its power (900 mA over USB)")


def probe_edgetpu(device: str, config: ModelConfig) -> None:
    """Open and close `device`, unless another process owns it. Raises EdgeTpuError."""
    with contextlib.closing(EdgeTpuProcess(device, config)) as process:
        process.open_device()
