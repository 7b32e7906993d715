"""The `snapshots` section."""

from pydantic import Field

from edged.config.values import FilePath, Positive, Section


class SnapshotsConfig(Section):
    """Where the best image of each object goes."""

    mqtt: bool = Field(True, description="Publish snapshots on `<camera>/snapshot`.")
    crop: bool = Field(True, description="false gives the full frame, with the object's box drawn.")
    folder: FilePath | None = Field(None, description="Also write them to this directory.")
    megabytes: Positive = Field(
        100, description="Above this size, the oldest files in `folder` are deleted."
    )
