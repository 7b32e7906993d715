import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edged.core.boxes import compute_areas, compute_intersections
from edged.core.detections import Detections
from edged.core.types import Size
from edged.detection.tiling import compute_tiles, merge_tile_detections


@given(
    frame_size=st.builds(Size, st.integers(1, 4000), st.integers(1, 4000)),
    side_px=st.integers(256, 2000),
    overlap=st.floats(0, 0.5),
)
def test_tiles_cover_frame_with_requested_overlap(frame_size, side_px, overlap):
    tiles = compute_tiles(frame_size, side_px, overlap)
    for axis in (0, 1):
        starts, ends = np.unique(tiles[:, [axis, axis + 2]], axis=0).T
        assert (starts[0], ends[-1]) == (0, frame_size[axis])
        assert (ends[:-1] - starts[1:] >= side_px * overlap - 1).all()


@given(rng=st.integers(0, 9999).map(np.random.default_rng))
def test_fragments_of_an_object_merge_into_one_box(rng):
    frame_size, top_left = Size(2000, 1200), rng.uniform(0, 600, 2)
    box = np.concatenate([top_left, top_left + rng.uniform(30, 590, 2)])
    tiles = compute_tiles(frame_size, 400, 0.2)
    fragments = (compute_intersections(box, tiles) - tiles[:, [0, 1, 0, 1]])[:, None]
    tile_detections = [
        Detections(fragment, rng.random(1), np.zeros(1, int))[compute_areas(fragment) > 0]
        for fragment in fragments
    ]
    merged = merge_tile_detections(frame_size, Detections.create_empty(), tiles, tile_detections)
    assert merged.boxes == pytest.approx(box[None], abs=4)
