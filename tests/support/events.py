"""Synthetic events, and edged's real outbox and MQTT sink without a camera."""

from contextlib import contextmanager

from edged.analytics.events import Event, EventType, ObjectState
from edged.config.schema import Config
from edged.sinks.messages import create_event_message, serialize_recovery_events
from edged.sinks.mqtt import MqttSink
from edged.storage.outbox import Outbox


def make_event(tracker_id, event_type="gone", *, camera="front", event_id=None, zones=(), **fields):
    state = ObjectState(tracker_id, "person", 0, 0.9, 0.9, (1, 2, 3, 4), 0, 0, zones, zones)
    event_id = event_id or f"{event_type}-{tracker_id}"
    return Event(event_id, EventType(event_type), camera, 0, state, **fields)


def publish_event(sink, *arguments, **fields):
    sink.publish_message(create_event_message(make_event(*arguments, **fields)))


def open_outbox(directory, megabytes=50):
    outbox = Outbox(directory, megabytes, serialize_recovery_events)
    outbox.start()
    return outbox


@contextmanager
def open_mqtt_sink(port, state_directory, name="test"):
    """Yield a started MqttSink and its Outbox."""
    config = Config(name=name, mqtt={"host": "127.0.0.1", "port": port})
    outbox = open_outbox(state_directory)
    sink = MqttSink(config, outbox)
    sink.start(timeout_seconds=0)
    try:
        yield sink, outbox
    finally:
        sink.close()
        outbox.close()
