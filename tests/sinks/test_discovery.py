import json

from hypothesis import given
from hypothesis import strategies as st

from edged.sinks.homeassistant.discovery import (
    MIGRATION_PAYLOAD,
    Device,
    DiscoveryRecord,
    plan_discovery,
)
from edged.sinks.mqtt_connection import Request

TOPIC = "homeassistant/device/test/config"
COMPONENT_SIZES = st.dictionaries(st.sampled_from("abcdefghijklmnop"), st.integers(1, 400))


@given(st.lists(st.tuples(COMPONENT_SIZES, st.integers(700, 5000)), min_size=1, max_size=6))
def test_any_sequence_of_configs_and_limits_converges_without_losing_an_entity(steps):
    """Applies each plan to a model of Home Assistant's rules."""
    record, topic_by_entity, retained = DiscoveryRecord(topic=TOPIC), {}, {}
    for sizes, max_bytes in steps:
        components = {key: {"platform": "sensor", "name": "x" * n} for key, n in sizes.items()}
        for message in plan_discovery(Device(TOPIC, {}, components), record, max_bytes):
            assert Request(message.topic, message.payload).size_bytes <= max_bytes
            retained[message.topic] = message.payload
            if message.payload in (b"", MIGRATION_PAYLOAD):
                for key in [k for k, topic in topic_by_entity.items() if topic == message.topic]:
                    assert message.payload or key not in components
                    del topic_by_entity[key]
            else:
                for key, component in json.loads(message.payload)["components"].items():
                    assert topic_by_entity.setdefault(key, message.topic) == message.topic
                    if "name" not in component:
                        assert key not in components
                        del topic_by_entity[key]
            if message.platforms is not None:
                record = record.replace_part(message.part_index, message.platforms)
        assert topic_by_entity.keys() == components.keys()
        parts = {topic: json.loads(payload) for topic, payload in retained.items() if payload}
        assert set(parts) == set(record.list_topics())
        assert {
            k: c for part in parts.values() for k, c in part["components"].items()
        } == components
