"""Runs a model on an image, and returns boxes in that image's pixels."""

import contextlib
import math
import os
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import TracebackType
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np

from edged.config.detect import DetectConfig, TilesConfig
from edged.config.loader import RawConfig, validate_config, validate_labels
from edged.config.model import ModelConfig
from edged.config.schema import Config
from edged.core.boxes import compute_areas
from edged.core.detections import DecodeThresholds, Detections, concatenate_detections
from edged.core.image import Image, RgbImage, validate_rgb
from edged.core.types import Array, Size
from edged.detection.filters import DetectionFilter
from edged.detection.roi_packing import pack_dynamic_input, pack_fixed_input
from edged.detection.tiling import compute_tiles, merge_tile_detections
from edged.inference.backends.base import BackendError, InferenceBackend, run_inference
from edged.inference.backends.pool import BackendPool
from edged.inference.preprocess import compute_letterbox
from edged.models.loader import ModelVariants, create_backend_pool, load_model

# Worker threads spin for a millisecond after each inference, which dominates a shorter one.
_SINGLE_THREAD_MAX_SECONDS = 0.008
_SINGLE_THREAD_TRIAL_COUNT = 3
_CLASS_MAP_THRESHOLDS = DecodeThresholds(min_score=0.02, hierarchy_min_score=0.02, nms_iou=1)
_ROI_BUDGET_RATIO = 1.25  # of the square of the model's size

Result = TypeVar("Result")


class RegionDetections(NamedTuple):
    """Detections in frame pixels, with the regions on which the model ran."""

    detections: Detections
    roi_indices: Array  # (n,) the ROI of each detection
    rois: Array  # (m, 4) in frame pixels
    scales: Array  # (m,) model input pixels per frame pixel

    def select_rows(self, rows: Array) -> "RegionDetections":
        """Return the detections at `rows`, with all the ROIs."""
        return self._replace(detections=self.detections[rows], roi_indices=self.roi_indices[rows])


def concatenate_region_detections(parts: Sequence[RegionDetections]) -> RegionDetections:
    """Join one or more results of one frame."""
    if len(parts) == 1:
        return parts[0]
    detections, roi_indices, rois, scales = zip(*parts, strict=True)
    offsets = np.cumsum([0, *map(len, rois[:-1])]).repeat(list(map(len, detections)))
    return RegionDetections(
        concatenate_detections(detections),
        np.concatenate(roi_indices) + offsets,
        np.concatenate(rois),
        np.concatenate(scales),
    )


