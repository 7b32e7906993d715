"""Builds `SceneCounts`."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from edged.analytics.events import PersistedCounters, SceneCounts
from edged.analytics.tracked_object import TrackedObject
from edged.config.camera import CameraConfig
from edged.config.detect import ALL_LABELS
from edged.core.labels import LabelMap


class LineTotals:
    """Crossings by (line, direction): in all, and by label.

    The totals can exceed the labels' sum, since releases that stored no labels also counted.
    """

    def __init__(self, counters: PersistedCounters) -> None:
        self.totals: Counter[tuple[str, str]] = Counter()
        self.label_totals: defaultdict[tuple[str, str], Counter[str]] = defaultdict(Counter)
        for line, totals in counters.line_totals.items():
            for direction, total in totals.items():
                self.totals[line, direction] = total
        for line, label_totals in counters.line_label_totals.items():
            for direction, by_label in label_totals.items():
                self.label_totals[line, direction].update(by_label)

    def add_crossing(self, line: str, direction: str, label: str) -> None:
        """Count one crossing."""
        self.totals[line, direction] += 1
        self.label_totals[line, direction][label] += 1


def compute_counts(
    camera: CameraConfig,
    label_map: LabelMap,
    objects: Iterable[TrackedObject],
    line_totals: LineTotals,
) -> SceneCounts:
    """Count `objects`. Configured labels start at 0, which distinguishes none from unknown."""

    def create_zero_counts(labels: Iterable[str] | None) -> dict[str, int]:
        return {
            label_map.get_canonical_label(label): 0 for label in labels or () if label != ALL_LABELS
        }

    counts = create_zero_counts(camera.detect.labels)
    zones = {
        name: create_zero_counts(zone.labels or camera.detect.labels)
        for name, zone in camera.zones.items()
    }
    for tracked in objects:
        label = tracked.track.label
        for by_label in (counts, *(zones[name] for name in tracked.zone_visits)):
            by_label[label] = by_label.get(label, 0) + 1
    lines, line_labels = {}, {}
    for name, line in camera.lines.items():
        zeros, directions = (
            create_zero_counts(line.labels or camera.detect.labels),
            line.direction_names,
        )
        lines[name] = {direction: line_totals.totals[name, direction] for direction in directions}
        line_labels[name] = {
            direction: {**zeros, **line_totals.label_totals[name, direction]}
            for direction in directions
        }
    return SceneCounts(counts, zones, lines, line_labels)


def create_initial_counts(
    camera: CameraConfig, label_map: LabelMap, counters: PersistedCounters
) -> SceneCounts:
    """Return the counts of a camera that has not processed a frame."""
    return compute_counts(camera, label_map, (), LineTotals(counters))
