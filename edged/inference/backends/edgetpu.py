"""The Edge TPU backend, which reopens its device after a failure."""

import logging
import threading

from edged.config.model import ModelConfig
from edged.core.types import Array, Size
from edged.inference.backends.base import BackendCapabilities
from edged.inference.backends.edgetpu_process import (
    EdgeTpuBusyError,
    EdgeTpuError,
    EdgeTpuProcess,
    probe_edgetpu,
)
from edged.inference.specs import LoadedModel
from edged.inference.tensors import OutputTensor
from edged.utils.retry import Backoff

_POLL_INTERVAL_SECONDS = 1  # for an absent or busy device; a running worker only lists devices
_MAX_RESTART_DELAY_SECONDS = 60
logger = logging.getLogger(__name__)


def is_edgetpu_available(config: ModelConfig) -> bool:
    """Return whether a TPU of `config.device` can be opened, or is in use by another edged."""
    for device in config.device:
        try:
            if device != "cpu":
                probe_edgetpu("" if device == "auto" else device, config)
                return True
        except EdgeTpuError as error:
            if isinstance(error, EdgeTpuBusyError):
                return True
    return False


class EdgeTpuBackend:
    """An `InferenceBackend` on one Edge TPU. An empty `device` selects the first free one."""

    capabilities = BackendCapabilities(is_accelerator=True, has_dynamic_shape=False)

    def __init__(self, model: LoadedModel, device: str, config: ModelConfig) -> None:
        self.spec, self.name = model.spec, f"edgetpu {device}".strip()
        self.fault: str | None = "the TPU is not open"
        self._model, self._device, self._config = model, device, config
        self._process: EdgeTpuProcess | None = None
        self._backoff = Backoff(_MAX_RESTART_DELAY_SECONDS)
        self._close_event = threading.Event()

    def open(self) -> None:
        """Open the device. On failure, set `fault` and retry in the background."""
        if not self._open_device():
            self._start_retry_thread()

    def close(self) -> None:
        self._close_event.set()
        self.fault = self.fault or "the TPU is closed"
        if self._process:
            self._process.close()

    def get_input_tensor(self, input_size: Size) -> Array:
        assert self._process
        return self._process.input_tensor

    def invoke(self) -> list[OutputTensor]:
        assert self._process
        try:
            outputs = self._process.invoke()
        except EdgeTpuError as error:
            self.fault = str(error)
            logger.warning("%s failed: %s.", self.name, error)
            self._start_retry_thread()
            raise
        self._backoff.reset()
        return outputs

    def _open_device(self) -> bool:
        try:
            if self._process is None or self._process.is_closed:
                self._process = EdgeTpuProcess(self._device, self._config, self._model.content)
            self._process.open_device()
        except (EdgeTpuError, OSError) as error:
            self.fault = str(error)
            return False
        self.fault = None
        return True

    def _start_retry_thread(self) -> None:
        threading.Thread(target=self._retry_until_open, name=self.name, daemon=True).start()

    def _get_retry_delay(self) -> float:
        if self._process and not self._process.is_closed:
            return _POLL_INTERVAL_SECONDS
        return self._backoff.get_next_delay()

    def _retry_until_open(self) -> None:
        while not self._close_event.wait(self._get_retry_delay()):
            if self._open_device():
                logger.info("%s is available; inference now runs on it", self.name)
                break
        if self._close_event.is_set():  # `close` may have run while the process was starting
            self.close()