class Detector:
    """A loaded model with its inference backends. Every method is thread-safe.

    Create one with `from_file` or `from_config`, and close it or use it as a context manager.
    """

    def __init__(
        self,
        pool: BackendPool,
        model: ModelVariants,
        requested_size: int | None = None,
        detect_config: DetectConfig | None = None,
    ) -> None:
        self.pool, self.label_map = pool, model.label_map
        spec = model.models[0].spec
        self.long_side = requested_size or max(spec.input.size)
        self.max_roi_pixels = int(_ROI_BUDGET_RATIO * self.long_side**2)
        self.has_class_map = all(decoder.grid for decoder in spec.layout.decoders)
        self._model, self._input_spec, self._requested_size = model, spec.input, requested_size
        self._detect_config = detect_config or DetectConfig()
        self._filter = DetectionFilter(self._detect_config, self.label_map)
        self._min_seconds_per_pixel, self._inference_count = math.inf, 0

    @classmethod
    def from_file(cls, path: str | os.PathLike[str], **options: Any) -> Self:
        """Load the .tflite file at `path`.

        Each of `options` is a key of the `detect` section (`min_score`, `iou`, `labels`, `tiles`,
        ...) or else of the `model` section (`size`, `threads`, `device`, ...). `labels` selects
        the labels to report; `class_names` is `model.labels`, which names the model's classes.
        """
        detect = {key: options.pop(key) for key in DetectConfig.model_fields if key in options}
        if "class_names" in options:
            options["labels"] = options.pop("class_names")
        model = options | {"path": str(Path(path).absolute())}
        return cls.from_config(validate_config(RawConfig({"model": model, "detect": detect})))

    @classmethod
    def from_config(cls, config: Config) -> Self:
        """Load `config.model`, and check the labels that `config` names against it."""
        model = load_model(config.model)
        validate_labels(config, model.label_map)
        pool = create_backend_pool(model, config.model)
        return cls(pool, model, config.model.size, config.detect)

    @classmethod
    def from_model(
        cls, model: ModelVariants, config: ModelConfig, *, is_tpu_held: bool = False
    ) -> Self:
        """Open backends for a loaded model. `is_tpu_held`: another detector still has the TPU."""
        pool = create_backend_pool(model, config, is_tpu_held=is_tpu_held)
        return cls(pool, model, config.size)

    @property
    def name(self) -> str:
        """The file name, without its suffix, of the model variant that runs now."""
        return self._model.get_active_model(self.pool).path.stem

    def close(self) -> None:
        """Release the backends, including any Edge TPU."""
        self.pool.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, error_type: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self.close()

    def detect_objects(self, image: Array | str | os.PathLike[str]) -> Detections:
        """Return the objects that pass the `detect` filters, by descending score.

        `image` is a (height, width, 3) uint8 RGB array, or the path of an image file.
        """
        if isinstance(image, str | os.PathLike):
            from edged.sources.images import read_image

            rgb_image = read_image(Path(image))
        else:
            rgb_image = RgbImage(validate_rgb(image))
        tiles = self._detect_config.tiles
        detections = self.detect_frame(rgb_image, self._filter.thresholds, tiles=tiles)
        return self._filter.filter_detections(detections, rgb_image.size)

    def detect_frame(
        self,
        image: Image,
        thresholds: DecodeThresholds,
        *,
        tiles: TilesConfig | None = None,
        prefer_throughput: bool = False,
    ) -> Detections:
        """Return the unfiltered detections in all of `image`, by descending score.

        `prefer_throughput` selects a single-threaded backend, for when other frames are queued.
        """
        detections = self._detect_letterboxed(image, thresholds, prefer_throughput)
        if tiles is None:
            return detections
        tile_boxes = compute_tiles(image.size, tiles.size or self.long_side, tiles.overlap)
        if len(tile_boxes) == 1:
            return detections
        rgb = image.to_rgb(image.size)
        tile_detections = [
            self._detect_letterboxed(RgbImage(rgb[y0:y1, x0:x1]), thresholds, prefer_throughput)
            for x0, y0, x1, y1 in tile_boxes
        ]
        merged = merge_tile_detections(image.size, detections, tile_boxes, tile_detections)
        return replace(merged, label_map=self.label_map)

    def detect_regions(
        self, image: Image, rois: Array, scales: Array, thresholds: DecodeThresholds
    ) -> RegionDetections:
        """Run inference on `rois`, (n, 4) boxes in frame pixels, at (n,) `scales`.

        A scale is in model input pixels per frame pixel. The ROIs are enlarged to fill the input,
        and their scales are reduced if they would take more than `max_roi_pixels`.
        """

        def run_mosaic(rows: Array) -> RegionDetections:
            pixel_count = (compute_areas(rois[rows]) * scales[rows] ** 2).sum()
            with self.pool.acquire_backend(prefer_throughput=self._is_fast(pixel_count)) as backend:
                arguments = rois[rows], scales[rows], image.size
                if backend.capabilities.has_dynamic_shape:
                    mosaic = pack_dynamic_input(
                        *arguments, backend.spec.input.size_multiple, self.max_roi_pixels
                    )
                else:
                    mosaic = pack_fixed_input(*arguments, backend.spec.input.size)
                rgb = mosaic.render_input(image)
                detections = self._run_timed(backend, rgb, mosaic.input_size, (0, 0), thresholds)
            detections, roi_indices = mosaic.map_to_frame(detections)
            detections = replace(detections, label_map=self.label_map)
            return RegionDetections(detections, roi_indices, mosaic.rois, mosaic.scales)

        pixel_counts = compute_areas(rois) * scales**2
        groups = [np.arange(len(rois))]
        if not self.pool.has_dynamic_shape and pixel_counts.sum() > self.max_roi_pixels > 0:
            order = np.argsort(-pixel_counts)
            groups = [rows for rows in (order[::2], order[1::2]) if len(rows)]
        return concatenate_region_detections(
            [self._retry_on_fault(partial(run_mosaic, rows)) for rows in groups]
        )

    def compute_class_map(self, image: Image) -> Detections:
        """Return each grid cell with a non-negligible score as a box, with its top class."""
        return self._detect_letterboxed(image, _CLASS_MAP_THRESHOLDS, True, as_cells=True)

    def prefers_single_thread(self, frame_size: Size) -> bool:
        """Return whether a full-frame inference is too short to gain from more threads."""
        return self._is_fast(math.prod(self.get_input_size(frame_size)))

    def get_scaled_size(self, frame_size: Size) -> Size:
        """Return the size to which a full-frame pass scales the frame."""
        return compute_letterbox(frame_size, self._input_spec, self._requested_size).scaled_size

    def get_input_size(self, frame_size: Size) -> Size:
        """Return the size of a full-frame pass's input, with its padding."""
        return compute_letterbox(frame_size, self._input_spec, self._requested_size).input_size

    def _is_fast(self, pixel_count: float) -> bool:
        # One thread is tried first, since a second interpreter may never be needed.
        return (
            self._inference_count < _SINGLE_THREAD_TRIAL_COUNT
            or self._min_seconds_per_pixel * pixel_count < _SINGLE_THREAD_MAX_SECONDS
        )

    def _detect_letterboxed(
        self,
        image: Image,
        thresholds: DecodeThresholds,
        prefer_throughput: bool,
        *,
        as_cells: bool = False,
    ) -> Detections:
        def run_letterbox() -> Detections:
            with self.pool.acquire_backend(prefer_throughput=prefer_throughput) as backend:
                letterbox = compute_letterbox(image.size, backend.spec.input, self._requested_size)
                rgb, offset = image.to_rgb(letterbox.scaled_size), letterbox.padding_offset
                detections = self._run_timed(
                    backend, rgb, letterbox.input_size, offset, thresholds, as_cells=as_cells
                )
            return replace(letterbox.map_to_frame(detections), label_map=self.label_map)

        return self._retry_on_fault(run_letterbox)

    def _run_timed(
        self,
        backend: InferenceBackend,
        rgb: Array,
        input_size: Size,
        padding_offset: tuple[int, int],
        thresholds: DecodeThresholds,
        *,
        as_cells: bool = False,
    ) -> Detections:
        start_time = time.perf_counter()
        detections = run_inference(
            backend, rgb, input_size, padding_offset, thresholds, as_cells=as_cells
        )
        seconds_per_pixel = (time.perf_counter() - start_time) / math.prod(input_size)
        self._min_seconds_per_pixel = min(self._min_seconds_per_pixel, seconds_per_pixel)
        self._inference_count += 1
        return detections

    def _retry_on_fault(self, run: Callable[[], Result]) -> Result:
        # Each accelerator may fail once. After that the pool returns the CPU, or raises.
        for _ in self.pool.accelerators:
            with contextlib.suppress(BackendError):
                return run()
        return run()
