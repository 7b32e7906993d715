"""Simulates devices, each with edged's real outbox and MQTT sink, on a Mosquitto that restarts.

Three consumers receive the events through one shared subscription.
"""

import json
import sys
import tempfile
import threading
import time
from collections import Counter
from contextlib import ExitStack
from itertools import count
from pathlib import Path

import click

from edged.sinks.mqtt import MqttSink
from tests.support.brokers import Mosquitto, Subscriber, format_persistence_config
from tests.support.events import open_mqtt_sink, publish_event
from tests.support.waiting import wait_until

SHARED_SUBSCRIPTION = "$share/recorders/edged/+/+/events"
OUTAGE_SECONDS = (0, 8)
SETTLING_SECONDS = 12


def produce_events(sinks: list[MqttSink], event_ids: set[str], stop: threading.Event) -> None:
    """Publish one event per second from each device, and add its id to `event_ids`."""
    for tracker_id in count(1):
        for sink in sinks:
            event_id = f"{sink.instance_id}-{tracker_id}"
            publish_event(sink, tracker_id, event_id=event_id)
            sink.publish_stats({"instance": sink.instance_id})
            event_ids.add(event_id)
            if stop.wait(1 / len(sinks)):
                return


def measure_reconnect_times(sinks: list[MqttSink]) -> list[float]:
    """Return the seconds until each device is connected, in ascending order."""
    start_time, seconds_by_sink = time.monotonic(), {}

    def are_all_connected() -> bool:
        for sink in sinks:
            if sink.get_status().is_connected:
                seconds_by_sink.setdefault(sink, time.monotonic() - start_time)
        return len(seconds_by_sink) == len(sinks)

    wait_until(are_all_connected)
    return sorted(seconds_by_sink.values())


@click.command(help=__doc__)
@click.option("--devices", "device_count", default=100)
def main(device_count: int) -> None:
    with ExitStack() as cleanup:
        directory = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        broker = Mosquitto(directory, *format_persistence_config(directory)).start()
        cleanup.callback(broker.stop)
        consumers = [
            cleanup.enter_context(Subscriber(broker.port, session, SHARED_SUBSCRIPTION))
            for session in "abc"
        ]
        devices = [
            cleanup.enter_context(open_mqtt_sink(broker.port, directory / name, name))
            for name in (f"pi-{index}" for index in range(device_count))
        ]
        sinks, outboxes = map(list, zip(*devices, strict=True))
        event_ids, stop = set(), threading.Event()
        producer = threading.Thread(target=produce_events, args=[sinks, event_ids, stop])
        producer.start()
        cleanup.callback(stop.set)
        peak_counts = []
        for outage_seconds in OUTAGE_SECONDS:
            time.sleep(SETTLING_SECONDS)
            broker.stop()
            wait_until(lambda: not any(sink.get_status().is_connected for sink in sinks))
            time.sleep(outage_seconds)
            broker.start()
            times = measure_reconnect_times(sinks)
            peak_counts.append(max(sum(t0 <= t < t0 + 0.1 for t in times) for t0 in times))
            print(
                f"Outage of {outage_seconds} s: all reconnected in {times[-1]:.1f} s, "
                f"at most {peak_counts[-1]} in 0.1 s"
            )
        stop.set()
        producer.join()
        wait_until(lambda: not any(map(len, outboxes)))
        time.sleep(2)
        with Subscriber(broker.port, topic="edged/+/status") as statuses:
            wait_until(
                lambda: sum(m.payload == b"online" for m in statuses.messages) == device_count
            )
        fault_count = sum(bool(sink.get_status().faults) for sink in sinks)
        received = Counter(json.loads(m.payload)["event_id"] for c in consumers for m in c.messages)
        message_counts = [len(consumer.messages) for consumer in consumers]
    lost_count, duplicate_count = len(event_ids - set(received)), received.total() - len(received)
    print(f"{len(event_ids)} events, {lost_count} lost, {duplicate_count} duplicates")
    print(f"The consumers received {message_counts}; {fault_count} devices report a fault")
    sys.exit(1 if lost_count or fault_count or max(peak_counts) > device_count / 4 else 0)


if __name__ == "__main__":
    main()
