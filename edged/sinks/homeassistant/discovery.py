"""Builds the device discovery messages, split into parts that fit the broker's packet limit.

Every part describes the same device. An entity stays in its part for as long as that part fits,
since Home Assistant binds an entity to the topic on which it was discovered.
"""

import hashlib
import json
import re
from collections import defaultdict
from collections.abc import Iterable
from itertools import count
from typing import NamedTuple, Self

from pydantic import BaseModel

from edged import __version__
from edged.config.schema import Config
from edged.core.labels import LabelMap
from edged.core.types import Json
from edged.sinks.homeassistant.entities import list_entities
from edged.sinks.messages import encode_payload

# Unloads the entities of a topic but keeps their registry entries, and so their ids and history.
MIGRATION_PAYLOAD = b'{"migrate_discovery":true}'
_PACKET_OVERHEAD_BYTES = 40  # the MQTT headers, and a part's suffix in the topic


class Device(NamedTuple):
    """The content of discovery, before it is split."""

    topic: str  # of part 0
    options: Json  # repeated in each part
    components: dict[str, Json]


class DiscoveryRecord(BaseModel):
    """The components that the broker has accepted."""

    topic: str  # of part 0
    platforms: dict[str, str] = {}  # by component
    parts: dict[str, int] = {}  # by component; 0 if absent

    def list_topics(self) -> list[str]:
        """Return the topic of each part."""
        indices = {self.parts.get(key, 0) for key in self.platforms}
        return [_format_part_topic(self.topic, index) for index in sorted(indices)]

    def replace_part(self, index: int, platforms: dict[str, str]) -> Self:
        """Return the record after part `index` was published with these components."""
        others = {k: p for k, p in self.platforms.items() if self.parts.get(k, 0) != index}
        parts = self.parts | dict.fromkeys(platforms, index)
        platforms = others | platforms
        parts = {key: part for key, part in parts.items() if part and key in platforms}
        return self.model_copy(update={"platforms": platforms, "parts": parts})

    def merge_record(self, newer: Self) -> Self:
        """Return `newer`, with the components that only this record of the same topic has."""
        if self.topic != newer.topic:
            return newer
        parts = {key: part for key, part in self.parts.items() if key not in newer.platforms}
        update = {"platforms": self.platforms | newer.platforms, "parts": parts | newer.parts}
        return self.model_copy(update=update)


class DiscoveryMessage(NamedTuple):
    """One retained message, and the components that its part has afterwards."""

    base_topic: str
    part_index: int
    payload: bytes
    platforms: dict[str, str] | None  # None if the record does not change

    @property
    def topic(self) -> str:
        """The absolute topic."""
        return _format_part_topic(self.base_topic, self.part_index)


def build_device(config: Config, label_map: LabelMap) -> Device:
    """Return the device and the entities that describe `config`."""
    root = f"{config.topic_root}/"
    options = {
        "device": {
            "identifiers": [_format_identifier(root)],
            "name": config.name,
            "model": "edged",
            "sw_version": __version__,
        },
        "origin": {"name": "edged", "sw_version": __version__},
        "availability": [{"topic": f"{root}status"}],
        "availability_mode": "all",
    }
    components = {
        _format_identifier(*key): entity | {"unique_id": _format_identifier(root, *key)}
        for key, entity in list_entities(config, label_map)
    }
    topic = f"{config.mqtt.discovery_prefix}/device/{_format_identifier(root)}/config"
    return Device(topic, options, components)


def plan_discovery(
    device: Device | None, record: DiscoveryRecord | None, max_packet_bytes: float
) -> list[DiscoveryMessage]:
    """Return the messages that change `record` to `device`, in order. None removes the device."""
    messages: list[DiscoveryMessage] = []
    old_parts: dict[int, list[str]] = defaultdict(list)
    for key in record.platforms if record else ():
        assert record
        old_parts[record.parts.get(key, 0)].append(key)
    if record and (device is None or device.topic != record.topic):
        messages = [DiscoveryMessage(record.topic, index, b"", {}) for index in old_parts]
        old_parts.clear()
    if device is None:
        return messages

    def encode_part(components: dict[str, Json]) -> bytes:
        return encode_payload(device.options | {"components": components})

    fixed_bytes = len(encode_part({})) + len(device.topic.encode()) + _PACKET_OVERHEAD_BYTES
    capacity_bytes = max_packet_bytes - fixed_bytes
    parts = _assign_parts(device.components, old_parts, capacity_bytes)
    migrations = []
    for index, old_keys in old_parts.items():
        assert record
        kept_keys = [key for key in old_keys if key in device.components]
        if index not in parts:
            messages.append(DiscoveryMessage(device.topic, index, b"", {}))
            continue
        # Omitting a component does not remove it; publishing only its platform does.
        removed_keys = [key for key in old_keys if key not in device.components]
        removals = {key: {"platform": record.platforms[key]} for key in removed_keys}
        messages += [
            DiscoveryMessage(device.topic, index, encode_part(chunk), None)
            for chunk in _assign_parts(removals, {}, capacity_bytes).values()
        ]
        if not all(key in parts[index] for key in kept_keys):
            migrations.append(DiscoveryMessage(device.topic, index, MIGRATION_PAYLOAD, {}))
    return [
        *messages,
        *migrations,
        *(
            DiscoveryMessage(
                device.topic, index, encode_part(part), {k: c["platform"] for k, c in part.items()}
            )
            for index, part in sorted(parts.items())
        ),
    ]


def _assign_parts(
    components: dict[str, Json], old_parts: dict[int, list[str]], capacity_bytes: float
) -> dict[int, dict[str, Json]]:
    """Keep each component in its old part if it fits, and put the others in the first that does."""
    parts: dict[int, dict[str, Json]] = defaultdict(dict)
    used_bytes: dict[int, int] = defaultdict(int)
    unassigned = dict(components)

    def assign_component(key: str, indices: Iterable[int]) -> None:
        size_bytes = len(encode_payload({key: components[key]}))
        for index in indices:
            if not used_bytes[index] or used_bytes[index] + size_bytes <= capacity_bytes:
                parts[index][key] = unassigned.pop(key)
                used_bytes[index] += size_bytes
                return

    for index, keys in old_parts.items():
        for key in filter(components.__contains__, keys):
            assign_component(key, [index])
    for key in list(unassigned):
        assign_component(key, count())
    return dict(parts)


def _format_part_topic(base_topic: str, index: int) -> str:
    return f"{base_topic.removesuffix('/config')}_{index}/config" if index else base_topic


def _format_identifier(*parts: str) -> str:
    """Return a readable id. Its hash suffix keeps names apart that differ only in punctuation."""
    digest = hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:8]
    return re.sub(r"[^a-z0-9]+", "_", " ".join([*parts, digest]).lower()).strip("_")
