import numpy as np
import pytest

from edged.core.boxes import compute_areas
from edged.core.types import Size
from edged.detection.geometry import compute_coverage
from edged.detection.roi_planner import RoiPlanner, Seeds

FRAME_SCALE = 1 / 6
PLANNER = RoiPlanner(Size(1920, 1080), FRAME_SCALE, 320 * 192, 128_000)
LARGE_BOX = np.array([[200.0, 100, 1400, 1000]])
FRAGMENT = np.array([[600.0, 400, 640, 440]])


def test_scale_falls_with_object_size():
    boxes = np.array([[0, 0, side, side] for side in (10, 80, 400, 1056)], float)
    assert PLANNER.compute_scales(boxes) == pytest.approx([1.5, 0.5, FRAME_SCALE, FRAME_SCALE / 2])


@pytest.mark.parametrize("is_moving", [True, False])
def test_fragment_of_large_object_is_never_magnified(is_moving):
    objects = PLANNER.create_object_seeds(LARGE_BOX)
    motion = Seeds(FRAGMENT, PLANNER.assign_motion_scales(FRAGMENT, objects, 12))
    seeds = PLANNER.create_object_motion_seeds(motion, LARGE_BOX[: int(is_moving)])
    assert seeds.scales == pytest.approx(objects.scales if is_moving else [FRAME_SCALE])


@pytest.mark.parametrize("object_count", [5, 30, 300])
def test_known_objects_are_covered_before_probes(object_count):
    corners = np.random.default_rng(0).uniform(0, [1880, 1000], (object_count + 60, 2))
    boxes = np.hstack([corners, np.add(corners, [30, 70])])
    required, probes = PLANNER.create_object_seeds(boxes[60:]), PLANNER.create_probes(boxes[:60])
    plan = PLANNER.plan_rois(required, probes, motion_count=0, has_full_frame=False)
    is_covered = (compute_coverage(required.boxes, plan.rois.boxes) > 0.99).any(axis=1)
    assert plan.has_full_frame or is_covered.all()
    assert 0 < plan.is_probe_served.sum() < 20
    if object_count == 5:
        assert (compute_areas(plan.rois.boxes) * plan.rois.scales**2).sum() < PLANNER.max_roi_pixels
