"""Fits a linear estimate of a class branch's highest logit, from the branch's input.

The fit needs no data set: its targets are the branch's own outputs on synthetic images.
"""

from collections.abc import Mapping

import numpy as np

from edged.core.types import Array
from edged.graph.ir import Graph
from edged.graph.serialization import serialize_graph
from edged.inference.interpreter import TfliteInterpreter
from edged.inference.specs import ClassGate, InputSpec
from edged.models.analysis.synthetic_images import make_synthetic_input

_IMAGE_COUNT = 32
_VALIDATION_FRACTION = 0.25
_MIN_SAMPLES_PER_WEIGHT = 20
_RIDGE_PENALTY = 1e-3  # relative to each feature's sum of squares
_TOP_FRACTION = 0.01  # the cells that resemble objects most; they dominate the fit
# Real objects lie outside the synthetic distribution, so their residuals are larger than any that
# validation shows. This margin, in logits, covers them in docs/optimization.md's measurements.
_MIN_MARGIN = 5.5
# A network with few classes has far lower background logits, and larger residuals. It can afford a
# larger margin: at least this fraction of the synthetic cells passes at a score of 0.5.
_MIN_PASS_FRACTION = 0.05
_MIN_PEAK_LOGIT = -4.0  # if no synthetic cell reaches this, the fit has seen nothing object-like
_TYPICAL_MIN_LOGIT = -1.1  # a score of 0.25
_MAX_PASS_FRACTION = 0.6  # of the synthetic cells, at that score; beyond it a gate saves no time


def fit_class_gates(
    graph: Graph, branches: Mapping[int, Graph], input_spec: InputSpec, runtime: str
) -> dict[int, ClassGate]:
    """Return a gate for each of the `branches` of `graph` for which one verifies."""
    if not branches:
        return {}
    outputs = [tensor for each in branches.values() for tensor in (*each.inputs, *each.outputs)]
    interpreter = TfliteInterpreter(serialize_graph(Graph(graph.inputs, outputs)), runtime)
    features: dict[int, list[Array]] = {index: [] for index in branches}
    logits: dict[int, list[Array]] = {index: [] for index in branches}
    for seed in range(_IMAGE_COUNT):
        results = interpreter.run_inference([make_synthetic_input(input_spec, seed)])
        for index, inputs, classes in zip(branches, results[::2], results[1::2], strict=True):
            features[index].append(inputs.raw.reshape(-1, inputs.raw.shape[3]))
            logits[index].append(classes.dequantize_values(classes.raw.max(axis=3).ravel()))
    del interpreter
    return {
        index: gate
        for index in branches
        if (gate := fit_gate(np.concatenate(features.pop(index)), np.concatenate(logits[index])))
    }


def fit_gate(features: Array, logits: Array) -> ClassGate | None:
    """Fit (n,) `logits` from raw (n, channels) `features`. Returns None if it does not verify."""
    sample_count, channel_count = features.shape
    has_enough_samples = sample_count >= _MIN_SAMPLES_PER_WEIGHT * channel_count
    if not has_enough_samples or not _MIN_PEAK_LOGIT <= logits.max() < np.inf:
        return None
    features = features.astype(np.float32, copy=False)
    split = round(sample_count * (1 - _VALIDATION_FRACTION))
    weights, bias = _solve_weighted_ridge(features[:split], logits[:split])
    estimates, expected = features[split:] @ weights + bias, logits[split:]
    is_top = expected >= np.quantile(expected, 1 - _TOP_FRACTION)
    max_residual = float((expected - estimates)[is_top].max())
    margin = max(_MIN_MARGIN, max_residual, -float(np.quantile(estimates, 1 - _MIN_PASS_FRACTION)))
    if np.mean(estimates >= _TYPICAL_MIN_LOGIT - margin) > _MAX_PASS_FRACTION:
        return None
    weights, bias = _solve_weighted_ridge(features, logits)
    return ClassGate(tuple(weights.tolist()), bias, margin)


def _solve_weighted_ridge(features: Array, logits: Array) -> tuple[Array, float]:
    """Weight each sample by its logit's rank: only errors near the top can lose a detection."""
    quantiles = logits.argsort().argsort() / len(logits)
    sample_weights = (1 / (1 + _TOP_FRACTION - quantiles)).astype(np.float32)
    sample_weights /= sample_weights.sum()
    mean_features, mean_logit = sample_weights @ features, sample_weights @ logits
    roots = np.sqrt(sample_weights)
    design = features - mean_features
    design *= roots[:, None]
    covariance = (design.T @ design).astype(np.float64)
    covariance += np.diag(_RIDGE_PENALTY * covariance.diagonal() + 1e-9)
    weights = np.linalg.solve(covariance, design.T @ (roots * (logits - mean_logit)))
    return weights.astype(np.float32), float(mean_logit - mean_features @ weights)
