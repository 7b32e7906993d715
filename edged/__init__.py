"""Object detection and tracking for Raspberry Pi and Coral.

These names are the public Python API (see docs/python-api.md). Each is imported on first use,
so `import edged` loads neither NumPy nor the inference runtime.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.2.0"
__all__ = [
    "Config",
    "Detections",
    "Detector",
    "EdgedError",
    "Event",
    "EventType",
    "Frame",
    "FrameResult",
    "Pipeline",
    "RgbImage",
    "Tracker",
    "load_config",
    "process_video",
]

_MODULE_BY_NAME = {
    "Config": "edged.config.schema",
    "Detections": "edged.core.detections",
    "Detector": "edged.detection.detector",
    "EdgedError": "edged.core.errors",
    "Event": "edged.analytics.events",
    "EventType": "edged.analytics.events",
    "Frame": "edged.core.frame",
    "FrameResult": "edged.pipeline",
    "Pipeline": "edged.pipeline",
    "RgbImage": "edged.core.image",
    "Tracker": "edged.tracking.tracker",
    "load_config": "edged.config.loader",
    "process_video": "edged.offline.replay",
}

if TYPE_CHECKING:
    from edged.analytics.events import Event, EventType
    from edged.config.loader import load_config
    from edged.config.schema import Config
    from edged.core.detections import Detections
    from edged.core.errors import EdgedError
    from edged.core.frame import Frame
    from edged.core.image import RgbImage
    from edged.detection.detector import Detector
    from edged.offline.replay import process_video
    from edged.pipeline import FrameResult, Pipeline
    from edged.tracking.tracker import Tracker
else:  # hidden from type checkers, which would otherwise accept any misspelled name

    def __getattr__(name: str) -> object:
        if name not in _MODULE_BY_NAME:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(_MODULE_BY_NAME[name]), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
