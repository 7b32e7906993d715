"""An in-process MQTT broker on loopback, and a subscriber to it."""

import asyncio
import contextlib
import logging
import socket
import threading
from collections.abc import Callable, Iterator
from typing import Any

from amqtt.broker import Broker
from paho.mqtt import client as paho
from paho.mqtt.enums import CallbackAPIVersion

HOST = "127.0.0.1"
_START_TIMEOUT_SECONDS = 10
_OFFLINE_TIMEOUT_SECONDS = 0.5


def find_free_port(preferred_port: int = 0) -> int:
    """Return `preferred_port` if it is free on loopback, or else any free port."""
    try:
        with socket.create_server((HOST, preferred_port)) as server:
            return int(server.getsockname()[1])
    except OSError:
        if not preferred_port:
            raise
        return find_free_port()


def start_broker() -> int:
    """Start a broker that runs until the process exits, and return its port."""
    logging.getLogger("amqtt").setLevel(logging.CRITICAL)
    port = find_free_port()
    broker_config = {
        "listeners": {"default": {"type": "tcp", "bind": f"{HOST}:{port}"}},
        "plugins": {"amqtt.plugins.authentication.AnonymousAuthPlugin": {"allow_anonymous": True}},
    }

    async def start_listening() -> None:
        await Broker(broker_config).start()

    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="broker", daemon=True).start()
    asyncio.run_coroutine_threadsafe(start_listening(), loop).result(_START_TIMEOUT_SECONDS)
    return port


@contextlib.contextmanager
def subscribe_to_device(
    port: int, topic_root: str, handle_message: Callable[[str, bytes], None]
) -> Iterator[None]:
    """Pass each topic and payload under `topic_root` to `handle_message`, until `offline`."""
    is_subscribed, is_offline = threading.Event(), threading.Event()

    def on_message(_client: Any, _userdata: Any, message: paho.MQTTMessage) -> None:
        handle_message(message.topic, bytes(message.payload))
        if message.topic == f"{topic_root}/status" and message.payload == b"offline":
            is_offline.set()

    client = paho.Client(CallbackAPIVersion.VERSION2)
    client.on_message, client.on_subscribe = on_message, lambda *_: is_subscribed.set()
    client.connect(HOST, port)
    client.subscribe(f"{topic_root}/#", qos=1)
    client.loop_start()
    is_subscribed.wait(_START_TIMEOUT_SECONDS)
    yield
    is_offline.wait(_OFFLINE_TIMEOUT_SECONDS)
    client.disconnect()
