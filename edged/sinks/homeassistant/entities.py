"""The Home Assistant entities of a config."""

import json
from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

from edged.analytics.events import EventType
from edged.config.camera import CameraConfig
from edged.config.detect import ALL_LABELS, DetectConfig
from edged.config.schema import Config
from edged.config.tunables import CAMERA_KEYS, DETECT_KEYS
from edged.config.values import Section
from edged.core.labels import LabelMap
from edged.core.types import Json

# A model with more classes gets entities only for _DEFAULT_LABELS: COCO's 80 would be too many.
_MAX_CLASS_COUNT = 10
_DEFAULT_LABELS = ("person", "car", "dog", "cat")
# The event entity ignores older events, as from a backlog. `left` and `crossed` have the time at
# which they happened, which can be a minute before the tracker confirms them.
_MAX_EVENT_AGE = "(90 if value_json.type in ('left', 'crossed') else 30)"  # seconds
_MIN_FPS = 0.1  # in the config 0 means no limit, which a user of the number would not expect


class Entity(NamedTuple):
    """One discovery component."""

    key: tuple[str, ...]  # determines its unique_id, so it must never change
    options: Json


def list_entities(config: Config, label_map: LabelMap) -> Iterator[Entity]:
    """Yield the entities of the device and of each camera."""
    root = config.topic_root
    yield _build_diagnostic(root, "Detector", "device")
    yield _build_diagnostic(
        root, "Temperature", "temperature", unit="°C", device_class="temperature"
    )
    yield _build_diagnostic(root, "Events waiting", "outbox", "depth", unit="events")
    yield _build_diagnostic(root, "Events dropped", "outbox", "dropped", unit="events")
    yield Entity(
        ("stats", "problem"),
        {
            "platform": "binary_sensor",
            "name": "Problem",
            "state_topic": f"{root}/stats",
            "device_class": "problem",
            "entity_category": "diagnostic",
            "value_template": "{{ 'OFF' if value_json.ok else 'ON' }}",
            "json_attributes_topic": f"{root}/stats",
            "json_attributes_template": _format_template(
                "dict(value_json.faults, checks=value_json.checks, "
                "outbox=value_json.outbox.fault) | to_json"
            ),
        },
    )
    if config.mqtt.tuning:
        yield from _list_controls(config)
    for name, camera in config.cameras.items():
        prefix = _format_camera_prefix(config, name)
        yield _build_diagnostic(root, f"{prefix}frame rate", "cameras", name, "fps", unit="fps")
        yield _build_diagnostic(root, f"{prefix}latency", "cameras", name, "latency_ms", unit="ms")
        status_topic = f"{root}/{name}/status"
        yield Entity(
            (name, "status"),
            {
                "platform": "binary_sensor",
                "name": f"{prefix}camera",
                "state_topic": status_topic,
                "value_template": "{{ value if value in ('online', 'offline') else None }}",
                "payload_on": "online",
                "payload_off": "offline",
                "device_class": "connectivity",
                "entity_category": "diagnostic",
            },
        )
        if not camera.track:
            continue
        entities = list(_list_scene_entities(config, name, label_map))
        if config.snapshots and config.snapshots.mqtt:
            image = {"platform": "image", "image_topic": f"{root}/{name}/snapshot"}
            entities.append(Entity((name, "snapshot"), image | {"name": f"{prefix}snapshot"}))
        # Without frames, a count of 0 would be a claim that nothing is there.
        availability = [
            {"topic": f"{root}/status"},
            {"topic": status_topic, "value_template": "{{ value.replace('disabled', 'offline') }}"},
        ]
        for key, options in entities:
            yield Entity(key, options | {"availability": availability})


def _format_camera_prefix(config: Config, camera: str) -> str:
    """Return the start of an entity's name. Home Assistant puts the device's name before it."""
    return "" if camera.casefold() == config.name.casefold() else f"{camera} "


def _format_region_name(region: str, camera: str, region_type: str) -> str:
    return region_type if region.casefold() == camera.casefold() else region


def _quote_string(text: str) -> str:
    """Return a Jinja string literal, so that a user's name is never evaluated."""
    return json.dumps(text, ensure_ascii=False)


def _format_lookup(*keys: str) -> str:
    return "value_json" + "".join(f"[{_quote_string(key)}]" for key in keys)


def _format_template(expression: str) -> str:
    return f"{{{{ {expression} }}}}"


def _build_diagnostic(
    root: str, name: str, *keys: str, unit: str | None = None, **options: Any
) -> Entity:
    """Return a sensor for the value at `keys` in `stats`."""
    sensor = {
        "platform": "sensor",
        "state_topic": f"{root}/stats",
        "entity_category": "diagnostic",
        "name": name,
        "value_template": _format_template(_format_lookup(*keys)),
    }
    measurement = {"unit_of_measurement": unit, "state_class": "measurement"} if unit else {}
    return Entity(("stats", *keys), sensor | measurement | options)


def _build_counter(name: str, expression: str, state_class: str) -> Json:
    return {
        "platform": "sensor",
        "name": name,
        "state_class": state_class,
        "value_template": _format_template(expression),
    }


