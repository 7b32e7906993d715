"""The sole owner of the running state, which it makes match an effective config."""

import logging
import os
import threading
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Protocol

from edged.config.effective import EffectiveConfig
from edged.config.model import ModelConfig
from edged.config.web import WebConfig
from edged.core.errors import ConfigError, ConfigKeyError, UnavailableError
from edged.core.labels import LabelMap
from edged.daemon.camera_worker import CameraWorker
from edged.daemon.checks import validate_for_running
from edged.daemon.commands import LineId
from edged.daemon.dispatcher import Dispatcher
from edged.daemon.status import Component, DaemonStatus, Thermometer
from edged.detection.detector import Detector
from edged.models.loader import load_model
from edged.utils.retry import FaultLogger

_CLIP_CLOSE_TIMEOUT_SECONDS = 1  # concurrent with the flush of the sinks
log = logging.getLogger(__name__)


class Closeable(Protocol):
    """What the reconciler needs of the web server, which is in a higher layer."""

    def close(self) -> None:
        """Stop serving."""


class Reconciler:
    """One thread at a time may apply a config. Any thread may read the state, or call `stop`."""

    def __init__(
        self,
        effective: EffectiveConfig,
        on_command: Callable[[bytes], None],
        create_web_server: Callable[[WebConfig], Closeable],
    ) -> None:
        self.effective = effective
        self.detector: Detector | None = None
        self.workers: dict[str, CameraWorker] = {}  # replaced, never mutated: other threads read it
        self.dispatcher = Dispatcher(effective.config, on_command)
        self.faults = {component: FaultLogger(log) for component in Component}
        self.is_started = False
        self._create_web_server = create_web_server
        self._web_server: tuple[WebConfig, Closeable] | None = None
        self._model_version: object = None
        self._is_stopped = False
        self._workers_lock = threading.Lock()  # so that no worker starts after `stop`
        self._thermometer = Thermometer()
        self._start_time = time.monotonic()

    @property
    def label_map(self) -> LabelMap | None:
        """The model's labels, or None until it is loaded."""
        return self.detector.label_map if self.detector else None

    def apply_config(self, effective: EffectiveConfig, *, check_files: bool = True) -> None:
        """Make the running state match `effective`, or raise and change nothing.

        With `check_files`, credentials are validated and a changed model is loaded. If the first
        model is unavailable, everything else starts, and the fault is recorded.
        """
        detector = self.detector
        if check_files:
            try:
                effective, detector = self._prepare_config(effective)
            except ConfigKeyError as error:
                raise ConfigError(effective.locations.format_error(error)) from None
            except UnavailableError as error:
                if detector:
                    raise
                self.faults[Component.MODEL].report_fault(str(error), f"{error} Retrying.")
        if not self._is_stopped:
            self._switch_config(effective, detector)
            self._apply_web_config(effective.config.web)

    def reset_totals(self, lines: Iterable[LineId]) -> None:
        """Set the totals of `lines` to 0. A camera that is not configured keeps its totals."""
        for camera, line in lines:
            if worker := self.workers.get(camera):
                worker.reset_totals(line)

    def stop(self) -> None:
        """End all tracks, flush the sinks and release the model, within a bounded time."""
        with self._workers_lock:
            self._is_stopped = True
            _stop_workers(self.workers.values())
        deadline = time.monotonic() + _CLIP_CLOSE_TIMEOUT_SECONDS
        self.dispatcher.close()
        for worker in self.workers.values():
            worker.clip_slot.wait_closed(max(deadline - time.monotonic(), 0))
        if self.detector:
            self.detector.close()

    def get_status(self) -> DaemonStatus:
        """Return a snapshot of the running state."""
        detector, dispatcher = self.detector, self.dispatcher
        mqtt_status = dispatcher.mqtt.get_status()
        faults = {str(key): fault for key, each in self.faults.items() if (fault := each.fault)}
        for worker in self.workers.values():
            if clip_fault := worker.clip_slot.fault:
                faults["clips"] = clip_fault
        return DaemonStatus(
            unix_time=time.time(),
            instance_id=dispatcher.mqtt.instance_id,
            uptime_seconds=time.monotonic() - self._start_time,
            model_name=detector.name if detector else None,
            device=detector.pool.device if detector else None,
            faults={
                **faults,
                **(detector.pool.faults if detector else {}),
                **mqtt_status.warnings,
                **mqtt_status.faults,
                **dispatcher.get_sink_faults(),
            },
            temperature_celsius=self._thermometer.read_temperature(),
            is_broker_connected=mqtt_status.is_connected,
            has_delivery_fault=bool(mqtt_status.faults),
            dropped_message_count=mqtt_status.dropped_count,
            outbox=dispatcher.outbox.get_status(),
            cameras={name: worker.get_status() for name, worker in self.workers.items()},
        )

    def _prepare_config(self, effective: EffectiveConfig) -> tuple[EffectiveConfig, Detector]:
        """Do all that can fail. Return `effective` with its labels validated, and its detector."""
        config = effective.config
        if config.state_dir != self.effective.config.state_dir:
            raise ConfigKeyError(("state_dir",), "a change of this needs a restart.")
        validate_for_running(config)
        model_version = _get_model_version(config.model)
        if self.detector and model_version == self._model_version:
            return effective.validate_labels(self.detector.label_map), self.detector
        # The current detector holds its Edge TPUs until it is closed.
        is_tpu_held = bool(self.detector and self.detector.pool.accelerators)
        variants = load_model(config.model, is_tpu_held=is_tpu_held)
        effective = effective.validate_labels(variants.label_map)
        detector = Detector.from_model(variants, config.model, is_tpu_held=is_tpu_held)
        self._model_version = model_version
        self.faults[Component.MODEL].clear_fault()
        return effective, detector

    def _switch_config(self, effective: EffectiveConfig, detector: Detector | None) -> None:
        config, previous_detector = effective.config, self.detector
        effective.log_invalid_overrides(self.effective if self.is_started else None)
        if not self.is_started:
            self.dispatcher.start()
        with self._workers_lock:
            if self._is_stopped:
                return
            _stop_workers([w for name, w in self.workers.items() if name not in config.cameras])
            self.workers = {
                name: self.workers.get(name) or CameraWorker(name, camera, self.dispatcher)
                for name, camera in config.cameras.items()
            }
        self.dispatcher.apply_config(effective, detector.label_map if detector else None)
        for name, worker in self.workers.items():
            worker.apply_config(config.cameras[name], detector, snapshots=config.snapshots)
        self.effective, self.detector, self.is_started = effective, detector, True
        if previous_detector and previous_detector is not detector:
            previous_detector.close()

    def _apply_web_config(self, config: WebConfig) -> None:
        if self._web_server and self._web_server[0] != config:
            self._web_server[1].close()
            self._web_server = None
        try:
            if config.enabled and self._web_server is None:
                self._web_server = config, self._create_web_server(config)
        except OSError as error:  # early in a boot, its address may not exist yet
            fault = f"cannot listen on port {config.port}: {error.strerror}"
            self.faults[Component.WEB].report_fault(fault, f"The web server {fault}. Retrying.")
        else:
            self.faults[Component.WEB].clear_fault()


def _stop_workers(workers: Iterable[CameraWorker]) -> None:
    workers = list(workers)
    for worker in workers:  # first, so that none competes with the others' last events for the CPU
        worker.request_stop()
    for worker in workers:
        worker.stop()


def _get_model_version(config: ModelConfig) -> object:
    """Return a value that changes with `config`, and when one of its files is overwritten."""
    values = (config.path, config.edgetpu_path, config.labels, config.tree)
    paths = [Path(v) for v in values if isinstance(v, str | Path) and os.path.isfile(v)]
    return config, [(stat.st_mtime_ns, stat.st_size) for stat in map(Path.stat, paths)]
