"""Sends commands to a running daemon, and waits for their results at a subscriber."""

import json
import threading
from contextlib import contextmanager

from edged.config.effective import ConfigLoader
from edged.daemon.app import Daemon
from tests.support.brokers import TOPIC_ROOT
from tests.support.waiting import wait_until


def send_command(subscriber, command):
    """Publish a dict or raw bytes on `set`, and return the reply."""
    result_count = len(subscriber.get_messages("set/result"))
    payload = command if isinstance(command, bytes) else json.dumps(command)
    subscriber.client.publish(TOPIC_ROOT + "set", payload)
    return wait_until(lambda: subscriber.get_payloads("set/result")[result_count:])[0]


def reload_config(daemon, subscriber):
    """Send SIGHUP, and return the reply."""
    result_count = len(subscriber.get_messages("set/result"))
    daemon.reload()
    return wait_until(lambda: subscriber.get_payloads("set/result")[result_count:])[0]


def wait_for_new_payload(subscriber, topic, count=1):
    """Wait for `count` more messages on `topic`, and return the last payload."""
    expected_count = len(subscriber.get_messages(topic)) + count
    wait_until(lambda: len(subscriber.get_messages(topic)) >= expected_count)
    return subscriber.get_payloads(topic)[-1]


@contextmanager
def run_in_process(read_raw_config):
    """Run a daemon without a web server on a thread of this process."""
    daemon, stop_event = Daemon(ConfigLoader(read_raw_config), None), threading.Event()
    thread = threading.Thread(target=daemon.run, args=[stop_event.is_set])
    thread.start()
    try:
        yield daemon
    finally:
        stop_event.set()
        thread.join()
