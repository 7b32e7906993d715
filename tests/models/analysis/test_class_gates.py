from dataclasses import replace

import numpy as np
import pytest

from edged.core.detections import DecodeThresholds
from edged.inference.backends.base import run_inference
from edged.inference.backends.cpu import CpuBackend
from edged.inference.preprocess import compute_letterbox
from edged.models.analysis.class_gates import fit_gate
from edged.models.cache import load_analyzed_model
from edged.sources.images import read_image
from tests.support.graphs import ANALYSIS_REQUEST, make_random_values
from tests.support.images import count_matches

FEATURES = make_random_values(4000, 8)


def test_gate_recovers_a_linear_logit():
    gate = fit_gate(FEATURES, 3 * FEATURES[:, 2] - 12)
    np.testing.assert_allclose([*gate.weights, gate.bias], [0, 0, 3, 0, 0, 0, 0, 0, -12], atol=0.02)


@pytest.mark.parametrize(
    ("features", "logits"),
    [
        (FEATURES, FEATURES[:, 2] - 20),
        (FEATURES, 3 * np.abs(FEATURES[:, 2]) - 9),
        (FEATURES[:100], 3 * FEATURES[:100, 2] - 9),
        (FEATURES, np.full(4000, np.nan)),
    ],
    ids=["never activated", "not linear", "too few samples", "NaN"],
)
def test_unreliable_gate_is_rejected(features, logits):
    assert fit_gate(features, logits) is None


def detect_boxes(backend, image, min_score):
    letterbox = compute_letterbox(image.size, backend.spec.input)
    rgb, thresholds = image.to_rgb(letterbox.scaled_size), DecodeThresholds(min_score, 0, 0.7)
    return run_inference(backend, rgb, letterbox.input_size, letterbox.padding_offset, thresholds)


@pytest.mark.parametrize(
    "name", ["yolov8n_320_int8_floatio", "yolov8n_320_person_st_uint8in_floatout"]
)
def test_gates_lose_no_detection_on_photographs(corpus, name):
    model = load_analyzed_model(corpus.get_model_path(name), ANALYSIS_REQUEST)
    open_branches = tuple(
        replace(branch, gate=branch.gate and replace(branch.gate, margin=np.inf))
        for branch in model.spec.branches
    )
    assert open_branches != model.spec.branches
    gated = CpuBackend(model, 1)
    ungated = CpuBackend(replace(model, spec=replace(model.spec, branches=open_branches)), 1)
    detection_count = 0
    for path in sorted(corpus.COCO.glob("images/*"))[-30:]:
        image = read_image(path)
        # Sparse and dense hybrid convolutions round differently, so the thresholds differ.
        expected, actual = detect_boxes(ungated, image, 0.42), detect_boxes(gated, image, 0.4)
        assert count_matches(expected.boxes, actual.boxes) == len(expected), path.name
        detection_count += len(expected)
    assert detection_count > 10
