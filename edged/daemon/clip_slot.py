"""A camera's optional clip recorder. The clip modules are imported only if they are used."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from edged.config.camera import CameraConfig
from edged.config.clips import ClipsConfig
from edged.pipeline import FrameResult
from edged.sources.packet_buffer import PacketBuffer

if TYPE_CHECKING:
    from edged.sinks.clips import ClipRecorder

RecorderFactory = Callable[[CameraConfig], "ClipRecorder"]


def create_recorder_factory(config: ClipsConfig, state_directory: Path) -> RecorderFactory:
    """Return a function that creates recorders, all of which share one size limit."""
    from edged.sinks.clips import ClipRecorder, create_clip_directory

    directory = create_clip_directory(config, state_directory)
    return lambda camera: ClipRecorder(config, camera, directory)


class ClipSlot:
    """Contains a recorder while clips are enabled for its camera. Only `wait_closed` blocks."""

    def __init__(self) -> None:
        self._factory: RecorderFactory | None = None
        self._recorder: ClipRecorder | None = None
        self._closing_recorder: ClipRecorder | None = None

    @property
    def fault(self) -> str | None:
        """Why the last clip could not be written."""
        recorder = self._recorder
        return recorder.fault if recorder else None

    def apply_config(
        self, factory: RecorderFactory | None, camera: CameraConfig
    ) -> PacketBuffer | None:
        """Return the buffer to which the source must append. Without `factory`, record nothing."""
        factory = factory if camera.track else None
        if factory is not self._factory:
            self.close()
            self._factory, self._recorder = factory, factory(camera) if factory else None
        if self._recorder is None:
            return None
        self._recorder.apply_config(camera)
        return self._recorder.packet_buffer

    def attach_clip(self, result: FrameResult) -> FrameResult:
        """Record `result`, and return it with the clip's name in its events."""
        return self._recorder.attach_clip(result) if self._recorder else result

    def close(self) -> None:
        """Finalize the clip in progress, in the background."""
        if self._recorder:
            self._recorder.close(timeout_seconds=0)
            self._closing_recorder = self._recorder
        self._factory = self._recorder = None

    def wait_closed(self, timeout_seconds: float) -> None:
        """Wait until the last clip is finalized."""
        if self._closing_recorder:
            self._closing_recorder.close(timeout_seconds)
