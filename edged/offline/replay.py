"""Runs a recording through the daemon's pipeline, on the recording's own timestamps."""

import os
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, nullcontext
from datetime import datetime
from pathlib import Path

from edged.config.camera import CameraConfig
from edged.config.loader import DEFAULT_CAMERA, validate_labels
from edged.config.schema import Config
from edged.core.errors import ConfigError, format_suggestion
from edged.core.types import Json
from edged.detection.detector import Detector
from edged.pipeline import FrameResult, Pipeline
from edged.sinks.annotators import draw_detections, draw_regions
from edged.sinks.base import Sink
from edged.sinks.clips import ClipRecorder
from edged.sinks.dataset import DatasetSink
from edged.sinks.messages import Message, ResultSerializer
from edged.sinks.snapshots import SnapshotWriter
from edged.sinks.video_writer import VideoWriter
from edged.sources.base import retrieve_frame
from edged.sources.factory import open_source
from edged.sources.sampler import FrameSampler

_RUN_ID = "replay"  # a constant keeps event ids reproducible


def process_video(
    path: str | os.PathLike[str],
    config: Config | None = None,
    *,
    camera: str | None = None,
    detector: Detector | None = None,
    start_time: datetime | None = None,
) -> Generator[FrameResult, None, None]:
    """Yield a result for each processed frame of a video file or a directory of images.

    A last result, with `is_final` set, ends the remaining tracks. Nothing is published or stored.

    Args:
        path: The recording. It replaces the camera's `source`.
        config: The result of `load_config`. Default: the default config.
        camera: The camera whose settings apply. Required if `config` has several.
        detector: Used in place of `config.model`. The caller closes it.
        start_time: The time of the first frame; local time if naive. Default: the Unix epoch.

    Raises:
        EdgedError: During iteration, if the camera, the model or the recording is invalid.
    """
    config = config or Config()
    camera_name = _select_camera(config, camera)
    source = str(Path(path).absolute())
    camera_config = config.cameras.get(camera_name) or CameraConfig(
        source=source, detect=config.detect
    )
    camera_config = camera_config.model_copy(update={"source": source})
    config = config.model_copy(update={"cameras": {camera_name: camera_config}})
    with nullcontext(detector) if detector else Detector.from_config(config) as active_detector:
        validate_labels(config, active_detector.label_map)
        start_unix_time = start_time.timestamp() if start_time else 0
        yield from Replay(config, camera_name, active_detector, start_unix_time).generate_results()


def _select_camera(config: Config, camera: str | None) -> str:
    names = list(config.cameras)
    if camera and names and camera not in names:
        raise ConfigError(f'There is no camera "{camera}".{format_suggestion(camera, names)}')
    if not camera and len(names) > 1:
        raise ConfigError(f"The config has several cameras ({', '.join(names)}). Pass `camera`.")
    return camera or next(iter(names), DEFAULT_CAMERA)


class Replay:
    """One pass over the file or directory that is the `source` of `camera_name`."""

    def __init__(
        self, config: Config, camera_name: str, detector: Detector, start_unix_time: float = 0
    ) -> None:
        self._start_unix_time = start_unix_time
        self._camera_name, self._camera_config = camera_name, config.cameras[camera_name]
        self._topic_root = config.topic_root
        self._pipeline = Pipeline(
            camera_name,
            self._camera_config,
            detector,
            run_id=_RUN_ID,
            snapshots=config.snapshots,
        )

    def generate_results(self, recorder: ClipRecorder | None = None) -> Iterator[FrameResult]:
        """Yield the result of each frame sampled at the camera's `fps`, then the final result."""
        sampler, seconds = FrameSampler(self._camera_config.fps), 0.0
        with closing(open_source(self._camera_config)) as source:
            for index, lazy_frame in enumerate(source):
                seconds = lazy_frame.timestamp_seconds or 0.0
                unix_time = self._start_unix_time + seconds
                if recorder:
                    for packet in lazy_frame.packets:
                        recorder.packet_buffer.append_packet(packet, seconds)
                if sampler.should_sample(seconds) and (
                    frame := retrieve_frame(
                        lazy_frame, self._camera_config, index, seconds, unix_time
                    )
                ):
                    yield self._pipeline.process_frame(frame)
        if final_result := self._pipeline.end_tracks(seconds, self._start_unix_time + seconds):
            yield final_result

    def generate_messages(
        self, sinks: Sequence[Sink] = (), recorder: ClipRecorder | None = None
    ) -> Iterator[Json]:
        """Yield the topic and payload of each MQTT message, and pass each result to `sinks`."""
        serializer = ResultSerializer(self._camera_name)
        yield from map(self._format_message, serializer.serialize_state(self._pipeline.counts))
        results = self.generate_results(recorder)
        for result in map(recorder.attach_clip, results) if recorder else results:
            yield from map(self._format_message, serializer.serialize_result(result))
            for sink in sinks:
                sink.handle_result(result)

    def _format_message(self, message: Message) -> Json:
        payload = message.payload
        if isinstance(payload, bytes):
            payload = f"({len(payload)} bytes of JPEG)"
        return {"topic": f"{self._topic_root}/{message.topic}", "payload": payload}


def create_file_sinks(config: Config) -> list[Sink]:
    """Return the blocking sinks for the snapshots and the data set that `config` enables."""
    sinks: list[Sink] = []
    if (snapshots := config.snapshots) and snapshots.folder:
        sinks.append(SnapshotWriter(snapshots.folder, snapshots.megabytes, blocking=True))
    if config.dataset:
        sinks.append(DatasetSink(config.dataset, config.state_dir, blocking=True))
    return sinks


class AnnotatedVideoSink:
    """Writes each frame with its boxes, ids, zones and lines. It blocks, so it is offline only."""

    def __init__(self, path: Path, camera_config: CameraConfig) -> None:
        self._writer, self._camera_config = VideoWriter(path), camera_config

    def handle_result(self, result: FrameResult) -> None:
        """Append the annotated frame."""
        if result.is_final:
            return
        image = result.frame.image
        rgb = image.to_rgb(image.size).copy()
        draw_regions(rgb, self._camera_config, result.counts)
        draw_detections(rgb, result.detections)
        self._writer.write_frame(rgb, result.frame.monotonic_time)

    def close(self) -> None:
        """Finalize the file."""
        self._writer.close()
