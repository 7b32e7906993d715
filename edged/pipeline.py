"""One camera's processing: a frame in, a `FrameResult` out. Time comes only with the frames."""

from dataclasses import dataclass, field, replace

import numpy as np

from edged.analytics.events import Event, PersistedCounters, SceneCounts
from edged.analytics.scene import SceneAnalyzer
from edged.config.camera import CameraConfig
from edged.config.media import SnapshotsConfig
from edged.core.detections import Detections
from edged.core.frame import Frame
from edged.core.image import Image
from edged.core.types import Array, Size
from edged.detection.detector import Detector
from edged.detection.filters import DetectionFilter
from edged.detection.roi_detector import RoiDetector, RoiResult, TrackHints
from edged.tracking.frame_factory import FrameFactory
from edged.tracking.track import Track
from edged.tracking.tracker import Observation, Tracker

CAMERA_OUTAGE_TIMEOUT_SECONDS = 35  # an outage of 30 s, plus the time to reopen the camera


@dataclass(frozen=True, eq=False)
class FrameResult:
    """Everything that the pipeline derived from one frame.

    Attributes:
        camera: The camera's name.
        frame: The image, its index and its capture time.
        detections: All visible objects, with `tracker_ids` unless `track` is false.
        events: The events that this frame caused, in order.
        counts: The current counts and line totals; None if `track` is false.
        has_inference: False if the model did not run, because the image was unchanged.
        rois: (n, 4) xyxy regions on which the model ran.
        roi_scales: (n,) model input pixels per frame pixel, for each of `rois`.
        display_image: The image as the model received it, so tone-mapped in low light.
        candidates: The model's detections before the score, size and mask filters.
        is_final: True if this result ends all tracks. Its frame repeats the last image.
        detection_filter: The filters that were in effect.
    """

    camera: str
    frame: Frame
    detections: Detections
    events: tuple[Event, ...] = ()
    counts: SceneCounts | None = None
    has_inference: bool = False
    rois: Array = field(default_factory=lambda: np.empty((0, 4)), repr=False)
    roi_scales: Array = field(default_factory=lambda: np.empty(0), repr=False)
    display_image: Image | None = field(default=None, repr=False)
    candidates: Detections = field(default_factory=Detections.create_empty, repr=False)
    is_final: bool = False
    detection_filter: DetectionFilter | None = field(default=None, repr=False)

    def get_rejections(self) -> tuple[Detections, list[str]]:
        """Return the candidates that the filters reject, and the reason for each."""
        if self.detection_filter is None or not len(self.candidates):
            return self.candidates[:0], []
        reasons = self.detection_filter.get_rejection_reasons(
            self.candidates, self.frame.image.size
        )
        is_rejected = np.array([reason is not None for reason in reasons])
        return self.candidates[is_rejected], [reason for reason in reasons if reason is not None]


