"""The `clips` section."""

from pathlib import Path

from pydantic import Field

from edged.config.values import FilePath, Positive, Section


class ClipsConfig(Section):
    """When video is recorded, and where it goes."""

    pre_seconds: float = Field(5, ge=0, le=60, description="Recorded before an object appears.")
    post_seconds: float = Field(
        5, ge=0, le=600, description="Recorded after the last object leaves or becomes stationary."
    )
    max_seconds: float = Field(
        120, ge=1, le=3600, description="Longer activity continues in a new clip."
    )
    directory: FilePath | None = Field(None, description="Default: `clips` in `state_dir`.")
    megabytes: Positive = Field(1000, description="Above this size, the oldest clips are deleted.")

    def get_directory(self, state_directory: Path) -> Path:
        """Return `directory`, or its default."""
        return self.directory or state_directory / "clips"
