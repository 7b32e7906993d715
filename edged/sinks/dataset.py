"""Collects frames and their model-labelled objects as a YOLO data set."""

import threading
from collections import defaultdict
from functools import partial
from pathlib import Path

from edged.config.dataset import DatasetConfig
from edged.pipeline import FrameResult
from edged.sinks.sample_selector import SampleSelector, TrainingSample
from edged.storage.media_directory import format_media_stem
from edged.storage.write_queue import WriteQueue
from edged.storage.yolo_dataset import YoloDatasetWriter

_MAX_QUEUED_SAMPLES = 8  # each holds a full frame


class DatasetSink:
    """Selects frames from all cameras, and writes them in the background unless `blocking`."""

    def __init__(
        self, config: DatasetConfig, state_directory: Path, *, blocking: bool = False
    ) -> None:
        directory = config.directory or state_directory / "dataset"
        self._writer = YoloDatasetWriter(directory, config.megabytes)
        self._writes = WriteQueue(f"samples to {directory}", _MAX_QUEUED_SAMPLES, blocking=blocking)
        self._selectors: defaultdict[str, SampleSelector] = defaultdict(
            partial(SampleSelector, config.frames_per_hour)
        )
        self._lock = threading.Lock()

    @property
    def fault(self) -> str | None:
        """Why the last write failed, or None if it succeeded."""
        return self._writes.fault

    def handle_result(self, result: FrameResult) -> None:
        """Consider the frame for the data set."""
        with self._lock:
            sample = self._selectors[result.camera].select_sample(result)
        self._submit_sample(result.camera, sample)

    def write_image(self, name: str, sample: TrainingSample) -> None:
        """Write `sample` as `name`, without selection."""
        image = sample.frame.image
        self._writes.submit(partial(self._writer.write_sample, name, image, sample.labels))

    def end_stream(self, camera: str) -> None:
        """Write the pending frame of `camera`, and release its state."""
        with self._lock:
            selector = self._selectors.pop(camera, None)
        if selector:
            self._submit_sample(camera, selector.flush_sample())

    def close(self) -> None:
        """Write the pending frames."""
        for camera in list(self._selectors):
            self.end_stream(camera)
        self._writes.close()

    def _submit_sample(self, camera: str, sample: TrainingSample | None) -> None:
        if sample:
            self.write_image(format_media_stem(sample.frame.unix_time, camera), sample)
