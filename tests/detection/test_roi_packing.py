import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edged.core.boxes import clip_boxes, compute_intersections, compute_iou
from edged.core.detections import Detections
from edged.core.image import RgbImage
from edged.core.types import Size
from edged.detection.roi_packing import pack_dynamic_input, pack_fixed_input

FRAME_SIZES = st.builds(Size, st.integers(1, 2000), st.integers(1, 2000))


@given(
    seed=st.integers(0, 9999),
    roi_count=st.integers(1, 32),
    frame_size=FRAME_SIZES,
    side_px=st.sampled_from([32, 96, 320]),
    is_fixed=st.booleans(),
)
def test_slots_are_disjoint_and_map_back_to_their_rois(
    seed, roi_count, frame_size, side_px, is_fixed
):
    rng = np.random.default_rng(seed)
    top_left = rng.uniform(0, frame_size, (roi_count, 2))
    rois = np.hstack([top_left, top_left + rng.uniform(20, 600, (roi_count, 2))])
    rois, scales = clip_boxes(rois, frame_size), rng.uniform(0.05, 1, roi_count)
    if is_fixed:
        mosaic = pack_fixed_input(rois, scales, frame_size, Size(side_px, side_px))
    else:
        mosaic = pack_dynamic_input(rois, scales, frame_size, 32, side_px**2)
        assert not np.mod(mosaic.input_size, 32).any()
    assert math.prod(mosaic.input_size) <= side_px**2
    assert (mosaic.slots[:, 2:] <= mosaic.input_size).all()
    assert np.count_nonzero(compute_iou(mosaic.slots[:, None], mosaic.slots)) == roi_count
    assert (clip_boxes(mosaic.rois, frame_size) == mosaic.rois).all()
    assert compute_intersections(rois, mosaic.rois) == pytest.approx(rois, abs=1)
    slots = Detections(mosaic.slots.astype(float), np.ones(roi_count), np.arange(roi_count))
    detections, roi_indices = mosaic.map_to_frame(slots)
    assert detections.boxes == pytest.approx(mosaic.rois)
    assert roi_indices.tolist() == list(range(roi_count))


def test_each_roi_is_rendered_at_its_own_scale():
    rgb = np.zeros((1000, 1000, 3), np.uint8)
    rgb[120:160, 120:160, 0] = rgb[500:900, 500:900, 1] = 255
    rois = np.array([[100, 100, 180, 180], [450, 450, 950, 950]], float)
    mosaic = pack_dynamic_input(rois, np.array([1, 0.2]), Size(1000, 1000), 32, 320**2)
    pixel_counts = (mosaic.render_input(RgbImage(rgb)) > 127).sum(axis=(0, 1))
    assert pixel_counts == pytest.approx([40**2, 80**2, 0], rel=0.1)
