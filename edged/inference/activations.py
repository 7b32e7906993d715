"""Conversions between logits and probabilities."""

import math

import numpy as np

from edged.core.types import Array


def sigmoid(logits: Array) -> Array:
    """Return the element-wise logistic function of `logits`."""
    probabilities: Array = 1 / (1 + np.exp(-logits))
    return probabilities


def softmax(logits: Array) -> Array:
    """Return the softmax of `logits` along the last axis."""
    probabilities: Array = np.exp(logits - logits.max(axis=-1, keepdims=True))
    probabilities /= probabilities.sum(axis=-1, keepdims=True)
    return probabilities


def compute_logit_threshold(min_score: float) -> float:
    """Return the logit of `min_score`, biased low so that rounding drops no passing candidate."""
    probability = min(max(min_score - 1e-6, 1e-12), 1 - 1e-6)
    return math.log(probability / (1 - probability))
