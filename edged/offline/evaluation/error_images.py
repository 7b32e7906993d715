"""Draws the missed and false objects of `eval --save-errors`."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from edged.core.image import encode_jpeg
from edged.offline.evaluation.matching import ImageMatches, Outcome
from edged.offline.evaluation.paths import ERROR_IMAGE_SUFFIX
from edged.sinks.annotators import draw_box
from edged.sinks.video_writer import prepare_output_file
from edged.sources.images import read_image

_CORRECT_COLOR, _MISSED_COLOR, _FALSE_COLOR = (90, 220, 120), (255, 220, 0), (255, 70, 70)


class ErrorImageWriter:
    """Writes `<name>.errors.jpg` for each image with an error, replacing an earlier run's files.

    `labels` and `min_scores` have an entry for each evaluated class id.
    """

    def __init__(
        self, directory: Path, labels: Mapping[int, str], min_scores: Mapping[int, float]
    ) -> None:
        self._directory, self._labels, self._min_scores = directory, labels, min_scores
        self._name_counts: Counter[str] = Counter()
        self._missed_count = self._false_count = 0
        directory.mkdir(parents=True, exist_ok=True)
        for path in directory.glob(f"*{ERROR_IMAGE_SUFFIX}"):
            path.unlink()

    def write_image(self, image_path: Path, matches: ImageMatches) -> None:
        """Draw the image if it has a missed or a false object at IoU 0.5."""
        truth, detections = matches.truth, matches.detections
        min_scores = np.array([self._min_scores[i] for i in detections.class_ids.tolist()])
        is_reported = detections.scores >= min_scores
        is_correct = is_reported & (matches.outcomes[:, 0] == Outcome.TRUE_POSITIVE)
        is_false = is_reported & (matches.outcomes[:, 0] == Outcome.FALSE_POSITIVE)
        is_missed = np.isin(truth.class_ids, list(self._labels)) & ~truth.is_crowd
        is_missed[matches.truth_rows[is_correct]] = False
        if not is_missed.any() and not is_false.any():
            return
        rgb = read_image(image_path).rgb
        groups = (is_correct, "", _CORRECT_COLOR), (is_false, "false ", _FALSE_COLOR)
        for is_selected, prefix, color in groups:
            for row in np.flatnonzero(is_selected):
                label, score = self._labels[detections.class_ids[row]], detections.scores[row]
                draw_box(rgb, detections.boxes[row], f"{prefix}{label} {score:.2f}", color)
        for row in np.flatnonzero(is_missed):
            # A detection below the threshold shows that lowering it would fix the miss.
            scores = "".join(f" {s:.2f}" for s in detections.scores[matches.truth_rows == row])
            caption = f"missed {self._labels[truth.class_ids[row]]}{scores}"
            draw_box(rgb, truth.boxes[row], caption, _MISSED_COLOR)
        self._missed_count += int(is_missed.sum())
        self._false_count += int(is_false.sum())
        self._name_counts[image_path.stem] += 1
        copy_number = self._name_counts[image_path.stem]
        stem = image_path.stem if copy_number == 1 else f"{image_path.stem}.{copy_number}"
        with prepare_output_file(path := self._directory / f"{stem}{ERROR_IMAGE_SUFFIX}"):
            path.write_bytes(encode_jpeg(rgb))

    def format_summary(self) -> str:
        """Return the totals as one line."""
        return (
            f"Drew {self._missed_count} missed and {self._false_count} false objects on "
            f"{self._name_counts.total()} images in {self._directory}"
        )
