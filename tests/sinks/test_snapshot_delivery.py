"""Snapshots from the pipeline, through the outbox, to a real broker."""

import io
import json

import PIL.Image
import pytest

from edged.sinks.messages import create_event_message
from tests.support.brokers import TOPIC_ROOT
from tests.support.events import open_mqtt_sink
from tests.support.pipeline_harness import PipelineHarness, make_person
from tests.support.waiting import get_free_port, wait_until

COLORS = [(200, 40, 40), (40, 200, 40), (40, 40, 200)]


def test_three_simultaneous_snapshots_match_their_events_after_an_outage(
    tmp_path, broker, subscriber
):
    harness = PipelineHarness(snapshots=True)
    people = [make_person(200 + 300 * index, color=color) for index, color in enumerate(COLORS)]
    harness.process_sequence(1, lambda _: people)
    with open_mqtt_sink(get_free_port(), tmp_path / "state") as (sink, _):
        for event in harness.events:
            sink.publish_message(create_event_message(event))
    with open_mqtt_sink(broker.port, tmp_path / "state"):
        wait_until(lambda: len(subscriber.get_messages("front/events")) >= len(people))
    topics = [TOPIC_ROOT + "front/snapshot", TOPIC_ROOT + "front/events"]
    messages = [message for message in subscriber.messages if message.topic in topics]
    assert [message.topic for message in messages[:6]] == topics * 3
    colors = {event.event_id: color for event, color in zip(harness.events, COLORS, strict=True)}
    for snapshot, event in zip(messages[:6:2], messages[1:6:2], strict=True):
        pixel = PIL.Image.open(io.BytesIO(snapshot.payload)).getpixel((41, 90))
        assert pixel == pytest.approx(colors.pop(json.loads(event.payload)["event_id"]), abs=10)
