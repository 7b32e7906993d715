"""The broker check of `edged doctor`."""

import secrets
import ssl
from collections.abc import Iterable

from edged.config.mqtt import MqttConfig
from edged.core.errors import EdgedError
from edged.sinks.mqtt_connection import (
    ConnectionRejectedError,
    MqttConnection,
    Request,
    format_connection_error,
    open_connection,
)
from edged.sinks.mqtt_events import ECHO_TIMEOUT_SECONDS


def check_broker(config: MqttConfig, topic_root: str, camera_names: Iterable[str]) -> str:
    """Prove that the broker accepts a message under the device's and each camera's topics.

    Returns a description of the broker, or raises an EdgedError that names the fix.
    """
    address = "{}:{}".format(*config.address)
    # Separate topics, no will and a random client id, so that nothing else is affected.
    topics = [f"{topic_root}/doctor", *(f"{topic_root}/{name}/doctor" for name in camera_names)]
    acl_fix = f"Allow reading and writing {topic_root}/# in the broker's ACL."
    try:
        connection = open_connection(config, f"edged{secrets.token_hex(6)}", None)
    except OSError as error:
        reason = format_connection_error(error)
        raise EdgedError(f"{address}: {reason}. {_suggest_fix(error)}") from None
    try:
        is_proven = all([_publish_probe(connection, topic) for topic in topics])  # noqa: C419
    except OSError as error:
        raise EdgedError(f"{address}: {format_connection_error(error)}. {acl_fix}") from None
    finally:
        connection.close(send_disconnect=True)
    details = [
        f"{address} {'accepts' if is_proven else 'acknowledges'} messages",
        f"with MQTT {connection.protocol}" + (" over TLS" if config.tls else ""),
        "" if is_proven else "but denies the subscription that would prove delivery",
        "" if connection.has_retain else "without retain",
        f"up to {connection.max_packet_bytes} bytes" if connection.max_packet_bytes else "",
    ]
    return ", ".join(filter(None, details))


def _publish_probe(connection: MqttConnection, topic: str) -> bool:
    """Return whether acceptance is proven. Raises PermissionError if the message is rejected."""
    payload, received_payloads = secrets.token_hex(8).encode(), []
    connection.on_message = lambda message: received_payloads.append(message.payload)
    # An MQTT 3.1.1 broker may acknowledge a message that it discards.
    is_subscribed = not connection.is_mqtt5 and not connection.execute_request(Request(topic, None))
    if rejection := connection.execute_request(Request(topic, payload)):
        raise PermissionError(f"it rejected a message on {topic}: {rejection.reason}")
    if is_subscribed and not connection.poll_until(
        lambda: payload in received_payloads, ECHO_TIMEOUT_SECONDS
    ):
        raise PermissionError(f"it acknowledged a message on {topic}, but did not deliver it")
    return connection.is_mqtt5 or is_subscribed


def _suggest_fix(error: OSError) -> str:
    if isinstance(error, ssl.SSLCertVerificationError):
        return "Set mqtt.tls.ca, use the host name on its certificate, and check the clock."
    if isinstance(error, ConnectionRejectedError):
        return "Check mqtt.username and mqtt.password."
    if isinstance(error, ConnectionRefusedError):
        return "Check mqtt.host and mqtt.port, or install a broker: sudo apt install mosquitto"
    return "Check mqtt.host, mqtt.port and mqtt.tls."
