"""Frame rate reduction."""

# A slightly early frame is accepted, or jitter would halve a rate equal to the source's.
_MAX_JITTER_SECONDS = 0.015
_MAX_JITTER_FRACTION = 0.2  # of the sampling interval


class FrameSampler:
    """Selects frames at `fps` by their timestamps. An `fps` of 0 selects every frame."""

    def __init__(self, fps: float) -> None:
        self._interval_seconds = 1 / fps if fps else 0.0
        self._tolerance_seconds = min(
            _MAX_JITTER_FRACTION * self._interval_seconds, _MAX_JITTER_SECONDS
        )
        self._due_time = float("-inf")

    def should_sample(self, time_seconds: float) -> bool:
        """Return whether the frame at `time_seconds` is selected. Call it once for each frame."""
        if time_seconds < self._due_time - self._tolerance_seconds:
            return False
        is_on_schedule = time_seconds < self._due_time + self._interval_seconds
        start_time = self._due_time if is_on_schedule else time_seconds
        self._due_time = start_time + self._interval_seconds
        return True
