import numpy as np
import pytest
from faster_coco_eval import COCO, COCOeval_faster

from edged.core.detections import Detections
from edged.offline.evaluation.matching import GroundTruth, match_detections
from edged.offline.evaluation.metrics import MetricAccumulator

CLASS_COUNT = 3


def make_random_image(random):
    """Return ground truth with crowds, and up to 400 jittered detections with tied scores."""
    object_count, detection_count = random.integers(1, 8), random.choice([0, 5, 30, 400])
    top_left = random.uniform(0, 300, (object_count, 2))
    boxes = np.hstack([top_left, top_left + random.uniform(40, 150, (object_count, 2))])
    class_ids = random.integers(CLASS_COUNT, size=object_count)
    rows = random.integers(object_count, size=detection_count)
    detections = Detections(
        boxes[rows] + random.uniform(-19, 19, (detection_count, 4)),
        random.integers(1, 50, detection_count).astype(np.float32) / 50,
        np.where(random.random(detection_count) < 0.8, class_ids[rows], 0),
    )
    truth = GroundTruth(boxes, class_ids, random.random(object_count) < 0.15)
    return truth, detections.sort_by_score()


def compute_reference_map(images):
    """Return mAP50-95 and mAP50 from one standard run of the library."""

    def build_entry(image_id, box, class_id, **fields):
        left, top, width, height = *box[:2], *(box[2:] - box[:2])
        fields |= {"bbox": [left, top, width, height], "area": width * height}
        return {"image_id": image_id, "category_id": int(class_id), **fields}

    annotations, results = [], []
    for image_id, (truth, detections) in enumerate(images):
        for box, class_id, is_crowd in zip(*vars(truth).values(), strict=True):
            entry = build_entry(image_id, box, class_id, iscrowd=int(is_crowd))
            annotations.append(entry | {"id": len(annotations) + 1})
        rows = zip(detections.boxes, detections.class_ids, detections.scores.tolist(), strict=True)
        results += [build_entry(image_id, box, class_id, score=s) for box, class_id, s in rows]
    coco = COCO(
        {
            "images": [{"id": image_id} for image_id in range(len(images))],
            "categories": [{"id": class_id} for class_id in range(CLASS_COUNT)],
            "annotations": annotations,
        }
    )
    evaluator = COCOeval_faster(coco, coco.loadRes(results), "bbox")
    evaluator.run()
    return evaluator.stats[:2]


def accumulate_batches(*batches):
    accumulator = MetricAccumulator()
    for batch in batches:
        accumulator.add_images(match_detections(batch))
    return accumulator


@pytest.mark.parametrize("seed", range(4))
def test_batched_map_equals_the_standard_evaluation(seed):
    random = np.random.default_rng(seed)
    images = [make_random_image(random) for _ in range(20)]
    accumulator = accumulate_batches(images[:7], images[7:8], images[8:])
    precisions = np.array([accumulator.compute_average_precisions(i) for i in range(CLASS_COUNT)])
    expected = compute_reference_map(images)
    assert expected[0] > 0.02
    assert [precisions.mean(), precisions[:, 0].mean()] == pytest.approx(list(expected), abs=1e-6)


def test_curve_counts_a_duplicate_as_false_and_ignores_a_crowd():
    first, second, crowd = [0, 0, 10, 10], [20, 0, 30, 10], [100, 0, 200, 100]
    truth = GroundTruth(np.array([first, second, crowd]), np.zeros(3, int), np.arange(3) == 2)
    boxes = np.array([[0, 0, 10, 6], first, [110, 0, 120, 10], second, [50, 50, 60, 60]])
    detections = Detections(boxes, np.float32([0.9, 0.8, 0.7, 0.6, 0.2]), np.zeros(5, int))
    curve = accumulate_batches([(truth, detections)]).compute_curve(0, "person")
    assert curve.object_count == 2
    assert curve.precision == pytest.approx([1, 1 / 2, 2 / 3, 2 / 4])
    assert curve.recall == pytest.approx([0.5, 0.5, 1, 1])
    assert curve.find_best_f1() == (0.4, 0.8, 0.667, 1)
    assert curve.find_target_precision() == (0.85, 0.667, 1, 0.5)


def test_class_without_detections_has_zero_precision_and_no_threshold():
    truth = GroundTruth(np.array([[0, 0, 10, 10]]), np.zeros(1, int), np.zeros(1, bool))
    accumulator = accumulate_batches([(truth, Detections.create_empty())])
    assert not accumulator.compute_average_precisions(0).any()
    assert accumulator.compute_curve(0, "person").find_best_f1() is None
