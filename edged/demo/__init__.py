"""The built-in camera, model and broker of `edged demo`."""

from pathlib import Path

from edged.config.loader import Assignment
from edged.config.source import DEMO_SOURCE
from edged.config.values import Key

DEMO_MODEL_PATH = Path(__file__).with_name("demo_model.tflite")
DEMO_ORIGIN = "demo"
_ZONE_POINTS = [(0.1, 0.46), (0.4, 0.46), (0.4, 0.6), (0.1, 0.6)]
_STREET_VALUES: dict[Key, object] = {
    ("name",): "demo",
    ("model", "path"): str(DEMO_MODEL_PATH),
    ("cameras", "street", "source"): DEMO_SOURCE,
    ("cameras", "street", "zones", "pavement", "points"): _ZONE_POINTS,
    ("cameras", "street", "lines", "middle", "points"): [(0.5, 0.4), (0.5, 1)],
}
STREET_ASSIGNMENTS = [Assignment(key, value, DEMO_ORIGIN) for key, value in _STREET_VALUES.items()]
