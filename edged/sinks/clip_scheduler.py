"""Decides from one camera's results when clips start and end. It performs no I/O."""

from dataclasses import dataclass, replace

from edged.analytics.events import EventType
from edged.config.clips import ClipsConfig
from edged.pipeline import FrameResult
from edged.storage.media_directory import format_media_stem

CLIP_SUFFIX = ".mp4"
_MIN_NAME_INTERVAL_SECONDS = 1  # the resolution of the time in a file name


@dataclass
class Clip:
    """A time range to record, in monotonic seconds. The scheduler and the writer share it."""

    name: str
    start_time: float
    end_time: float  # moves later while objects are active
    is_finished: bool = False  # set by the scheduler: `end_time` is final
    is_interrupted: bool = False  # set by the writer: the file cannot be continued


class ClipScheduler:
    """Records while a visible object is active: from `appeared` or `moved` until `stopped`."""

    def __init__(self, config: ClipsConfig) -> None:
        self.clip: Clip | None = None  # the clip in progress
        self._config = config
        self._trigger_time = 0.0  # monotonic; the time in the name of `clip`
        self._active_ids: set[int] = set()
        self._clip_names: dict[int, str] = {}  # by tracker id: the last clip that shows the object

    def update_clip(self, result: FrameResult) -> FrameResult:
        """Start, extend or finish `clip`. Returns `result` with the `clip` of each event set."""
        frame, config = result.frame, self._config
        now = first_seen_time = frame.monotonic_time
        for event in result.events:
            if event.type is EventType.GONE or event.object.is_stationary:
                self._active_ids.discard(event.object.tracker_id)
            else:
                self._active_ids.add(event.object.tracker_id)
            if event.type is EventType.APPEARED:  # confirmation takes a few frames
                age_seconds = frame.unix_time - event.object.start_time
                first_seen_time = min(first_seen_time, now - age_seconds)
        tracker_ids = result.detections.tracker_ids
        visible_ids = set() if tracker_ids is None else self._active_ids & set(tracker_ids.tolist())
        visible_ids |= {e.object.tracker_id for e in result.events if e.type is EventType.APPEARED}

        start_time = first_seen_time - config.pre_seconds
        if clip := self.clip:
            is_too_long = now - clip.start_time >= config.pre_seconds + config.max_seconds
            is_split_due = is_too_long or clip.is_interrupted
            if (
                visible_ids
                and is_split_due
                and now - self._trigger_time >= _MIN_NAME_INTERVAL_SECONDS
            ):
                clip.end_time, start_time = now, now  # the next clip needs no pre-roll
                self.finish_clip()
            elif result.is_final or (now > clip.end_time and not visible_ids):
                self.finish_clip()
        if visible_ids:
            if self.clip is None:
                stem = format_media_stem(frame.unix_time, result.camera, str(min(visible_ids)))
                self.clip, self._trigger_time = Clip(stem + CLIP_SUFFIX, start_time, now), now
            self.clip.end_time = max(
                now + config.post_seconds, self._trigger_time + _MIN_NAME_INTERVAL_SECONDS
            )
            self._clip_names |= dict.fromkeys(visible_ids, self.clip.name)
        return self._set_clip_names(result) if result.events else result

    def finish_clip(self) -> None:
        """Finish the clip in progress, if any."""
        if self.clip:
            self.clip.is_finished = True
        self.clip = None

    def _set_clip_names(self, result: FrameResult) -> FrameResult:
        events = tuple(
            replace(event, clip=self._clip_names.get(event.object.tracker_id))
            for event in result.events
        )
        for event in events:
            if event.type is EventType.GONE:
                self._clip_names.pop(event.object.tracker_id, None)
        return replace(result, events=events)
