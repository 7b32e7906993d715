"""The `dataset` section."""

from pydantic import Field

from edged.config.values import FilePath, Positive, Section


class DatasetConfig(Section):
    """Where frames and their YOLO labels are collected for retraining."""

    directory: FilePath | None = Field(None, description="Default: `dataset` in `state_dir`.")
    megabytes: Positive = Field(500, description="Collection pauses at this size.")
    frames_per_hour: int = Field(
        60, ge=1, le=3600, description="The most frames from one camera in any hour."
    )