class Pipeline:
    """Runs detection, filtering, tracking and scene analysis on one camera's frames.

    It is not thread-safe, apart from `detect_objects`. Pipelines may share a `Detector`.

    Args:
        camera_name: The name in results and events.
        camera_config: Filters, zones, lines and `fps`. Its `source` is not opened.
        detector: The model. The caller closes it.
        run_id: A prefix that makes event ids unique across runs.
        counters: The last id and the line totals from which to continue.
        snapshots: Whether events carry an image of their object: a flag, or `config.snapshots`.
    """

    def __init__(
        self,
        camera_name: str,
        camera_config: CameraConfig,
        detector: Detector,
        *,
        run_id: str = "",
        counters: PersistedCounters | None = None,
        snapshots: SnapshotsConfig | bool | None = False,
    ) -> None:
        counters = counters or PersistedCounters()
        self.camera_name = camera_name
        self._tracker = Tracker(first_tracker_id=counters.last_tracker_id + 1)
        self._analyzer = SceneAnalyzer(
            camera_name, camera_config, detector.label_map, counters, run_id
        )
        self._analyzer.set_snapshots(snapshots)
        self._frame_factory = FrameFactory()
        self._last_result: FrameResult | None = None  # None before a frame, and after end_tracks
        self._build_stages(camera_config, detector)

    @property
    def counts(self) -> SceneCounts | None:
        """The current counts and line totals; None if `track` is false."""
        return self._analyzer.get_counts() if self._camera.track else None

    def process_frame(self, frame: Frame | Array, timestamp: float | None = None) -> FrameResult:
        """Process the next frame. Call `end_tracks` after the last one.

        `frame` is a (height, width, 3) uint8 RGB array or a `Frame`. `timestamp` is an array's
        capture time in seconds; it defaults to the previous one plus `1 / fps`. If inference
        raises `UnavailableError`, no track is updated, and the next frame may follow.
        """
        frame = self._frame_factory.create_frame(frame, timestamp, self._camera.fps)
        return self.process_detections(frame, self.detect_objects(frame, self.get_track_hints()))

    def get_track_hints(self) -> TrackHints:
        """Step 1 of `process_frame`: return the tracks' boxes. Call it once for each frame."""
        return self._tracker.schedule_hints()

    def detect_objects(self, frame: Frame, hints: TrackHints) -> RoiResult:
        """Step 2 of `process_frame`: run inference. Another thread may call `end_tracks`."""
        return self._roi_detector.detect_objects(frame, hints)

    def process_detections(self, frame: Frame, roi_result: RoiResult) -> FrameResult:
        """Step 3 of `process_frame`: filter, track and analyze the detections of step 2."""
        expired = self.expire_tracks(frame.monotonic_time, frame.unix_time)
        events = list(expired.events) if expired else []
        if self._camera.track:
            events += self._update_tracks(frame, roi_result)
            detections = self._get_visible_detections()
        else:
            detections = self._filter.filter_detections(roi_result.detections, frame.image.size)
        self._last_result = FrameResult(
            camera=self.camera_name,
            frame=frame,
            detections=detections,
            events=tuple(events),
            counts=self.counts,
            has_inference=roi_result.has_inference,
            rois=roi_result.rois,
            roi_scales=roi_result.roi_scales,
            display_image=roi_result.image,
            candidates=roi_result.detections,
            detection_filter=self._filter,
        )
        return self._last_result

    def apply_config(
        self,
        camera_config: CameraConfig,
        detector: Detector,
        *,
        snapshots: SnapshotsConfig | bool | None = False,
    ) -> FrameResult | None:
        """Change the config or the model. Tracks continue unless the new filters reject them.

        Returns the last frame's result under the new config, with the events that the change
        caused; or None if nothing changed or there is no such frame. `counts` can change even then.
        """
        self._analyzer.set_snapshots(snapshots)
        if (camera_config, detector) == (self._camera, self._detector):
            return None
        is_compatible = (
            detector.label_map == self._detector.label_map
            and camera_config.track == self._camera.track
        )
        result = self._last_result if is_compatible else self.end_tracks()
        self._build_stages(camera_config, detector)
        if result is None or result.is_final:
            self._analyzer.apply_config(camera_config, detector.label_map)
            return result and replace(result, counts=self.counts)
        frame_size = result.frame.image.size
        rejected = self._tracker.remove_tracks(lambda track: self._is_rejected(track, frame_size))
        events = self._analyzer.end_tracks(rejected, result.frame)
        events += self._analyzer.leave_removed_zones(camera_config, result.frame)
        self._analyzer.apply_config(camera_config, detector.label_map)
        return replace(
            result,
            detections=self._get_visible_detections() if camera_config.track else result.detections,
            events=tuple(events),
            counts=self.counts,
            has_inference=False,
            detection_filter=self._filter,
        )

    def restore_counters(self, counters: PersistedCounters) -> None:
        """Replace all line totals, so `PersistedCounters()` resets them. Ids never decrease."""
        tracker = self._tracker
        tracker.next_tracker_id = max(tracker.next_tracker_id, counters.last_tracker_id + 1)
        self._analyzer.restore_totals(counters)

    def expire_tracks(self, monotonic_time: float, unix_time: float) -> FrameResult | None:
        """Call `end_tracks` if no frame has been processed for the camera outage timeout."""
        if self._last_result is None:
            return None
        frame_interval = 1 / self._camera.fps if self._camera.fps else 0
        outage_seconds = monotonic_time - self._last_result.frame.monotonic_time
        if outage_seconds > CAMERA_OUTAGE_TIMEOUT_SECONDS + frame_interval:
            return self.end_tracks(monotonic_time, unix_time)
        return None

    def end_tracks(
        self, monotonic_time: float | None = None, unix_time: float | None = None
    ) -> FrameResult | None:
        """End all tracks, by default at the last frame's time, and return their final events.

        Returns None if no frame has been processed since the start or the previous call.
        """
        if self._last_result is None:
            return None
        last_frame, self._last_result = self._last_result.frame, None
        frame = replace(
            last_frame,
            monotonic_time=last_frame.monotonic_time if monotonic_time is None else monotonic_time,
            unix_time=last_frame.unix_time if unix_time is None else unix_time,
        )
        events = self._analyzer.end_tracks(self._tracker.remove_tracks(), frame)
        return FrameResult(
            camera=self.camera_name,
            frame=frame,
            detections=self._get_visible_detections(),
            events=tuple(events),
            counts=self.counts,
            is_final=True,
        )

    def _build_stages(self, camera_config: CameraConfig, detector: Detector) -> None:
        self._camera, self._detector = camera_config, detector
        self._tracker.fps = camera_config.fps
        self._filter = DetectionFilter(
            camera_config.detect, detector.label_map, camera_config.masks
        )
        self._roi_detector = RoiDetector(detector, camera_config, self._filter)

    def _update_tracks(self, frame: Frame, roi_result: RoiResult) -> list[Event]:
        observation = None
        if roi_result.has_inference:
            detections = self._filter.filter_detections(
                roi_result.detections, frame.image.size, ignore_score=True
            )
            min_scores = self._filter.get_min_scores(detections.class_ids)
            observation = Observation(detections, min_scores, roi_result.image)
        ended_tracks = self._tracker.update_tracks(frame, observation)
        frame = replace(frame, image=roi_result.image)  # snapshots show what the model received
        return self._analyzer.analyze_frame(frame, self._tracker.confirmed_tracks, ended_tracks)

    def _get_visible_detections(self) -> Detections:
        return self._tracker.get_visible_detections(self._detector.label_map)

    def _is_rejected(self, track: Track, frame_size: Size) -> bool:
        """Return whether the filters reject the track's last box, even at its highest score."""
        best = Detections(
            np.array([track.box]), np.array([track.top_score]), np.array([track.class_id])
        )
        return not len(self._filter.filter_detections(best, frame_size))
