"""Loads the files that the `model` section names, and creates their inference backends."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from edged.config.model import ModelConfig
from edged.core.errors import ConfigKeyError
from edged.core.labels import LABELS_HINT, LabelMap
from edged.inference.backends.cpu import create_cpu_backends, get_core_count
from edged.inference.backends.edgetpu import EdgeTpuBackend, is_edgetpu_available
from edged.inference.backends.edgetpu_process import find_edgetpu_python
from edged.inference.backends.pool import BackendPool
from edged.inference.interpreter import select_runtime
from edged.inference.specs import LoadedModel
from edged.models.analysis.protocol import AnalysisRequest
from edged.models.cache import load_analyzed_model
from edged.models.catalog import CATALOG, fetch_model
from edged.models.labels import load_configured_labels, resolve_label_map

_NO_TPU_MESSAGE = (
    "This model needs an Edge TPU, but {faults}. To run without one, set model.path to the "
    "uncompiled file and model.edgetpu_path to this one."
)
logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ModelVariants:
    """One model as a file for the CPU, a file for an Edge TPU, or both."""

    cpu: LoadedModel | None
    edgetpu: LoadedModel | None
    label_map: LabelMap

    @property
    def models(self) -> list[LoadedModel]:
        """The variants that exist, the CPU's first."""
        return [model for model in (self.cpu, self.edgetpu) if model]

    def get_active_model(self, pool: BackendPool) -> LoadedModel:
        """Return the variant that `pool` runs now."""
        return self.models[0 if pool.device == "cpu" else -1]


class _ModelPaths(NamedTuple):
    path: Path | None
    edgetpu_path: Path | None
    label_preset: str | None = None


def load_model(config: ModelConfig, *, is_tpu_held: bool = False) -> ModelVariants:
    """Download, analyze and validate the configured files.

    `is_tpu_held` means that this process already has a TPU open, so it cannot be probed.
    """
    runtime = select_runtime(config.runtime)
    paths = _resolve_paths(config, is_tpu_held)
    configured_labels = load_configured_labels(config, paths.label_preset)
    request = AnalysisRequest(
        runtime=runtime,
        optimize=config.optimize,
        hints=config.hints,
        label_count=len(configured_labels.names) or None,
        parents=configured_labels.parents,
        precision=config.precision,
    )
    cpu = load_analyzed_model(paths.path, request) if paths.path else None
    edgetpu = load_analyzed_model(paths.edgetpu_path, request) if paths.edgetpu_path else None
    if edgetpu and not edgetpu.spec.is_edgetpu:
        problem = "is not compiled for an Edge TPU. Run edgetpu_compiler on it."
        raise ConfigKeyError(("model", "edgetpu_path"), f"{edgetpu.path.name} {problem}")
    if cpu and cpu.spec.is_edgetpu:
        if edgetpu:
            problem = (
                "is compiled for an Edge TPU; with edgetpu_path, expected the uncompiled file."
            )
            raise ConfigKeyError(("model", "path"), f"{cpu.path.name} {problem}")
        cpu, edgetpu = None, cpu
    label_maps = [
        resolve_label_map(model.spec, configured_labels) for model in (cpu, edgetpu) if model
    ]
    class_counts = [label_map.class_count for label_map in label_maps]
    if len(set(class_counts) - {None}) > 1:
        problem = f"it has {class_counts[1]} classes, but model.path has {class_counts[0]}."
        raise ConfigKeyError(("model", "edgetpu_path"), problem)
    label_map = max(label_maps, key=lambda label_map: len(label_map.names))
    variants = ModelVariants(cpu, edgetpu, label_map)
    _validate_size(variants.models[0], config)
    return variants


def _resolve_paths(config: ModelConfig, is_tpu_held: bool) -> _ModelPaths:
    name, edgetpu_path = config.path, config.edgetpu_path
    if name is None and edgetpu_path is None:
        name = "mobiledet" if _is_tpu_expected(config, is_tpu_held) else "yolov8n"
    if name is None or Path(name).is_absolute():
        return _ModelPaths(Path(name) if name else None, edgetpu_path)
    path, entry = fetch_model(name), CATALOG[name]
    if edgetpu_path is None and entry.edgetpu_variant and config.device != ["cpu"]:
        edgetpu_path = fetch_model(entry.edgetpu_variant)
    return _ModelPaths(path, edgetpu_path, entry.label_preset)


def _is_tpu_expected(config: ModelConfig, is_tpu_held: bool) -> bool:
    if config.device != ["auto"]:
        return config.device != ["cpu"]
    # An installed TPU counts even if it is absent now: it may enumerate late after a boot.
    return is_tpu_held or bool(find_edgetpu_python(config)) or is_edgetpu_available(config)


def predict_active_model(variants: ModelVariants, config: ModelConfig) -> LoadedModel:
    """Return the variant that the daemon runs, without creating a backend for it."""
    has_choice = variants.cpu and variants.edgetpu and config.device != ["cpu"]
    return variants.models[-1 if has_choice and is_edgetpu_available(config) else 0]


def _validate_size(model: LoadedModel, config: ModelConfig) -> None:
    spec = model.spec
    exported_size = max(spec.input.size)
    if config.size in (None, exported_size) or spec.input.size_multiple:
        return
    if spec.is_edgetpu:
        reason = "it is compiled for an Edge TPU"
    elif not config.optimize:
        reason = "model.optimize is false"
    else:
        reason = spec.skip_reason or "its output layout has a fixed size"
    problem = f"{model.path.name} runs only at {exported_size}, not {config.size}, as {reason}."
    raise ConfigKeyError(("model", "size"), problem)


def create_backend_pool(
    variants: ModelVariants, config: ModelConfig, *, is_tpu_held: bool = False
) -> BackendPool:
    """Open the configured devices. Raises UnavailableError if none can run the model.

    With `is_tpu_held`, a missing TPU is no error: it opens once the old pool has released it.
    """
    devices = ["" if device == "auto" else device for device in config.device if device != "cpu"]
    if not devices and not variants.cpu:
        problem = "the model is compiled for an Edge TPU, and cannot run on the CPU."
        raise ConfigKeyError(("model", "device"), problem)
    cpu, edgetpu = variants.cpu, variants.edgetpu
    tpus = [EdgeTpuBackend(edgetpu, device, config) for device in devices] if edgetpu else []
    cpus = create_cpu_backends(cpu, config.threads or get_core_count()) if cpu else []
    pool = BackendPool([*tpus, *cpus], _NO_TPU_MESSAGE)
    for tpu in tpus:
        tpu.open()
    if pool.device is None and not is_tpu_held:
        error = pool.create_unavailable_error()
        pool.close()
        raise error

    for name, fault in pool.faults.items():
        logger.warning("Not using %s, as %s.", name, fault)
    if any(devices) and not edgetpu:
        logger.warning("No TPU is used: set model.edgetpu_path to a file compiled for it.")
    model = variants.get_active_model(pool)
    logger.info("Running %s (%s) on %s", model.path.name, model.spec.layout.name, pool.device)
    if model.spec.skip_reason and config.optimize:
        logger.info("The graph is not fully optimized, as %s.", model.spec.skip_reason)
    if model.spec.ignored_output:
        logger.info("The model's %s are ignored; edged reports boxes.", model.spec.ignored_output)
    if not variants.label_map.names:
        logger.warning("This model's labels are class ids. %s", LABELS_HINT)
    return pool
