"""Prometheus metrics, computed from the daemon's status on each scrape."""

import math
from collections.abc import Iterator

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from edged.daemon.status import DaemonStatus


class _StatusCollector(Collector):
    def __init__(self, status: DaemonStatus) -> None:
        self._status = status

    def collect(self) -> Iterator[Metric]:
        yield from _collect_daemon_metrics(self._status)
        yield from _collect_camera_metrics(self._status)
        yield from _collect_scene_metrics(self._status)


def _collect_daemon_metrics(status: DaemonStatus) -> Iterator[Metric]:
    gauge, counter = GaugeMetricFamily, CounterMetricFamily
    yield gauge("edged_broker_up", "Whether the broker is connected", status.is_broker_connected)
    yield gauge("edged_outbox_events", "Events queued in the outbox", status.outbox.depth)
    yield counter("edged_events_dropped", "Events never delivered", status.outbox.dropped_count)
    yield counter("edged_messages_dropped", "QoS 0 messages lost", status.dropped_message_count)
    yield counter(
        "edged_snapshots_dropped", "Snapshots never delivered", status.outbox.dropped_snapshot_count
    )
    if status.temperature_celsius is not None:
        yield gauge("edged_temperature_celsius", "Board temperature", status.temperature_celsius)
    checks = gauge("edged_health_check_up", "Whether a check of /healthz passes", labels=["check"])
    for name, has_passed in status.health_checks.items():
        checks.add_metric([name], has_passed)
    faults = gauge("edged_fault", "1 for each component with a fault", labels=["component"])
    for component in status.faults:
        faults.add_metric([str(component)], 1)
    yield from (checks, faults)


def _collect_camera_metrics(status: DaemonStatus) -> Iterator[Metric]:
    gauge, counter, labels = GaugeMetricFamily, CounterMetricFamily, ["camera"]
    online = gauge("edged_camera_up", "Whether frames are being processed", labels=labels)
    latency = gauge("edged_latency_seconds", "Time from capture to result", labels=labels)
    processed = counter("edged_frames_examined", "Frames processed", labels=labels)
    dropped = counter("edged_frames_dropped", "Frames superseded by a newer one", labels=labels)
    for name, camera in status.cameras.items():
        online.add_metric([name], camera.is_online)
        latency.add_metric([name], camera.latency_seconds or math.nan)
        processed.add_metric([name], camera.processed_frame_count)
        dropped.add_metric([name], camera.dropped_frame_count)
    yield from (online, latency, processed, dropped)


def _collect_scene_metrics(status: DaemonStatus) -> Iterator[Metric]:
    gauge, counter = GaugeMetricFamily, CounterMetricFamily
    events = counter("edged_events", "Events since the start", labels=["camera", "type", "label"])
    objects = gauge("edged_objects", "Objects currently tracked", labels=["camera", "label"])
    zones = gauge("edged_zone_objects", "Objects in a zone", labels=["camera", "zone", "label"])
    lines = counter("edged_line_crossings", "Line totals", labels=["camera", "line", "direction"])
    for name, camera in status.cameras.items():
        for (event_type, label), count in camera.event_counts.items():
            events.add_metric([name, str(event_type), label], count)
        if camera.counts is None:
            continue
        # A series that vanished at 0 would keep its last value in graphs and alerts.
        zero_counts = {label: 0 for _, label in camera.event_counts}
        for label, count in (zero_counts | dict(camera.counts.counts)).items():
            objects.add_metric([name, label], count)
        for zone, zone_counts in camera.counts.zones.items():
            for label, count in (zero_counts | dict(zone_counts)).items():
                zones.add_metric([name, zone, label], count)
        for line, totals in camera.counts.lines.items():
            for direction, total in totals.items():
                lines.add_metric([name, line, direction], total)
    yield from (events, objects, zones, lines)


def format_metrics(status: DaemonStatus) -> bytes:
    """Return the metrics of `status` and of this process, in Prometheus' text format."""
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    registry.register(_StatusCollector(status))
    return generate_latest(registry)
