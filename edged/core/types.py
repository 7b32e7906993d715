"""Basic type aliases."""

from typing import Any, NamedTuple

from numpy.typing import NDArray

Array = NDArray[Any]
Box = tuple[float, float, float, float]  # xyxy: left, top, right, bottom
PixelBox = tuple[int, int, int, int]  # xyxy, usable as slice bounds
Json = dict[str, Any]


class Size(NamedTuple):
    """A width and a height in pixels."""

    width: int
    height: int
