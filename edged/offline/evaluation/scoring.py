"""Runs a detector on a data set, and computes mAP, latency and precision-recall curves."""

import logging
import statistics
import time
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import numpy as np

from edged.config.detect import DetectConfig
from edged.core.detections import DecodeThresholds, Detections
from edged.core.errors import ConfigKeyError
from edged.core.labels import LABELS_HINT, LabelMap
from edged.core.types import Array
from edged.detection.detector import Detector
from edged.detection.filters import DetectionFilter
from edged.offline.evaluation.dataset import Dataset, Sample
from edged.offline.evaluation.error_images import ErrorImageWriter
from edged.offline.evaluation.matching import IOU_THRESHOLDS, GroundTruth, match_detections
from edged.offline.evaluation.metrics import MetricAccumulator, PrecisionRecallCurve
from edged.sources.images import read_image
from edged.utils.parallel import map_parallel
from edged.utils.progress import tqdm

_MIN_SCORE = 0.001  # the convention for mAP
_MATCHING_BATCH_SIZE = 64  # images
_TIMED_IMAGE_COUNT = 15
_MAX_LISTED_CLASSES = 5
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class EvaluationResult:
    """The metrics of one model at one input size."""

    model_name: str
    size: int  # the long side of the model's input, in pixels
    map: float  # mAP50-95, in percent
    map50: float
    milliseconds_per_frame: float
    curves: list[PrecisionRecallCurve]  # by descending object count
    detect_config: DetectConfig
    label_map: LabelMap

    @property
    def recall_at_target_precision(self) -> float:
        """The mean over labels of the highest recall at 95% precision, in percent."""
        points = (curve.find_target_precision() for curve in self.curves)
        return 100 * sum(point.recall for point in points if point) / max(len(self.curves), 1)


def evaluate_detector(
    detector: Detector,
    detect_config: DetectConfig,
    dataset: Dataset,
    error_directory: Path | None = None,
) -> EvaluationResult:
    """Evaluate `detector` on the classes that it shares with `dataset`.

    Images with errors at the configured thresholds are drawn into `error_directory`.
    """
    label_map = detector.label_map
    detection_filter = DetectionFilter(detect_config, label_map)
    truth_classes = _map_truth_classes(dataset, label_map, detection_filter)
    labels = {class_id: label_map[class_id] for class_id in sorted(set(truth_classes.values()))}
    # A detection counts for its nearest evaluated ancestor, or for a class of the same name.
    groups = sorted(labels, key=lambda class_id: -len(label_map.get_class_ids(labels[class_id])))
    detection_classes = {
        i: group for group in groups for i in label_map.get_class_ids(labels[group])
    }
    thresholds = DecodeThresholds(_MIN_SCORE, detect_config.min_score, detect_config.iou)

    def process_sample(sample: Sample) -> tuple[GroundTruth, Detections]:
        image = read_image(sample.image_path)
        detections = detector.detect_frame(
            image, thresholds, tiles=detect_config.tiles, prefer_throughput=True
        )
        detections = detection_filter.filter_by_label(detections)[: detect_config.max_detections]
        class_ids = _convert_class_ids(detections.class_ids.tolist(), detection_classes)
        boxes = sample.boxes * ([*image.size] * 2 if dataset.has_normalized_boxes else 1)
        truth_ids = _convert_class_ids(sample.class_ids, truth_classes)
        truth = GroundTruth(boxes, truth_ids, np.array(sample.is_crowd, bool))
        return truth, replace(detections, class_ids=class_ids)[class_ids >= 0]

    results = map_parallel(process_sample, dataset.samples, detector.pool.max_concurrency)
    title = f"{detector.name} at {detector.long_side}"
    images = iter(tqdm(results, title, len(dataset.samples), leave=False, disable=None))
    accumulator, error_writer = MetricAccumulator(), None
    if error_directory:
        min_scores = detection_filter.get_min_scores(np.array(list(labels), int))
        error_writer = ErrorImageWriter(
            error_directory, labels, dict(zip(labels, min_scores, strict=True))
        )
    samples = iter(dataset.samples)
    while batch := list(islice(images, _MATCHING_BATCH_SIZE)):
        accumulator.add_images(matches := match_detections(batch))
        if error_writer:
            for image_matches in matches:
                error_writer.write_image(next(samples).image_path, image_matches)
    if error_writer:
        log.info("%s", error_writer.format_summary())

    class_ids = sorted(filter(accumulator.get_object_count, labels))
    average_precisions = 100 * np.array(
        [accumulator.compute_average_precisions(class_id) for class_id in class_ids]
        or [np.zeros(len(IOU_THRESHOLDS))]
    )
    curves = [accumulator.compute_curve(class_id, labels[class_id]) for class_id in class_ids]
    latency_seconds = statistics.median(
        _measure_latency(detector, detect_config, sample)
        for sample in dataset.samples[:_TIMED_IMAGE_COUNT]
    )
    return EvaluationResult(
        model_name=detector.name,
        size=detector.long_side,
        map=float(average_precisions.mean()),
        map50=float(average_precisions[:, 0].mean()),
        milliseconds_per_frame=1000 * latency_seconds,
        curves=sorted(curves, key=lambda curve: -curve.object_count),
        detect_config=detect_config,
        label_map=label_map,
    )


def _measure_latency(detector: Detector, detect_config: DetectConfig, sample: Sample) -> float:
    """Return the seconds for one inference at the configured `min_score`."""
    image, min_score = read_image(sample.image_path), detect_config.min_score
    thresholds = DecodeThresholds(min_score, min_score, detect_config.iou)
    for _ in range(2):  # the first run resizes the input, which a camera's frames never do
        start_time = time.perf_counter()
        detector.detect_frame(image, thresholds, tiles=detect_config.tiles)
    return time.perf_counter() - start_time


def _convert_class_ids(class_ids: list[int], mapping: dict[int, int]) -> Array:
    """Return (n,) evaluated class ids, or -1 for a class that is not evaluated."""
    return np.array([mapping.get(class_id, -1) for class_id in class_ids], int)


def _map_truth_classes(
    dataset: Dataset, label_map: LabelMap, detection_filter: DetectionFilter
) -> dict[int, int]:
    """Return the model's class id, after `merge_labels`, for each reported class of `dataset`."""
    used_ids = sorted({class_id for sample in dataset.samples for class_id in sample.class_ids})
    is_matched_by_id = dataset.has_normalized_boxes and not (dataset.names and label_map.names)
    names = label_map if is_matched_by_id else dataset.names
    model_ids = {class_id: label_map.get_class_ids(names[class_id]) for class_id in used_ids}
    missing = [dataset.names.get(i, str(i)) for i in used_ids if not model_ids[i]]
    examples = ", ".join(missing[:_MAX_LISTED_CLASSES])
    examples += ", ..." if len(missing) > _MAX_LISTED_CLASSES else ""
    if len(missing) == len(used_ids):
        problem = f"the model has none of the data set's classes ({examples}). {LABELS_HINT}"
        raise ConfigKeyError(("model", "labels"), problem)
    if missing:
        log.warning("Skipping %d classes that the model lacks (%s)", len(missing), examples)
    shared = {class_id: ids[0] for class_id, ids in model_ids.items() if ids}
    rows = Detections(
        np.zeros((len(shared), 4)), np.ones(len(shared)), np.array([*shared.values()])
    )
    merged_ids = detection_filter.merge_classes(rows).class_ids
    entries = zip(
        shared, merged_ids.tolist(), detection_filter.is_label_reported(merged_ids), strict=True
    )
    return {class_id: model_id for class_id, model_id, is_reported in entries if is_reported}
