"""One entry of the `cameras` section."""

import time
from datetime import datetime
from typing import Self

from pydantic import Field, model_validator

from edged.config.detect import DetectConfig
from edged.config.regions import GroundPlaneConfig, LineConfig, ZoneConfig
from edged.config.schedule import ScheduleEntry
from edged.config.source import SourceConfig
from edged.config.values import FieldValidationError, Name, Polygon

MAX_REGIONS = 1000
MAX_SCHEDULE_ENTRIES = 100


class CameraConfig(SourceConfig):
    """A source, and how its frames are processed."""

    enabled: bool = Field(True, description="false closes the source and ends its tracks.")
    schedule: list[ScheduleEntry] | None = Field(
        None,
        min_length=1,
        max_length=MAX_SCHEDULE_ENTRIES,
        description="Intervals of local time. Outside them the camera is disabled.",
    )
    detect: DetectConfig = Field(
        default_factory=DetectConfig, description="Overrides `detect`, key by key."
    )
    masks: list[Polygon] = Field(
        default_factory=list,
        description="Polygons. An object whose bottom-center point is inside one is ignored.",
    )
    track: bool = Field(
        True, description="false publishes each frame's detections, with no ids or events."
    )
    skip_unchanged: bool = Field(
        True, description="false runs inference on the full frame, with or without motion."
    )
    zones: dict[Name, ZoneConfig] = Field(default_factory=dict, max_length=MAX_REGIONS)
    lines: dict[Name, LineConfig] = Field(default_factory=dict, max_length=MAX_REGIONS)
    ground_plane: GroundPlaneConfig | None = Field(
        None,
        description="A rectangle of known size on the ground. Events then have `object.speed_kmh`.",
    )

    def is_armed_at(self, unix_time: float) -> bool:
        """Return whether the camera is enabled, and `unix_time` is within its schedule."""
        if not self.enabled or self.schedule is None:
            return self.enabled
        time.tzset()  # the system's time zone may have changed since the start
        local_time = datetime.fromtimestamp(unix_time)
        return any(entry.contains_time(local_time) for entry in self.schedule)

    @model_validator(mode="after")
    def _validate_tracking(self) -> Self:
        if not self.track and (self.zones or self.lines or self.ground_plane):
            raise FieldValidationError(
                "track", "is false, but zones, lines and ground_plane need true."
            )
        return self
