"""The daemon: starts, supervises, reloads and stops, and is the web UI's only interface."""

import logging
import queue
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial

import numpy as np

from edged.config.effective import ConfigLoader, EffectiveConfig
from edged.config.listing import list_changed_keys
from edged.config.override_store import OverrideStoreError
from edged.config.web import WebConfig
from edged.core.detections import Detections
from edged.core.errors import ConfigError, PermanentError, UnavailableError
from edged.core.image import Image
from edged.core.types import Array, Json
from edged.daemon.checks import validate_for_running
from edged.daemon.commands import (
    RESET_TOTALS_KEY,
    CommandResult,
    RateLimiter,
    list_lines,
    parse_command,
    parse_reset_totals,
)
from edged.daemon.heap import HeapTrimmer
from edged.daemon.reconciler import Closeable, Reconciler
from edged.daemon.status import Component, DaemonStatus, format_status, serialize_stats
from edged.daemon.systemd import Watchdog, notify_systemd
from edged.pipeline import FrameResult
from edged.sinks.history import EventQuery
from edged.utils.retry import Backoff

_SUPERVISION_INTERVAL_SECONDS = 0.1
_OVERRIDE_SYNC_INTERVAL_SECONDS = 2
_COMMAND_QUEUE_TIMEOUT_SECONDS = 5
_START_TIMEOUT_EXTENSION_MICROSECONDS = 30_000_000
_MAX_QUEUED_JOBS = 64
_MAX_LOGGED_KEYS = 20
_BUSY_ERROR = "edged is busy with other changes. Send the command again."
log = logging.getLogger(__name__)


