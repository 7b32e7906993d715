"""The output of `edged inspect`, as JSON and as text."""

import textwrap

from edged.config.model import ModelConfig
from edged.core.types import Json, Size
from edged.inference.preprocess import compute_letterbox
from edged.inference.specs import InputSpec, LoadedModel, TensorSpec
from edged.models.loader import ModelVariants, predict_active_model
from edged.models.precision_report import format_precision, serialize_precision

_EXAMPLE_FRAME_SIZE = Size(1280, 720)
_MAX_SHOWN_LABELS = 100
_LINE_WIDTH, _TITLE_WIDTH = 100, 15


def serialize_model(variants: ModelVariants, config: ModelConfig) -> Json:
    """Return the `inspect --json` object. Its keys are public.

    The top level describes the file that runs. With two files, each also has a key of its own.
    """
    files = [_serialize_file(model, config) for model in variants.models]
    cpu_file, edgetpu_file = files if len(files) == 2 else (None, None)
    return _serialize_file(predict_active_model(variants, config), config) | {
        "classes": variants.label_map.class_count,
        "labels": list(variants.label_map.names),
        "edgetpu_twin": edgetpu_file,
        "cpu_fallback": cpu_file,
    }


def _serialize_file(model: LoadedModel, config: ModelConfig) -> Json:
    spec, preprocess = model.spec, model.spec.input.preprocess
    return {
        "file": str(model.path),
        "sha256": model.sha256,
        "runtime": _get_runtime_name(model),
        "edgetpu": spec.is_edgetpu,
        "input": _serialize_tensor(spec.exported_input),
        "outputs": list(map(_serialize_tensor, spec.exported_outputs)),
        "layout": str(spec.layout.name),
        "why": spec.layout_reason,
        "pixels": {
            "mean": list(preprocess.mean),
            "std": list(preprocess.std),
            "bgr": preprocess.bgr,
            "stretch": preprocess.stretch,
        },
        "ignored_output": spec.ignored_output,
        "rewrites": list(map(str, spec.applied_passes)),
        "not_rewritten": _get_skip_reason(model, config),
        **serialize_precision(spec),
        "input_for_720p": list(_compute_example_input_size(model, config)),
    }


def _serialize_tensor(tensor: TensorSpec) -> Json:
    return {
        "shape": list(tensor.shape),
        "dtype": tensor.dtype,
        "scale": tensor.scale,
        "zero_point": tensor.zero_point,
    }


def format_model(variants: ModelVariants, config: ModelConfig) -> str:
    """Return the `inspect` text: one titled row per property."""
    model = predict_active_model(variants, config)
    other_path = next((str(each.path) for each in variants.models if each is not model), None)
    spec, label_map = model.spec, variants.label_map
    device = "an Edge TPU" if spec.is_edgetpu else "the CPU"
    sizes = (*_EXAMPLE_FRAME_SIZE, *_compute_example_input_size(model, config))
    rows = {
        "File": str(model.path),
        "Runs on": f"{device}, with {_get_runtime_name(model)}",
        "CPU fallback" if spec.is_edgetpu else "Edge TPU file": other_path,
        "Input": str(spec.exported_input),
        "Outputs": "; ".join(map(str, spec.exported_outputs)),
        "Layout": f"{spec.layout.name}: {spec.layout_reason}",
        "Ignored": spec.ignored_output and f"its {spec.ignored_output}; edged reports only boxes",
        "Preprocessing": _format_preprocessing(spec.input),
        "Optimizations": "; ".join(spec.applied_passes) or "none",
        "Skipped": _get_skip_reason(model, config),
        "Precision": format_precision(spec),
        "Size": "a {}x{} frame runs at {}x{}".format(*sizes),
        "Classes": str(label_map.class_count or "not declared by the file"),
        "Labels": _format_labels(label_map.names),
    }
    return "\n".join(
        textwrap.fill(
            text,
            _LINE_WIDTH,
            initial_indent=title.ljust(_TITLE_WIDTH),
            subsequent_indent=" " * _TITLE_WIDTH,
            break_long_words=False,
            break_on_hyphens=False,
        )
        for title, text in rows.items()
        if text
    )


def _format_preprocessing(input_spec: InputSpec) -> str:
    preprocess = input_spec.preprocess
    mean, std = (
        ", ".join(f"{value:g}" for value in values) for values in (preprocess.mean, preprocess.std)
    )
    color = "gray" if input_spec.channel_count == 1 else "BGR" if preprocess.bgr else "RGB"
    resize = "stretched" if preprocess.stretch else "letterboxed"
    return f"{color}, (pixel - {mean}) / {std}, {resize}"


def _format_labels(names: tuple[str, ...]) -> str:
    if not names:
        return "class ids; name them with model.labels"
    suffix = ", ... (--json lists all)" if len(names) > _MAX_SHOWN_LABELS else ""
    return ", ".join(names[:_MAX_SHOWN_LABELS]) + suffix


def _get_runtime_name(model: LoadedModel) -> str:
    return model.runtime.replace("_", "-")


def _get_skip_reason(model: LoadedModel, config: ModelConfig) -> str | None:
    return model.spec.skip_reason if config.optimize else "model.optimize is false"


def _compute_example_input_size(model: LoadedModel, config: ModelConfig) -> Size:
    return compute_letterbox(_EXAMPLE_FRAME_SIZE, model.spec.input, config.size).input_size
