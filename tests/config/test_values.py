import math

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import TypeAdapter, ValidationError

from edged.config.values import SimplePolygon

POLYGON = TypeAdapter(SimplePolygon)


@pytest.mark.parametrize(
    "points",
    [
        [(0, 0), (1, 0), (1, 1), (0, 0)],
        [(0, 0), (0.5, 0), (1, 0), (1, 1), (0.5, 0.2), (0, 1)],
        [(0, 0), (1, 0), (1, 1), (0, 1), (0, 0), (0.2, 0.2), (0.2, 0.8), (0.8, 0.2), (0.2, 0.2)],
    ],
    ids=["closed", "concave", "ring"],
)
def test_polygon_whose_edges_only_touch_is_valid(points):
    assert POLYGON.validate_python(points) == points


@given(degrees=st.sets(st.integers(0, 359), min_size=4, max_size=30), data=st.data())
def test_swapping_two_points_of_a_convex_polygon_makes_it_invalid(degrees, data):
    angles = map(math.radians, sorted(degrees))
    points = [(0.5 + math.cos(angle) / 2, 0.5 + math.sin(angle) / 2) for angle in angles]
    assert POLYGON.validate_python(points) == points
    index = data.draw(st.integers(0, len(points) - 1))
    points[index - 1], points[index] = points[index], points[index - 1]
    with pytest.raises(ValidationError, match="intersects itself"):
        POLYGON.validate_python(points)
