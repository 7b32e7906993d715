"""The thread that moves one camera's frames from its reader through its pipeline to the sinks."""

import logging
import threading
import time
from collections import Counter, deque
from itertools import count
from typing import NamedTuple

import numpy as np

from edged.analytics.counts import create_initial_counts
from edged.analytics.events import EventType, SceneCounts
from edged.config.camera import CameraConfig
from edged.config.media import SnapshotsConfig
from edged.core.errors import UnavailableError
from edged.core.frame import Frame
from edged.core.labels import LabelMap
from edged.core.types import Array
from edged.daemon.clip_slot import ClipSlot
from edged.daemon.dispatcher import Dispatcher
from edged.daemon.status import CameraStatus
from edged.detection.detector import Detector
from edged.detection.motion_trigger import MotionTrigger
from edged.pipeline import FrameResult, Pipeline
from edged.sinks.messages import CameraState
from edged.sources.camera_reader import CameraReader
from edged.storage.camera_state import get_persisted_counters, reset_line_totals

_READ_TIMEOUT_SECONDS = 0.25
_DISARMED_POLL_SECONDS = 1
_RATE_WINDOW_SECONDS = 10
_RECENT_INFERENCE_COUNT = 300
_PIPELINE_NUMBERS = count(1)  # keeps event ids unique if a camera is removed and added again
log = logging.getLogger(__name__)


class _PendingConfig(NamedTuple):
    camera: CameraConfig
    detector: Detector
    snapshots: SnapshotsConfig | None


class _Totals(NamedTuple):
    monotonic_time: float
    source_frame_count: int
    processed_frame_count: int
    latency_seconds: float