def _list_scene_entities(config: Config, name: str, label_map: LabelMap) -> Iterator[Entity]:
    root, camera = config.topic_root, config.cameras[name]
    prefix, state = _format_camera_prefix(config, name), {"state_topic": f"{root}/{name}/state"}
    camera_labels = _select_labels(camera.detect, label_map)
    regions: list[tuple[str, tuple[str, ...], list[str]]] = [(prefix, ("counts",), camera_labels)]
    for zone_name, zone in camera.zones.items():
        zone_prefix = f"{prefix}{_format_region_name(zone_name, name, 'zone')} "
        regions.append((zone_prefix, ("zones", zone_name), zone.labels or camera_labels))
    for region_prefix, keys, labels in regions:
        expressions = {"": f"{_format_lookup(*keys)}.items() | map('last') | sum"}
        for label in map(label_map.get_canonical_label, labels):
            expressions[label] = f"{_format_lookup(*keys, label)} | default(0)"
        for label, count in expressions.items():
            label_prefix = f"{region_prefix}{label} " if label else region_prefix
            occupancy = {
                "platform": "binary_sensor",
                "name": f"{label_prefix}occupancy",
                "device_class": "occupancy",
                "value_template": _format_template(f"'ON' if ({count}) > 0 else 'OFF'"),
            }
            yield Entity((name, *keys, label, "occupancy"), state | occupancy)
            counter = _build_counter(f"{label_prefix}count", count, "measurement")
            yield Entity((name, *keys, label, "count"), state | counter)
    for line_name, line in camera.lines.items():
        for direction in line.direction_names:
            total = _format_lookup("lines", line_name, direction)
            title = f"{prefix}{_format_region_name(line_name, name, 'line')} {direction}"
            counter = _build_counter(title, total, "total_increasing")
            yield Entity((name, "lines", line_name, direction), state | counter)
    yield Entity(
        (name, "events"),
        {
            "platform": "event",
            "name": f"{prefix}events",
            "state_topic": f"{root}/{name}/events",
            "qos": 1,
            "event_types": [event_type.value for event_type in EventType],
            "value_template": _format_template(
                "(dict(value_json, event_type=value_json.type) "
                "if as_timestamp(now()) - as_timestamp(value_json.time) "
                f"<= {_MAX_EVENT_AGE} else {{}}) | to_json"
            ),
        },
    )


def _select_labels(detect: DetectConfig, label_map: LabelMap) -> list[str]:
    """Return the labels that get their own entities."""
    if detect.labels and ALL_LABELS not in detect.labels:
        return list(detect.labels)
    if label_map.class_count and label_map.class_count <= _MAX_CLASS_COUNT:
        return [label_map[class_id] for class_id in range(label_map.class_count)]
    return [label for label in _DEFAULT_LABELS if label_map.get_class_ids(label)]


def _list_controls(config: Config) -> Iterator[Entity]:
    """Yield a switch for each tunable boolean, and a number for each tunable number."""
    command = {"command_topic": f"{config.topic_root}/set", "entity_category": "config"}
    reset = {"platform": "button", "name": "Reset tuning", "payload_press": '{"reset": true}'}
    yield Entity(("reset",), command | reset)
    tunables: list[tuple[str, str, str, type[Section]]]
    tunables = [("", "detect", key, DetectConfig) for key in DETECT_KEYS]
    for name in config.cameras:
        prefix = _format_camera_prefix(config, name)
        tunables.append((prefix or "camera ", f"cameras.{name}.detect", "min_score", DetectConfig))
        tunables += [(prefix, f"cameras.{name}", key, CameraConfig) for key in CAMERA_KEYS]
    for prefix, parent_key, key, section in tunables:
        dotted_key = f"{parent_key}.{key}"
        if control := _build_control(section, key, dotted_key):
            state = {
                "name": prefix + key,
                "state_topic": f"{config.topic_root}/settings",
                "value_template": _format_template(_format_lookup(dotted_key)),
            }
            yield Entity(("set", dotted_key), command | state | control)


def _build_control(section: type[Section], key: str, dotted_key: str) -> Json | None:
    value_type = section.model_fields[key].annotation
    if value_type is bool:
        return {
            "platform": "switch",
            "payload_on": json.dumps({dotted_key: True}),
            "payload_off": json.dumps({dotted_key: False}),
            "state_on": "True",
            "state_off": "False",
        }
    if value_type in (int, float):
        schema = _get_field_schemas(section)[key]
        fps_options = {
            "min": _MIN_FPS,
            "value_template": _format_template(f"{_format_lookup(dotted_key)} or None"),
        }
        return {
            "platform": "number",
            "min": schema["minimum"],
            "max": schema["maximum"],
            "step": 1 if value_type is int else 0.001,
            "mode": "box",
            "command_template": _format_template(
                f"{{{_quote_string(dotted_key)}: value}} | to_json"
            ),
        } | (fps_options if key == "fps" else {})
    return None


@cache
def _get_field_schemas(section: type[Section]) -> Json:
    return dict(section.model_json_schema()["properties"])
