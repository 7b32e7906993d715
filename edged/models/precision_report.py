"""The precision that a model runs in, and its alternatives, for `inspect` and `bench`."""

from edged.config.model import Precision
from edged.core.types import Json
from edged.inference.specs import ModelSpec, PrecisionCandidate


def serialize_precision(spec: ModelSpec) -> Json:
    """Return the `precision` and `precision_candidates` keys, which are public."""
    return {
        "precision": str(spec.precision),
        "precision_candidates": [
            {
                "precision": str(candidate.precision),
                "int8_weights": candidate.has_int8_weights,
                "milliseconds": candidate.milliseconds,
                "error": candidate.error,
                "rejected": candidate.rejection_reason,
            }
            for candidate in spec.precision_candidates
        ],
    }


def format_precision(spec: ModelSpec) -> str:
    """Return the form that runs, followed by the other candidates."""
    if not spec.precision_candidates:
        return str(spec.precision)
    chosen, *others = map(_format_candidate, spec.precision_candidates)
    return f"{chosen}; not used: {', '.join(others)}" if others else chosen


def _format_candidate(candidate: PrecisionCandidate) -> str:
    name = str(candidate.precision)
    if candidate.precision is Precision.FP16 and candidate.has_int8_weights:
        name += " with int8 weights"
    if candidate.rejection_reason:
        return f"{name} ({candidate.rejection_reason})"
    if candidate.milliseconds is None:
        return name
    error = "" if candidate.error is None else f", error {candidate.error:.2g}"
    return f"{name} ({candidate.milliseconds:.3g} ms{error})"