class CameraWorker:
    """One camera.

    `_lock` covers each change of the pipeline's state together with the dispatch of its result,
    but not inference. So `stop` can end the tracks at once, however long an inference takes.
    """

    def __init__(self, name: str, config: CameraConfig, dispatcher: Dispatcher) -> None:
        self.name = name
        self.latest_result: FrameResult | None = None
        self.clip_slot = ClipSlot()
        self._dispatcher, self._reader = dispatcher, CameraReader(name, config)
        self._motion_trigger = MotionTrigger(config)
        self._config = config  # the newest, which the thread may not have applied yet
        self._pipeline: Pipeline | None = None
        self._wake_event = threading.Event()
        self._merge_count = dispatcher.outbox.merge_count
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None
        self._pending_config: _PendingConfig | None = None
        self._state: CameraState | None = None
        self._counts: SceneCounts | None = None
        self._event_counts: Counter[tuple[EventType, str]] = Counter()
        self._model_fault: str | None = None
        self._is_stopped = self._has_ended = False
        self._heartbeat_time = time.monotonic()
        self._processed_frame_count, self._total_latency_seconds = 0, 0.0
        self._totals_by_second = deque([self._get_totals()], maxlen=_RATE_WINDOW_SECONDS)
        self._recent_scores: deque[Array] = deque(maxlen=_RECENT_INFERENCE_COUNT)
        self._set_state(self._get_idle_state())

    def apply_config(
        self, config: CameraConfig, detector: Detector | None, *, snapshots: SnapshotsConfig | None
    ) -> None:
        """Apply `config` before the next frame. The source is opened once there is a `detector`."""
        with self._lock:
            if self._is_stopped:
                return
            self._config = config
            if self._pipeline is None:
                self._create_pipeline(detector)
            if detector is None:
                self._set_state(self._get_idle_state())
                return
            self._pending_config = _PendingConfig(config, detector, snapshots)
            self._wake_event.set()
            is_restarting = self._has_ended and (
                self._reader.requires_reopen(config) or not config.enabled
            )
            if self._thread is None or is_restarting:
                self._has_ended = False
                self._thread = threading.Thread(target=self._run, name=self.name, daemon=True)
                self._thread.start()

    def reset_totals(self, line: str) -> None:
        """Set the totals of `line` to 0, in the store too."""
        with self._lock:
            reset_line_totals(self._dispatcher.outbox, self.name, line)
            self._restore_counters()

    def request_stop(self) -> None:
        """Start no further inference, and close the source. Does not wait."""
        self._is_stopped = True
        self._wake_event.set()
        self._reader.stop()

    def stop(self) -> None:
        """End all tracks and publish `offline`. An inference in progress is discarded."""
        self.request_stop()
        with self._lock:
            self._end_tracks(CameraState.OFFLINE)

    def has_progressed_since(self, monotonic_time: float) -> bool:
        """Return False if the worker is blocked, which only a process restart can fix."""
        if self._thread is None or self._has_ended:
            return True
        if self._state is CameraState.DISABLED:
            return True
        return self._heartbeat_time > monotonic_time and not self._reader.is_unresponsive

    def get_recent_scores(self) -> Array:
        """Return the (n,) scores of the candidates of the latest inferences."""
        return np.concatenate([np.empty(0), *self._recent_scores.copy()])

    def get_status(self) -> CameraStatus:
        """Return the current status. Never blocks."""
        start, end = self._totals_by_second[0], self._get_totals()
        seconds = end.monotonic_time - start.monotonic_time
        frame_count = end.processed_frame_count - start.processed_frame_count
        latency_seconds = end.latency_seconds - start.latency_seconds
        return CameraStatus(
            state=self._state or CameraState.OFFLINE,
            fault=self._get_fault(),
            has_ended=self._has_ended,
            source_fps=(end.source_frame_count - start.source_frame_count) / seconds,
            fps=frame_count / seconds,
            latency_seconds=latency_seconds / frame_count if frame_count else None,
            processed_frame_count=self._processed_frame_count,
            dropped_frame_count=self._reader.dropped_count,
            counts=self._counts,
            event_counts=self._event_counts,
            stream_faults={} if self._state is CameraState.DISABLED else self._reader.stream_faults,
        )

    def _get_fault(self) -> str | None:
        is_disabled = self._state is CameraState.DISABLED
        return None if is_disabled else self._model_fault or self._reader.fault

    def _get_totals(self) -> _Totals:
        return _Totals(
            time.monotonic(),
            self._reader.frame_count,
            self._processed_frame_count,
            self._total_latency_seconds,
        )

    def _get_idle_state(self) -> CameraState:
        is_armed = self._config.is_armed_at(time.time())
        return CameraState.OFFLINE if is_armed else CameraState.DISABLED

    def _create_pipeline(self, detector: Detector | None) -> None:
        if detector:
            run_id = f"{self._dispatcher.mqtt.instance_id}-{next(_PIPELINE_NUMBERS)}"
            self._pipeline = Pipeline(self.name, self._config, detector, run_id=run_id)
        self._restore_counters()

    def _restore_counters(self) -> None:
        """Also replaces the counts that the previous run left retained, even without a model."""
        outbox = self._dispatcher.outbox
        self._merge_count = outbox.merge_count
        counters = get_persisted_counters(outbox, self.name)
        if self._pipeline:
            self._pipeline.restore_counters(counters)
            self._publish_counts(self._pipeline.counts)
        elif self._config.track:
            self._publish_counts(create_initial_counts(self._config, LabelMap(), counters))

    def _restore_merged_counters(self) -> None:
        """Continue from the ids and totals of a store that was opened late."""
        if self._merge_count != self._dispatcher.outbox.merge_count:
            self._restore_counters()

    def _run(self) -> None:
        pipeline = self._pipeline
        assert pipeline
        while not self._is_stopped:
            self._wake_event.clear()
            self._apply_pending_config(pipeline)
            if not self._config.is_armed_at(time.time()):
                self._disarm_camera()
                self._wake_event.wait(_DISARMED_POLL_SECONDS)
            elif self._state is CameraState.DISABLED:
                self._arm_camera()
            elif self._reader.has_ended:
                break
            else:
                self._poll_reader(pipeline)
            self._heartbeat_time = time.monotonic()
            if self._heartbeat_time - self._totals_by_second[-1].monotonic_time >= 1:
                self._totals_by_second.append(self._get_totals())
                with self._lock:
                    self._restore_merged_counters()
        with self._lock:
            self._end_tracks(CameraState.OFFLINE)
            self._has_ended = True

    def _disarm_camera(self) -> None:
        if self._state is not CameraState.DISABLED:
            self._reader.stop()
            with self._lock:
                self._end_tracks(CameraState.OFFLINE if self._is_stopped else CameraState.DISABLED)
                self.latest_result = self._model_fault = None

    def _arm_camera(self) -> None:
        self._reader.reopen()
        with self._lock:
            self._apply_clip_config(self._config)
            self._set_state(CameraState.OFFLINE)

    def _poll_reader(self, pipeline: Pipeline) -> None:
        frame = self._reader.read_frame(_READ_TIMEOUT_SECONDS)
        self._apply_pending_config(pipeline)
        if frame:
            self._process_frame(pipeline, frame)
        if self._get_fault():
            self._handle_outage(pipeline)

    def _apply_pending_config(self, pipeline: Pipeline) -> None:
        with self._lock:
            pending, self._pending_config = self._pending_config, None
            if pending is None or self._is_stopped:
                return
            config, detector, snapshots = pending
            self._dispatch_result(pipeline.apply_config(config, detector, snapshots=snapshots))
            self._publish_counts(pipeline.counts)
            if self._state is not CameraState.DISABLED:
                self._apply_clip_config(config)
        self._motion_trigger = trigger = MotionTrigger(config)
        self._reader.apply_config(config, trigger.detect_motion if config.skip_unchanged else None)

    def _apply_clip_config(self, config: CameraConfig) -> None:
        factory = None if self._is_stopped else self._dispatcher.recorder_factory
        self._reader.set_packet_buffer(self.clip_slot.apply_config(factory, config))

    def _process_frame(self, pipeline: Pipeline, frame: Frame) -> None:
        with self._lock:
            if self._is_stopped:
                return
            hints = pipeline.get_track_hints()
        try:
            roi_result = pipeline.detect_objects(frame, hints)
        except UnavailableError as error:
            self._model_fault = str(error)
            return
        with self._lock:
            if self._is_stopped or not self._config.enabled:
                return
            self._model_fault = None
            self._restore_merged_counters()
            result = self.latest_result = pipeline.process_detections(frame, roi_result)
            if not self._get_fault():
                self._set_state(CameraState.ONLINE)
            self._dispatch_result(result)
        if self._config.substream:
            self._motion_trigger.record_objects(frame, result.detections.boxes)
        if result.has_inference:
            self._recent_scores.append(result.candidates.scores)
        self._processed_frame_count += 1
        self._total_latency_seconds += time.monotonic() - frame.monotonic_time

    def _handle_outage(self, pipeline: Pipeline) -> None:
        with self._lock:
            self._set_state(CameraState.OFFLINE)
            self._dispatch_result(pipeline.expire_tracks(time.monotonic(), time.time()))

    def _end_tracks(self, state: CameraState) -> None:
        if self._pipeline:
            self._dispatch_result(self._pipeline.end_tracks(time.monotonic(), time.time()))
        self.clip_slot.close()
        self._reader.set_packet_buffer(None)
        self._set_state(state)

    def _dispatch_result(self, result: FrameResult | None) -> None:
        if result:
            self._counts = result.counts
            if result.events:  # a new object, since a status may share the previous one
                new_counts = Counter((event.type, event.object.label) for event in result.events)
                self._event_counts = self._event_counts + new_counts
            self._dispatcher.handle_result(self.clip_slot.attach_clip(result))

    def _publish_counts(self, counts: SceneCounts | None) -> None:
        self._counts = counts
        self._dispatcher.mqtt.publish_counts(self.name, counts)

    def _set_state(self, state: CameraState) -> None:
        if state is not self._state:
            is_initial, self._state = self._state is None, state
            self._dispatcher.mqtt.publish_camera_status(self.name, state)
            if not is_initial:
                log.info("%s is %s", self.name, state)
