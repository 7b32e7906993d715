"""Recovers line totals from the broker's retained `state` when the outbox cannot be read."""

import contextlib
import logging
import secrets

from pydantic import BaseModel, NonNegativeInt, ValidationError

from edged.analytics.events import PersistedCounters
from edged.config.schema import Config
from edged.core.errors import ConfigError
from edged.sinks.mqtt_connection import Request, format_connection_error, open_connection
from edged.storage.camera_state import convert_line_totals
from edged.storage.outbox import Outbox

log = logging.getLogger(__name__)


class _RetainedState(BaseModel):
    lines: dict[str, dict[str, NonNegativeInt]]
    line_labels: dict[str, dict[str, dict[str, NonNegativeInt]]] = {}


def recover_line_totals(config: Config, outbox: Outbox) -> None:
    """Continue from the retained totals. Blocks until the broker answers or times out."""
    cameras = {
        f"{config.topic_root}/{name}/state": name
        for name, camera in config.cameras.items()
        if camera.lines
    }
    if not cameras:
        return
    try:
        payloads = _read_retained(config, list(cameras))
    except (OSError, ConfigError) as error:
        log.warning("Cannot read the retained line totals: %s", format_connection_error(error))
        return
    for topic, camera in cameras.items():
        with contextlib.suppress(ValidationError):  # nothing is retained, or another payload
            state = _RetainedState.model_validate_json(payloads.get(topic, b""))
            counters = PersistedCounters(0, state.lines, state.line_labels)
            outbox.adopt_counters(convert_line_totals(camera, counters))


def _read_retained(config: Config, topics: list[str]) -> dict[str, bytes]:
    payloads: dict[str, bytes] = {}
    connection = open_connection(config.mqtt, f"edged{secrets.token_hex(6)}", None)
    connection.on_message = lambda message: payloads.update({message.topic: bytes(message.payload)})
    try:
        # Each retained message precedes the next SUBACK.
        for topic in (*topics, f"{config.topic_root}/stats"):
            connection.execute_request(Request(topic, None))
    finally:
        connection.close(send_disconnect=True)
    return payloads
