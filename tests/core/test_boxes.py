import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edged.core import boxes as box_ops
from edged.core.polygons import PolygonSet
from edged.core.types import Size

FRAME_SIZE = Size(40, 30)
BOXES = st.tuples(*[st.integers(0, 19)] * 2, *[st.integers(1, 10)] * 2).map(
    lambda xywh: np.array([*xywh[:2], xywh[0] + xywh[2], xywh[1] + xywh[3]])
)


def rasterize_box(box):
    mask = np.zeros(FRAME_SIZE[::-1], bool)
    mask[box[1] : box[3], box[0] : box[2]] = True
    return mask


@given(BOXES, BOXES)
def test_areas_and_iou_equal_pixel_counts(box, other):
    mask, other_mask = rasterize_box(box), rasterize_box(other)
    intersection, union = (mask & other_mask).sum(), (mask | other_mask).sum()
    assert box_ops.compute_intersection_areas(box, other) == intersection
    assert box_ops.compute_areas(box_ops.compute_intersections(box, other)) == intersection
    assert box_ops.compute_iou(box, other) == pytest.approx(intersection / union)
    rows, columns = np.nonzero(mask | other_mask)
    expected = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
    assert box_ops.compute_enclosing_boxes(box, other).tolist() == expected


def test_only_interior_sides_of_a_region_truncate():
    boxes = np.array([[0, 5, 10, 10], [12, 5, 19.5, 10], [5, 5, 10, 10]])
    region = np.array([0, 0, 20, 30])
    is_truncated = box_ops.is_truncated_by_region(boxes, region, FRAME_SIZE, 1)
    assert is_truncated.tolist() == [False, True, False]


@given(BOXES, st.tuples(st.integers(0, 40), st.integers(0, 30)))
def test_point_is_in_a_rectangular_polygon_exactly_when_it_is_in_the_box(box, point):
    left, top, right, bottom = box / np.tile(FRAME_SIZE, 2)
    polygons = PolygonSet(
        [[(left, top), (right, top), (right, bottom), (left, bottom)]], FRAME_SIZE
    )
    distances = [distance for *_, distance in polygons.compute_signed_distances(np.array([point]))]
    expected = box[0] <= point[0] <= box[2] and box[1] <= point[1] <= box[3]
    assert any(distance > -0.01 for distance in distances) == expected
