"""A camera's `zones`, `lines` and `ground_plane`."""

from itertools import pairwise
from typing import Annotated, Self

from pydantic import Field, model_validator

from edged.config.values import (
    FieldValidationError,
    LabelList,
    Name,
    Point,
    Positive,
    Section,
    SimplePolygon,
)

_MIN_CROSS_PRODUCT = 1e-9
Meters = Annotated[float, Field(ge=0.01, le=10_000)]


class ZoneConfig(Section):
    """A polygon whose entries and exits are reported."""

    points: SimplePolygon = Field(
        description="The vertices. An object is inside when its bottom-center point is."
    )
    labels: LabelList | None = Field(None, description="The labels to count. Default: all.")
    loitering: Positive | None = Field(
        None, description="Seconds inside after which `loitering` is sent. Default: never."
    )
    hysteresis: float = Field(
        0.15,
        ge=0,
        le=2,
        description="The distance outside at which an object leaves, relative to its box size.",
    )


class LineConfig(Section):
    """A line segment whose crossings are counted."""

    points: tuple[Point, Point] = Field(description="The two endpoints, in either order.")
    labels: LabelList | None = Field(None, description="The labels to count. Default: all.")
    directions: tuple[Name, Name] | None = Field(
        None,
        description="Names for rightward and leftward crossings; or, if the line is closer to "
        "horizontal than to vertical, for downward and upward ones. Default: right and left, or "
        "down and up.",
    )
    hysteresis: float = Field(
        0.2,
        ge=0,
        le=2,
        description="The distance past the line at which a crossing counts, relative to the "
        "object's box size.",
    )

    @model_validator(mode="after")
    def _validate_distinct_pairs(self) -> Self:
        for key, pair in (("points", self.points), ("directions", self.directions)):
            if pair and pair[0] == pair[1]:
                raise FieldValidationError(key, "expected two different values.")
        return self

    @property
    def is_vertical(self) -> bool:
        """Whether the line is at least as close to vertical as to horizontal."""
        (x0, y0), (x1, y1) = self.points
        return abs(y1 - y0) >= abs(x1 - x0)

    @property
    def direction_names(self) -> tuple[str, str]:
        """The names of the rightward or downward direction, and of the opposite one."""
        return self.directions or (("right", "left") if self.is_vertical else ("down", "up"))


class GroundPlaneConfig(Section):
    """A rectangle of known size on the ground, which calibrates speeds."""

    points: Annotated[list[Point], Field(min_length=4, max_length=4)] = Field(
        description="The four corners as the camera sees them, in order around the rectangle."
    )
    width_meters: Meters = Field(description="The distance from the first point to the second.")
    length_meters: Meters = Field(description="The distance from the second point to the third.")

    @model_validator(mode="after")
    def _validate_convex(self) -> Self:
        edges = [(x1 - x0, y1 - y0) for (x0, y0), (x1, y1) in pairwise(self.points * 2)]
        turns = [ax * by - ay * bx for (ax, ay), (bx, by) in pairwise(edges)]
        if min(turns) < _MIN_CROSS_PRODUCT and max(turns) > -_MIN_CROSS_PRODUCT:
            raise FieldValidationError(
                "points",
                "these are not the corners of a convex quadrilateral; expected them in order "
                "around the rectangle, with no three on one line.",
            )
        return self
