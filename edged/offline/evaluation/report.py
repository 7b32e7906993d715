"""Formats evaluation results as text, as JSON and as a plot."""

import math
import os
from collections.abc import Sequence
from pathlib import Path

import yaml

from edged.config.detect import ALL_LABELS
from edged.core.types import Json
from edged.offline.evaluation.dataset import Dataset
from edged.offline.evaluation.metrics import PrecisionRecallCurve
from edged.offline.evaluation.scoring import EvaluationResult
from edged.sinks.video_writer import prepare_output_file

_MIN_RELIABLE_OBJECT_COUNT = 10
_MAX_PLOTTED_LABELS = 8


def serialize_result(result: EvaluationResult, dataset: Dataset) -> Json:
    """Return one line of `eval --json`."""
    return {
        "model": result.model_name,
        "size": result.size,
        "map": round(result.map, 2),
        "map50": round(result.map50, 2),
        "recall_at_p95": round(result.recall_at_target_precision, 2),
        "ms_per_frame": round(result.milliseconds_per_frame, 2),
        "images": len(dataset.samples),
        "split": dataset.split,
        "labels": {curve.label: _serialize_curve(curve) for curve in result.curves},
    }


def _serialize_curve(curve: PrecisionRecallCurve) -> Json:
    fields: Json = {"objects": curve.object_count}
    if point := curve.find_best_f1():
        fields |= {
            "min_score": point.min_score,
            "f1": point.f1,
            "precision": point.precision,
            "recall": point.recall,
        }
    if point := curve.find_target_precision():
        fields["p95"] = {"min_score": point.min_score, "recall": point.recall}
    return fields


def format_dataset(dataset: Dataset) -> str:
    """Return one line that states which images are evaluated."""
    directory = os.path.commonpath([sample.image_path.parent for sample in dataset.samples])
    split = f" (the {dataset.split} split)" if dataset.split else ""
    text = f"{len(dataset.samples)} images in {directory}{split}: {dataset.object_count} objects"
    if dataset.label_source.is_file():
        text += f", from {dataset.label_source.name}"
    if dataset.unlabelled_count:
        text += f"; {dataset.unlabelled_count} images have no label file and count as empty"
    return text


def format_results(results: Sequence[EvaluationResult]) -> str:
    """Return a table of `results`, followed by a config fragment for each."""
    width = max(len("model"), *(len(result.model_name) for result in results))
    lines = [f"{'model':{width}}  size  mAP50-95  mAP50  recall@P95  ms/frame"]
    lines += [
        f"{result.model_name:{width}}  {result.size:4}  {result.map:8.1f}  {result.map50:5.1f}"
        f"  {result.recall_at_target_precision:10.1f}  {result.milliseconds_per_frame:8.1f}"
        for result in results
    ]
    return "\n".join([*lines, *(line for result in results for line in _format_fragment(result))])


def _format_fragment(result: EvaluationResult) -> list[str]:
    """Return the configured `detect` section, with only the labels' `min_score` changed."""
    section = result.detect_config.model_dump(mode="json", exclude_unset=True)
    configured: dict[str, Json] = section.pop("labels", None) or {ALL_LABELS: {}}
    remaining = dict(configured)
    lines = ["", f"# Best F1 at IoU 0.5 for {result.model_name} at {result.size}", "detect:"]
    lines += [f"  {_format_entry(key, value)}" for key, value in section.items()]
    lines.append("  labels:")
    for curve in result.curves:
        key = _find_label_entry(result, configured, curve.label)
        limits = configured.get(key, {})
        if key.strip().casefold() == curve.label.casefold():
            remaining.pop(key, None)
        if point := curve.find_best_f1():
            limits = limits | {"min_score": point.min_score}
        lines.append(f"    {_format_entry(curve.label, limits)}  # {_format_comment(curve)}")
    for key, limits in remaining.items():
        comment = "  # every other label" if key == ALL_LABELS else ""
        lines.append(f"    {_format_entry(key, limits)}{comment}")
    return lines


def _find_label_entry(result: EvaluationResult, configured: dict[str, Json], label: str) -> str:
    """Return the key that applies to `label`: itself, its nearest ancestor, or the wildcard."""
    get_class_ids = result.label_map.get_class_ids
    keys = [key for key in configured if get_class_ids(label)[0] in get_class_ids(key)]
    return min(keys, key=lambda key: len(get_class_ids(key)), default=ALL_LABELS)


def _format_entry(key: str, value: object) -> str:
    """Return `key: value` as one line of YAML."""
    options: Json = {"default_flow_style": True, "allow_unicode": True, "width": math.inf}
    return str(yaml.safe_dump({key: value}, **options)).strip()[1:-1]


def _format_comment(curve: PrecisionRecallCurve) -> str:
    if not (best := curve.find_best_f1()):
        return f"0 of {curve.object_count} detected"
    text = f"F1 {best.f1:.2f}, precision {best.precision:.2f}, recall {best.recall:.2f}; "
    if point := curve.find_target_precision():
        text += f"95% precision at {point.min_score}, recall {point.recall:.2f}; "
    text += f"{curve.object_count} labelled"
    is_reliable = curve.object_count >= _MIN_RELIABLE_OBJECT_COUNT
    return text if is_reliable else f"{text}, too few for a reliable estimate"


def save_plot(results: Sequence[EvaluationResult], path: Path) -> None:
    """Plot mAP against latency, and the precision-recall curves of the most accurate result."""
    import matplotlib
    from matplotlib.figure import Figure

    matplotlib.rcParams["text.parse_math"] = False  # a $ in a label is literal
    figure = Figure((12, 5), layout="constrained")
    latency_axes, curve_axes = figure.subplots(1, 2)
    for model_name in dict.fromkeys(result.model_name for result in results):
        points = sorted(
            (result.size, result.milliseconds_per_frame, result.map)
            for result in results
            if result.model_name == model_name
        )
        _, latencies, maps = zip(*points, strict=True)
        latency_axes.plot(latencies, maps, "o-", label=model_name)
        for size, x, y in points:
            latency_axes.annotate(str(size), (x, y), (5, -12), textcoords="offset points")
    latency_axes.set(title="Accuracy and latency", xlabel="ms per frame", ylabel="mAP50-95", xlim=0)
    best_result = max(results, key=lambda result: result.map)
    for curve in best_result.curves[:_MAX_PLOTTED_LABELS]:
        (line,) = curve_axes.plot(curve.recall, curve.precision, label=curve.label)
        if point := curve.find_best_f1():
            curve_axes.plot(point.recall, point.precision, "o", color=line.get_color())
    title = f"{best_result.model_name} at {best_result.size}; dots mark the best F1"
    curve_axes.set(title=title, xlabel="recall", ylabel="precision", xlim=(0, 1), ylim=(0, 1.02))
    for axes in (latency_axes, curve_axes):
        axes.legend()
        axes.grid(alpha=0.3)
    with prepare_output_file(path):
        figure.savefig(path, dpi=110)