class Daemon:
    """Slow work, such as loading a model, runs on a job thread, so that `run` can always stop."""

    def __init__(
        self, loader: ConfigLoader, create_web_server: Callable[["Daemon", WebConfig], Closeable]
    ) -> None:
        self._loader = loader
        self._reconciler = Reconciler(
            loader.load(), self._on_mqtt_command, lambda config: create_web_server(self, config)
        )
        self._rate_limiter = RateLimiter()
        self._jobs: queue.Queue[Callable[[], object]] = queue.Queue(_MAX_QUEUED_JOBS)
        self._change_lock = threading.Lock()
        self._is_stopping = False
        self._thread_error: BaseException | None = None

    def run(
        self, should_stop: Callable[[], bool], should_reload: Callable[[], bool] = lambda: False
    ) -> None:
        """Run until `should_stop` returns true, or every source has ended."""
        validate_for_running(self.get_config().config)
        previous_hook, threading.excepthook = threading.excepthook, self._on_thread_error
        threading.Thread(target=self._run_jobs, name="jobs", daemon=True).start()
        try:
            self._supervise_workers(should_stop, should_reload)
        finally:
            self._is_stopping = True
            notify_systemd(STOPPING=1)
            self._reconciler.stop()
            self._close_override_store()
            threading.excepthook = previous_hook

    def get_config(self) -> EffectiveConfig:
        """Return the config that is in effect."""
        return self._reconciler.effective

    def get_status(self) -> DaemonStatus:
        """Return the current status."""
        return self._reconciler.get_status()

    def get_latest_result(self, camera: str) -> FrameResult | None:
        """Return the result of the last frame of `camera`, or None if there is none."""
        worker = self._reconciler.workers.get(camera)
        return worker.latest_result if worker else None

    def list_events(self, query: EventQuery) -> list[Json]:
        """Return the payloads in the event history that match `query`, newest first."""
        return self._reconciler.dispatcher.list_events(query)

    def get_recent_scores(self, camera: str) -> Array:
        """Return the (n,) scores of the candidates of the latest inferences of `camera`."""
        worker = self._reconciler.workers.get(camera)
        return worker.get_recent_scores() if worker else np.empty(0)

    def compute_class_map(self, image: Image) -> Detections:
        """Run an extra inference for the class map. Raises UnavailableError without a model."""
        if (detector := self._reconciler.detector) is None:
            raise UnavailableError("The model is not loaded yet.")
        return detector.compute_class_map(image)

    def submit_command(self, payload: bytes) -> CommandResult:
        """Execute the JSON command in `payload`, atomically, and wait for its result."""
        future = self._enqueue_command(payload)
        try:
            return future.result(_COMMAND_QUEUE_TIMEOUT_SECONDS)
        except TimeoutError:
            return CommandResult(_BUSY_ERROR) if future.cancel() else future.result()

    def reload_config(self) -> CommandResult:
        """Load the config again and apply it. An invalid one changes nothing."""
        reconciler = self._reconciler
        with self._change_lock:
            previous = reconciler.effective
            try:
                reconciler.apply_config(self._loader.load(previous))
            except (PermanentError, UnavailableError) as error:
                log.error("The config was not reloaded: %s", error)
                reconciler.faults[Component.CONFIG].fault = str(error)
                result = CommandResult(str(error), is_reload=True)
            else:
                config = reconciler.effective.config
                reconciler.reset_totals(list_lines(previous.config) - list_lines(config))
                changed_keys = list_changed_keys(previous.config, config)
                log.info("The config was reloaded; changed: %s", _format_keys(changed_keys))
                reconciler.faults[Component.CONFIG].clear_fault()
                self._sync_overrides()
                result = CommandResult(is_reload=True)
        self._publish_command_result(result)
        return result

    def _on_mqtt_command(self, payload: bytes) -> None:
        """Runs on the network thread, so it must not wait for the result."""
        future = self._enqueue_command(payload, is_allowed=self.get_config().config.mqtt.tuning)
        future.add_done_callback(lambda done: self._publish_command_result(done.result()))

    def _publish_command_result(self, result: CommandResult) -> None:
        self._reconciler.dispatcher.mqtt.publish_command_result(result.to_json())

    def _enqueue_command(self, payload: bytes, *, is_allowed: bool = True) -> Future[CommandResult]:
        """A rejection is immediate, so that a flood costs little and fills no queue."""
        future: Future[CommandResult] = Future()
        try:
            self._rate_limiter.check_rate_limit()
            if not is_allowed:
                log.warning("A command on the `set` topic was rejected: mqtt.tuning is false")
                raise ConfigError("mqtt.tuning: is false; set it to true to accept commands.")
            self._jobs.put_nowait(partial(self._run_command_job, parse_command(payload), future))
        except ConfigError as error:
            future.set_result(CommandResult(str(error)))
        except queue.Full:
            future.set_result(CommandResult(_BUSY_ERROR))
        return future

    def _run_command_job(self, command: Json, future: Future[CommandResult]) -> None:
        if future.set_running_or_notify_cancel():
            with self._change_lock:
                result = self._execute_command(command)
            future.set_result(result)

    def _execute_command(self, command: Json) -> CommandResult:
        reconciler = self._reconciler
        if reconciler.label_map is None:
            return CommandResult("The model is not loaded yet.")
        previous = reconciler.effective
        changes = {key: value for key, value in command.items() if key != RESET_TOTALS_KEY}
        try:
            effective = previous.apply_command(changes, reconciler.label_map)
            reset_lines = parse_reset_totals(command.get(RESET_TOTALS_KEY, []), effective.config)
        except ConfigError as error:
            return CommandResult(str(error))
        reconciler.apply_config(effective, check_files=False)
        # Totals end with their line, and a new line does not inherit any under its name.
        reconciler.reset_totals(
            reset_lines | (list_lines(previous.config) ^ list_lines(effective.config))
        )
        log.info("A command changed: %s", _format_keys(list(command)))
        return CommandResult(changed=tuple(command), save_error=self._sync_overrides())

    def _sync_overrides(self) -> str | None:
        """Merge a replaced `tuning.json`, and save the overrides. Return the error, if any."""
        reconciler = self._reconciler
        fault_logger = reconciler.faults[Component.OVERRIDES]
        try:
            effective = self._loader.merge_stored_overrides(
                reconciler.effective, reconciler.label_map
            )
            if effective is not reconciler.effective:
                reconciler.apply_config(effective, check_files=False)
            self._loader.save_overrides(effective)
        except OverrideStoreError as error:
            fault_logger.report_fault(str(error), f"Runtime overrides are not saved: {error}")
        else:
            fault_logger.clear_fault()
        return fault_logger.fault

    def _close_override_store(self) -> None:
        """Make a last attempt to save, unless a slow job still holds the lock."""
        if self._change_lock.acquire(blocking=False):
            if self._reconciler.faults[Component.OVERRIDES].fault:
                self._sync_overrides()
            self._loader.close()
            self._change_lock.release()

    def _run_jobs(self) -> None:
        reconciler, backoff = self._reconciler, Backoff()
        retry_time = sync_time = 0.0
        while not self._is_stopping:
            with self._change_lock:
                is_incomplete = not reconciler.detector or reconciler.faults[Component.WEB].fault
                if is_incomplete and time.monotonic() >= retry_time:
                    reconciler.apply_config(
                        reconciler.effective, check_files=not reconciler.detector
                    )
                    retry_time = time.monotonic() + backoff.get_next_delay()
                if time.monotonic() >= sync_time and not self._is_stopping:
                    self._sync_overrides()
                    sync_time = time.monotonic() + _OVERRIDE_SYNC_INTERVAL_SECONDS
            wake_time = min(retry_time, sync_time) if is_incomplete else sync_time
            try:
                job = self._jobs.get(timeout=max(wake_time - time.monotonic(), 0))
            except queue.Empty:
                continue
            if not self._is_stopping:
                job()

    def _on_thread_error(self, arguments: threading.ExceptHookArgs) -> None:
        """An exception in any thread ends the process, so that systemd restarts all of it."""
        self._thread_error = self._thread_error or arguments.exc_value

    def _has_progressed_since(self, monotonic_time: float) -> bool:
        """A missing camera, TPU or broker counts as progress, since a restart cannot fix it."""
        workers = self._reconciler.workers.values()
        return all(worker.has_progressed_since(monotonic_time) for worker in workers)

    def _supervise_workers(
        self, should_stop: Callable[[], bool], should_reload: Callable[[], bool]
    ) -> None:
        watchdog, heap_trimmer = Watchdog(self._has_progressed_since), HeapTrimmer()
        status_line, stats_time, is_reload_due = None, 0.0, False
        while not should_stop():
            time.sleep(_SUPERVISION_INTERVAL_SECONDS)
            if self._thread_error:
                raise self._thread_error
            is_reload_due = (is_reload_due or should_reload()) and not self._enqueue_reload()
            if not self._reconciler.is_started:
                notify_systemd(
                    STATUS="Loading the model",
                    EXTEND_TIMEOUT_USEC=_START_TIMEOUT_EXTENSION_MICROSECONDS,
                )
                continue
            status = self.get_status()
            if all(camera.has_ended for camera in status.cameras.values()):
                return
            previous_line, status_line = status_line, format_status(status)
            if status_line != previous_line:
                notify_systemd(STATUS=status_line, **({} if previous_line else {"READY": 1}))
            watchdog.notify_if_due()
            heap_trimmer.trim_if_due()
            if time.monotonic() >= stats_time or status_line != previous_line:
                self._reconciler.dispatcher.mqtt.publish_stats(serialize_stats(status))
                stats_time = time.monotonic() + self.get_config().config.mqtt.stats_interval

    def _enqueue_reload(self) -> bool:
        try:
            self._jobs.put_nowait(self.reload_config)
        except queue.Full:
            return False
        return True


def _format_keys(keys: list[str]) -> str:
    omitted_count = len(keys) - _MAX_LOGGED_KEYS
    shown_keys = (key if key.isprintable() else repr(key) for key in keys[:_MAX_LOGGED_KEYS])
    suffix = f", and {omitted_count} more" if omitted_count > 0 else ""
    return (", ".join(shown_keys) or "no key") + suffix
