"""Detection without tracking on every frame of image and video files, on all cores."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from edged.config.camera import CameraConfig
from edged.core.errors import SourceError
from edged.core.image import encode_jpeg
from edged.core.types import Array
from edged.detection.detector import Detector
from edged.detection.filters import DetectionFilter
from edged.pipeline import FrameResult
from edged.sinks.annotators import draw_class_map, draw_detections
from edged.sinks.dataset import DatasetSink
from edged.sinks.sample_selector import TrainingSample
from edged.sinks.video_writer import VideoWriter, prepare_output_file
from edged.sources import images, video
from edged.sources.base import LazyFrame, retrieve_frame
from edged.utils.parallel import map_parallel

_MAX_LOGGED_SUFFIXES = 5
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class BatchResult:
    """The detections of one frame of one file."""

    path: Path
    frame_result: FrameResult  # a still image's frame index counts the still images
    annotated_rgb: Array | None  # (height, width, 3)


@dataclass(frozen=True)
class _Task:
    path: Path
    index: int
    lazy_frame: LazyFrame


def list_input_files(inputs: Sequence[Path], output_directories: Sequence[Path] = ()) -> list[Path]:
    """Expand each directory in `inputs`, recursively, to its images and videos.

    Hidden files are omitted, and so is an output directory unless the input is inside it. Other
    files that are skipped are counted in the log.
    """
    paths: list[Path] = []
    for input_path in inputs:
        if not input_path.is_dir():
            paths.append(input_path)
            continue
        excluded = [path for path in output_directories if not _is_inside(input_path, path)]
        visible_paths = images.sort_naturally(
            path
            for path in input_path.rglob("*")
            if not path.is_dir()
            and not any(part.startswith(".") for part in path.relative_to(input_path).parts)
            and not any(_is_inside(path, directory) for directory in excluded)
        )
        suffixes = images.IMAGE_SUFFIXES | video.VIDEO_SUFFIXES
        media_paths = [path for path in visible_paths if path.suffix.lower() in suffixes]
        if skipped := Counter(
            path.suffix.lower() for path in visible_paths if path.suffix.lower() not in suffixes
        ):
            counts = ", ".join(
                f"{count} {suffix or 'without a suffix'}"
                for suffix, count in skipped.most_common(_MAX_LOGGED_SUFFIXES)
            )
            log.warning(
                "%s: skipped %d files that are not images or videos (%s)",
                input_path,
                skipped.total(),
                counts,
            )
        if not media_paths:
            raise SourceError(f"{input_path}: contains no images or videos.")
        paths += media_paths
    return paths


def _is_inside(path: Path, directory: Path) -> bool:
    return path.resolve().is_relative_to(directory.resolve())


class BatchDetector:
    """Applies one camera's orientation and filters. An unreadable file is logged and counted."""

    def __init__(
        self,
        camera_name: str,
        camera_config: CameraConfig,
        detector: Detector,
        *,
        annotate: bool = False,
        class_map: bool = False,
    ) -> None:
        self.failure_count, self._camera_name = 0, camera_name
        self._camera_config, self._detector = camera_config, detector
        self._filter = DetectionFilter(
            camera_config.detect, detector.label_map, camera_config.masks
        )
        self._annotate, self._class_map = annotate, class_map

    def process_files(self, paths: Sequence[Path]) -> Iterator[BatchResult]:
        """Yield a result for each frame, in order."""
        worker_count = self._detector.pool.max_concurrency
        return filter(None, map_parallel(self._run_task, self._list_tasks(paths), worker_count))

    def _list_tasks(self, paths: Sequence[Path]) -> Iterator[_Task]:
        image_count = 0
        for path in paths:
            if images.is_image_path(path):
                yield _Task(path, image_count, LazyFrame(partial(images.read_image, path)))
                image_count += 1
                continue
            source_config = self._camera_config.model_copy(update={"source": str(path.absolute())})
            try:
                for index, lazy_frame in enumerate(video.read_frames(source_config)):
                    yield _Task(path, index, lazy_frame)
            except SourceError as error:
                self._report_failure(error)

    def _run_task(self, task: _Task) -> BatchResult | None:
        seconds = task.lazy_frame.timestamp_seconds or 0
        try:
            frame = retrieve_frame(
                task.lazy_frame, self._camera_config, task.index, seconds, seconds
            )
        except SourceError as error:
            self._report_failure(error)
            return None
        if frame is None:
            return None
        image, tiles = frame.image, self._camera_config.detect.tiles
        candidates = self._detector.detect_frame(
            image, self._filter.thresholds, tiles=tiles, prefer_throughput=True
        )
        detections = self._filter.filter_detections(candidates, image.size)
        annotated_rgb = None
        if self._annotate:
            annotated_rgb = image.to_rgb(image.size).copy()
            if self._class_map:
                draw_class_map(annotated_rgb, self._detector.compute_class_map(image))
            draw_detections(annotated_rgb, detections)
        frame_result = FrameResult(
            self._camera_name,
            frame,
            detections,
            has_inference=True,
            candidates=candidates,
            detection_filter=self._filter,
        )
        return BatchResult(task.path, frame_result, annotated_rgb)

    def _report_failure(self, error: SourceError) -> None:
        self.failure_count += 1
        log.error("%s", error)


class AnnotationWriter:
    """Writes annotated frames to a directory: a JPEG per image, and an MP4 per video."""

    def __init__(self, output_directory: Path, input_paths: Sequence[Path]) -> None:
        self._output_directory = output_directory
        self._reserved_paths = {path.resolve() for path in input_paths}
        self._video_writer: VideoWriter | None = None

    def write_result(self, result: BatchResult) -> None:
        """Write `result.annotated_rgb`."""
        assert result.annotated_rgb is not None
        if images.is_image_path(result.path):
            with prepare_output_file(path := self._reserve_path(result.path, ".jpg")):
                path.write_bytes(encode_jpeg(result.annotated_rgb))
            return
        frame = result.frame_result.frame
        if frame.index == 0 or self._video_writer is None:
            self.close()
            self._video_writer = VideoWriter(self._reserve_path(result.path, ".mp4"))
        self._video_writer.write_frame(result.annotated_rgb, frame.monotonic_time)

    def close(self) -> None:
        """Finalize the current video, if any."""
        if self._video_writer:
            self._video_writer.close()

    def _reserve_path(self, input_path: Path, suffix: str) -> Path:
        """Return an output path that is neither an input nor an earlier output."""
        path, copy_number = self._output_directory / f"{input_path.stem}{suffix}", 1
        while path.resolve() in self._reserved_paths:
            copy_number += 1
            path = self._output_directory / f"{input_path.stem}-{copy_number}{suffix}"
        self._reserved_paths.add(path.resolve())
        return path


class LabelWriter:
    """Adds every still image, and the selected frames of each video, to a YOLO data set."""

    def __init__(self, sink: DatasetSink) -> None:
        self._sink = sink
        self._video_path: Path | None = None

    def write_result(self, result: BatchResult) -> None:
        """Write or consider the frame. Samples are named after their file."""
        frame_result = result.frame_result
        if self._video_path not in (None, result.path):
            self.close()
        if images.is_image_path(result.path):
            sample = TrainingSample(frame_result.frame, frame_result.detections)
            self._sink.write_image(result.path.stem, sample)
        else:
            self._video_path = result.path
            self._sink.handle_result(replace(frame_result, camera=result.path.stem))

    def close(self) -> None:
        """Write the pending frame of the current video."""
        if self._video_path:
            self._sink.end_stream(self._video_path.stem)
        self._video_path = None
