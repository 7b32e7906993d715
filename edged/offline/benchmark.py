"""Measures the inference speed of a model on this device."""

import platform
import statistics
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import pairwise, product

from edged.config.model import ModelConfig, Precision
from edged.core.detections import DecodeThresholds
from edged.core.errors import PermanentError
from edged.core.image import RgbImage
from edged.core.types import Array, Json, Size
from edged.inference.backends.base import InferenceBackend, run_inference
from edged.inference.backends.cpu import CpuBackend, get_core_count
from edged.inference.hardware import describe_hardware
from edged.inference.interpreter import get_installed_version
from edged.inference.preprocess import compute_letterbox
from edged.inference.specs import LoadedModel
from edged.inference.tensors import OutputTensor
from edged.models.loader import ModelVariants, create_backend_pool, load_model, predict_active_model
from edged.models.precision_report import serialize_precision

STAGES = ("scale", "input", "model", "decode")
_DEFAULT_SIZES_PX = (320, 416, 512, 640)
_MIN_RUN_COUNT, _MIN_DURATION_SECONDS = 3, 0.5  # for each configuration, after one warm-up run
_REPORTED_PACKAGES = (
    "edged",
    "ai-edge-litert",
    "tflite-runtime",
    "numpy",
    "opencv-python-headless",
    "av",
)
_HEADROOM_FACTOR = 1.5  # for video decoding and thermal throttling


@dataclass(frozen=True)
class Timing:
    """The median time of each stage, for one configuration."""

    is_optimized: bool
    long_side_px: int
    thread_count: int
    device: str
    model: LoadedModel
    stage_milliseconds: dict[str, float]  # by the names in STAGES

    @property
    def fps(self) -> float:
        return 1000 / sum(self.stage_milliseconds.values())


def serialize_timing(timing: Timing) -> Json:
    """Return one line of `edged bench --json`. Each line is a complete report."""
    return {
        "optimize": timing.is_optimized,
        "size": timing.long_side_px,
        "threads": timing.thread_count,
        "device": timing.device,
        "stages": timing.stage_milliseconds,
        "fps": timing.fps,
        "model": {
            "file": timing.model.path.name,
            "sha256": timing.model.sha256,
            "runtime": timing.model.runtime.replace("_", "-"),
            "rewrites": list(map(str, timing.model.spec.applied_passes)),
            **serialize_precision(timing.model.spec),
        },
        "system": describe_system(),
    }


def describe_system() -> Json:
    """Return the hardware and the software versions. It contains no host name or path."""
    hardware = describe_hardware()
    try:
        os_name = platform.freedesktop_os_release()["PRETTY_NAME"]
    except OSError:
        os_name = None
    return {
        "architecture": hardware.architecture,
        "board": hardware.board,
        "chip": hardware.chip,
        "features": list(hardware.features),
        "cores": get_core_count(),
        "memory_mib": hardware.memory_mib,
        "os": os_name,
        "kernel": platform.release(),
        "versions": {
            "python": platform.python_version(),
            **{package: get_installed_version(package) for package in _REPORTED_PACKAGES},
        },
    }


class _TimedBackend:
    """Wraps a backend, and records the time at which each stage begins."""

    def __init__(self, backend: InferenceBackend) -> None:
        self.spec, self.name, self.fault = backend.spec, backend.name, backend.fault
        self.capabilities = backend.capabilities
        self.timestamps: list[float] = []
        self._backend = backend

    def record_timestamp(self) -> None:
        self.timestamps.append(time.perf_counter())

    def get_input_tensor(self, input_size: Size) -> Array:
        self.record_timestamp()
        return self._backend.get_input_tensor(input_size)

    def invoke(self) -> list[OutputTensor]:
        self.record_timestamp()
        outputs = self._backend.invoke()
        self.record_timestamp()
        return outputs

    def close(self) -> None:
        self._backend.close()


def run_benchmarks(
    config: ModelConfig, sizes_px: Sequence[int], rgb: Array, thresholds: DecodeThresholds
) -> Iterator[Timing]:
    """Time the frame `rgb` as exported and optimized, at each size, on one core and on all."""
    for optimize in (False, True):
        precision = config.precision if optimize else Precision.AUTO
        variant_config = config.model_copy(
            update={"optimize": optimize, "size": None, "precision": precision}
        )
        try:
            variants = load_model(variant_config)
        except PermanentError:
            if optimize:
                raise
            continue  # this file works only when optimized
        input_spec = predict_active_model(variants, config).spec.input
        exported_size = max(input_spec.size)
        default_sizes = {*_DEFAULT_SIZES_PX, exported_size, config.size or exported_size}
        sizes = sorted(sizes_px or default_sizes) if input_spec.size_multiple else [exported_size]
        thread_counts = sorted({1, config.threads or get_core_count()})
        for size, thread_count in product(sizes, thread_counts):
            run_config = variant_config.model_copy(update={"size": size, "threads": thread_count})
            yield (timing := _measure_timing(variants, run_config, rgb, thresholds))
            if timing.device != CpuBackend.name:
                break  # an accelerator has one input size and no threads


def _measure_timing(
    variants: ModelVariants, config: ModelConfig, rgb: Array, thresholds: DecodeThresholds
) -> Timing:
    runs: list[list[float]] = []  # seconds for each stage
    with closing(create_backend_pool(variants, config)) as pool, pool.acquire_backend() as backend:
        letterbox = compute_letterbox(RgbImage(rgb).size, backend.spec.input, config.size)
        while len(runs) <= _MIN_RUN_COUNT or sum(map(sum, runs[1:])) < _MIN_DURATION_SECONDS:
            timed_backend = _TimedBackend(backend)
            timed_backend.record_timestamp()
            scaled_rgb = RgbImage(rgb).to_rgb(letterbox.scaled_size)
            detections = run_inference(
                timed_backend,
                scaled_rgb,
                letterbox.input_size,
                letterbox.padding_offset,
                thresholds,
            )
            letterbox.map_to_frame(detections)
            timed_backend.record_timestamp()
            runs.append([end - start for start, end in pairwise(timed_backend.timestamps)])
        device = pool.device or CpuBackend.name
        model = variants.get_active_model(pool)
    medians = (1000 * statistics.median(seconds) for seconds in zip(*runs[1:], strict=True))
    stages = dict(zip(STAGES, medians, strict=True))
    return Timing(
        config.optimize, max(letterbox.scaled_size), config.threads or 1, device, model, stages
    )


def format_recommendation(timings: Sequence[Timing], required_fps: float) -> str:
    """Return YAML for the largest size that sustains `required_fps` on full frames."""
    optimized = [timing for timing in timings if timing.is_optimized]
    sufficient = [timing for timing in optimized if timing.fps >= _HEADROOM_FACTOR * required_fps]
    if sufficient:
        best = max(sufficient, key=lambda timing: (timing.long_side_px, timing.fps))
        comment = f"This sustains {required_fps:g} FPS over all cameras."
    else:
        best = max(optimized, key=lambda timing: timing.fps)
        expected_fps = best.fps / _HEADROOM_FACTOR
        comment = f"In busy scenes expect {expected_fps:.1f} FPS, not {required_fps:g}."
    has_several_sizes = len({timing.long_side_px for timing in optimized}) > 1
    setting = f"size: {best.long_side_px}" if has_several_sizes else "optimize: true"
    return f"# {comment}\nmodel:\n  {setting}"
