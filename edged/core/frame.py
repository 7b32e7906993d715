"""One captured frame."""

from dataclasses import dataclass

from edged.core.image import Image


@dataclass(frozen=True)
class Frame:
    """An image with its position in the source and its capture time."""

    image: Image
    index: int  # counts the source's frames from 0, including those that are not processed
    monotonic_time: float  # seconds; used for every interval
    unix_time: float  # seconds; used only in messages, since the wall clock can jump
