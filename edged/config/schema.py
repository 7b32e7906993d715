"""The root of the config. Its types define the validation, the JSON Schema and the reference."""

import socket
from pathlib import Path
from typing import Annotated

from pydantic import BeforeValidator, Field, ValidationInfo, field_validator

from edged.config.camera import CameraConfig
from edged.config.clips import ClipsConfig
from edged.config.dataset import DatasetConfig
from edged.config.detect import DetectConfig
from edged.config.directories import get_state_directory
from edged.config.inheritance import resolve_detect_config
from edged.config.media import SnapshotsConfig
from edged.config.model import ModelConfig
from edged.config.mqtt import MqttConfig
from edged.config.values import FilePath, Name, Section, expand_switch, parse_switch
from edged.config.web import WebConfig

MAX_CAMERAS = 256


class Config(Section):
    """A validated config. Every `detect` section holds its inherited values."""

    name: Name = Field(
        default_factory=socket.gethostname,
        description="This device's name in topics. Default: the host name.",
    )
    state_dir: FilePath = Field(
        default_factory=get_state_directory,
        description="Default: $STATE_DIRECTORY, else the XDG state directory.",
    )
    model: ModelConfig = Field(default_factory=ModelConfig)
    detect: DetectConfig = Field(default_factory=DetectConfig)
    cameras: dict[Name, CameraConfig] = Field(default_factory=dict, max_length=MAX_CAMERAS)
    mqtt: MqttConfig = Field(default_factory=MqttConfig)
    web: Annotated[WebConfig, BeforeValidator(expand_switch)] = Field(default_factory=WebConfig)
    snapshots: Annotated[SnapshotsConfig | None, BeforeValidator(parse_switch)] = Field(
        None, description="true enables a JPEG of each object's best detection."
    )
    clips: Annotated[ClipsConfig | None, BeforeValidator(parse_switch)] = Field(
        None, description="true records an MP4 around each active object."
    )
    dataset: Annotated[DatasetConfig | None, BeforeValidator(parse_switch)] = Field(
        None, description="true collects frames and YOLO labels for retraining."
    )

    @property
    def topic_root(self) -> str:
        """`<prefix>/<name>`, without a trailing slash."""
        return f"{self.mqtt.prefix}/{self.name}"

    @property
    def snapshot_directory(self) -> Path | None:
        """Where the daemon writes snapshots. The web UI needs files, so it implies a default."""
        if self.snapshots is None:
            return None
        return self.snapshots.folder or (self.state_dir / "snapshots" if self.web.enabled else None)

    @field_validator("detect")
    @classmethod
    def _resolve_label_filters(cls, detect: DetectConfig) -> DetectConfig:
        return resolve_detect_config(DetectConfig(), detect, ())

    @field_validator("cameras")
    @classmethod
    def _resolve_cameras(
        cls, cameras: dict[str, CameraConfig], info: ValidationInfo
    ) -> dict[str, CameraConfig]:
        if "set" in cameras:
            raise ValueError('"set" is reserved for the command topic. Rename the camera.')
        if (parent := info.data.get("detect")) is None:  # invalid, and already reported
            return cameras
        resolved_cameras = {}
        for name, camera in cameras.items():
            detect = resolve_detect_config(parent, camera.detect, (name, "detect"))
            resolved_cameras[name] = camera.model_copy(update={"detect": detect})
        return resolved_cameras
