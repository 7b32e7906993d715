"""The sink that publishes results, status, settings and discovery to the broker."""

from collections.abc import Callable
from functools import partial

from edged.analytics.events import SceneCounts
from edged.config.schema import Config
from edged.core.labels import LabelMap
from edged.core.types import Json
from edged.pipeline import FrameResult
from edged.sinks.homeassistant.discovery import build_device
from edged.sinks.messages import (
    CameraState,
    EventMessage,
    Message,
    ResultSerializer,
    SnapshotMessage,
    encode_payload,
)
from edged.sinks.mqtt_publisher import MqttPublisher, MqttStatus, PublisherTarget
from edged.sinks.mqtt_totals import recover_line_totals
from edged.storage.camera_state import compute_state_changes
from edged.storage.outbox import Outbox
from edged.storage.sqlite_store import Snapshot


class MqttSink:
    """Publishes under `config.topic_root`. Only `start` and `close` block."""

    def __init__(
        self, config: Config, outbox: Outbox, on_command: Callable[[bytes], None] = lambda _: None
    ) -> None:
        """`on_command` receives each payload of the `set` topic, on the network thread."""
        self._config, self._outbox = config, outbox
        self._publisher = MqttPublisher(
            PublisherTarget(config.mqtt, config.topic_root), outbox, on_command
        )
        self._serializers: dict[str, ResultSerializer] = {}
        self._tunable_values: Json | None = None

    @property
    def instance_id(self) -> str:
        """A random id of this process."""
        return self._publisher.instance_id

    def start(self, timeout_seconds: float = 1) -> None:
        """Connect, and wait for the first attempt so that the first frames reach the broker."""
        if self._outbox.has_unknown_counters:
            recover_line_totals(self._config, self._outbox)
        self._publisher.start()
        self._publisher.first_attempt_done.wait(timeout_seconds)

    def close(self) -> None:
        """Flush the queues, publish `offline` and disconnect, within a bounded time."""
        self._publisher.close()

    def get_status(self) -> MqttStatus:
        """Return the state of delivery."""
        return self._publisher.get_status()

    def apply_config(
        self, config: Config, label_map: LabelMap | None, tunable_values: Json | None
    ) -> None:
        """Update every topic that describes `config`. `label_map` is None until a model loads."""
        self._config = config
        self._outbox.max_bytes = config.mqtt.outbox_megabytes * 1e6
        if config.snapshots:
            snapshot_megabytes = min(config.snapshots.megabytes, config.mqtt.outbox_megabytes)
            self._outbox.max_snapshot_bytes = snapshot_megabytes * 1e6
        for camera in self._serializers.keys() - config.cameras.keys():
            del self._serializers[camera]
        tunable_values = tunable_values if config.mqtt.tuning else None
        if tunable_values and tunable_values != self._tunable_values:
            self.publish_message(Message("settings", tunable_values, retain=True))
        self._tunable_values = tunable_values
        device = (
            build_device(config, label_map) if label_map and config.mqtt.homeassistant else None
        )
        self._publisher.set_target(
            PublisherTarget(config.mqtt, config.topic_root, _list_retained_topics(config), device)
        )

    def handle_result(self, result: FrameResult) -> None:
        """Publish the events of `result`, and its `detections` and `state` if they are due."""
        snapshots = self._config.snapshots
        messages = self._get_serializer(result.camera).serialize_result(
            result, include_snapshots=bool(snapshots and snapshots.mqtt)
        )
        for message in messages:
            self.publish_message(message)

    def publish_counts(self, camera: str, counts: SceneCounts | None) -> None:
        """Publish `<camera>/state` if `counts` changed. `counts` is None without tracking."""
        for message in self._get_serializer(camera).serialize_state(counts):
            self.publish_message(message)

    def publish_camera_status(self, camera: str, status: CameraState) -> None:
        """Publish `<camera>/status`."""
        self.publish_message(Message(f"{camera}/status", status.value, retain=True))

    def publish_stats(self, stats: Json) -> None:
        """Publish `stats`."""
        self._publisher.publish_stats(stats)

    def publish_command_result(self, result: Json) -> None:
        """Publish `set/result`."""
        self.publish_message(Message("set/result", result))

    def publish_message(self, message: Message) -> None:
        """Queue `message`. An event goes through the outbox, together with its snapshot."""
        if isinstance(message, EventMessage):
            changes = partial(compute_state_changes, message.event, message.payload["object"])
            snapshot = None
            if jpeg := message.snapshot:
                snapshot = Snapshot(jpeg.topic, message.event.event_id, jpeg.payload)
            payload = encode_payload(message.payload)
            self._outbox.add_event(message.topic, payload, changes, snapshot)
        elif not isinstance(message, SnapshotMessage):
            self._publisher.publish_message(message)

    def _get_serializer(self, camera: str) -> ResultSerializer:
        if camera not in self._serializers:
            self._serializers[camera] = ResultSerializer(camera)
        return self._serializers[camera]


def _list_retained_topics(config: Config) -> frozenset[str]:
    topics = [f"{name}/status" for name in config.cameras]
    topics += [f"{name}/state" for name, camera in config.cameras.items() if camera.track]
    return frozenset(topics + (["settings"] if config.mqtt.tuning else []))
