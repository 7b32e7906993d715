import numpy as np
import pytest

from edged.config.camera import CameraConfig
from edged.config.regions import GroundPlaneConfig
from edged.detection.detector import Detector
from edged.pipeline import Pipeline
from edged.sources import synthetic
from tests.support.commands import DEMO_MODEL
from tests.support.pipeline_harness import FRAME_SIZE, PipelineHarness, make_car

FOCAL_LENGTH_PX, CAMERA_HEIGHT_METERS, HORIZON_PX = 900, 7, 20
RECTANGLE = [(-4, 14), (4, 14), (4, 26), (-4, 26)]  # meters to the right and ahead


def project_point(x, z, frame_size):
    """A pinhole camera, independent of the homography under test."""
    scale = FOCAL_LENGTH_PX / z
    return frame_size.width / 2 + x * scale, HORIZON_PX + CAMERA_HEIGHT_METERS * scale


def make_ground_plane(frame_size, corners=RECTANGLE):
    points = [np.divide(project_point(*c, frame_size), frame_size).tolist() for c in corners]
    width, length = np.linalg.norm(np.diff(corners[:3], axis=0), axis=1).tolist()
    return {"points": points, "width_meters": width, "length_meters": length}


def get_position(seconds, speed_kmh, heading_degrees):
    """Return the ground position of an object that passes (0, 19) at 0 seconds."""
    heading, distance = np.radians(heading_degrees), speed_kmh / 3.6 * seconds
    return distance * np.cos(heading), 19 + distance * np.sin(heading)


def make_projected_car(x, z, noise_px=0):
    (center, bottom), scale = project_point(x, z, FRAME_SIZE), FOCAL_LENGTH_PX / z
    box = np.array([center - scale, bottom - 1.6 * scale, center + scale, bottom]) + noise_px
    return make_car(0)._replace(box=box.tolist())


@pytest.mark.parametrize(
    ("class_id", "speed_kmh", "heading_degrees"),
    [
        (synthetic.CAR, 20, 25),
        (synthetic.CAR, 50, 0),
        (synthetic.CAR, 35, 200),
        (synthetic.CAR, 60, 165),
        (synthetic.PERSON, 6, -40),
    ],
)
def test_speed_on_rendered_footage_is_within_five_percent(class_id, speed_kmh, heading_degrees):
    frame_size = synthetic.FRAME_SIZE
    camera = CameraConfig(
        source="none",
        fps=5,
        ground_plane=make_ground_plane(frame_size),
        lines={"survey": {"points": [[0.5, 0], [0.5, 1]]}},
    )
    events = []
    with Detector.from_file(DEMO_MODEL, threads=1) as detector:
        pipeline = Pipeline("road", camera, detector)
        for seconds in np.arange(-2, 1.1, 0.2):
            x, z = get_position(seconds, speed_kmh, heading_degrees)
            height_px = 1.7 * FOCAL_LENGTH_PX / z
            center, bottom = project_point(x, z, frame_size)
            sprite = synthetic.Sprite(class_id, center, bottom, height_px, (200, 50, 50))
            rgb = synthetic.render_sprites(synthetic.render_background(), [sprite])
            events += pipeline.process_frame(rgb).events
    [crossed] = [event for event in events if event.type == "crossed"]
    assert crossed.object.speed_kmh == pytest.approx(speed_kmh, rel=0.05)


@pytest.mark.parametrize("corners", [RECTANGLE, RECTANGLE[::-1], RECTANGLE[1:] + RECTANGLE[:1]])
@pytest.mark.parametrize(("speed_kmh", "heading_degrees"), [(90, -90), (70, 85), (40, 0)])
def test_speed_tolerates_noise_truncation_and_an_occluded_box(corners, speed_kmh, heading_degrees):
    harness = PipelineHarness(ground_plane=make_ground_plane(FRAME_SIZE, corners))
    rng = np.random.default_rng(0)
    for index, seconds in enumerate(np.arange(-1.6, 1.7, 0.2)):
        x, z = get_position(seconds, speed_kmh, heading_degrees)
        noise_px = rng.normal(0, 0.7, 4) - [0, 0, 0, 15 * (index == 9)]
        is_in_view = z > 10.5 and abs(x) < 0.55 * z
        harness.process_frame(*[make_projected_car(x, z, noise_px)] if is_in_view else [])
    harness.end_tracks()
    assert harness.events[-1].object.speed_kmh == pytest.approx(speed_kmh, rel=0.05)


def test_speed_is_zero_when_stationary_and_absent_without_a_plane_or_above_the_horizon():
    harness = PipelineHarness(fps=1)
    above_horizon = make_car(0)._replace(box=[300, 1, 340, HORIZON_PX - 2])
    objects = [make_car(500), above_horizon]
    harness.process_sequence(2, lambda t: objects, 1)
    zones = {"all": {"points": [[0, 0], [1, 0], [1, 1], [0, 1]]}}
    harness.apply_config(fps=1, ground_plane=make_ground_plane(FRAME_SIZE), zones=zones)
    harness.process_sequence(2, lambda t: objects, 1)
    harness.process_sequence(8, lambda t: objects[:1], 1)
    speeds = dict(zip(harness.event_summaries, harness.events, strict=True))
    assert speeds["appeared 1"].object.speed_kmh is None
    assert speeds["entered all 2"].object.speed_kmh is None
    assert speeds["entered all 1"].object.speed_kmh == pytest.approx(0, abs=0.01)
    assert speeds["stopped 1"].object.speed_kmh == 0


@pytest.mark.parametrize(
    "points",
    [
        [[0, 0], [1, 0], [0, 1], [1, 1]],
        [[0, 0], [0.5, 0], [1, 0], [0, 1]],
        [[0, 0], [1, 0], [0.3, 0.3], [0, 1]],
        [[0, 0], [0, 0], [1, 1], [0, 1]],
    ],
    ids=["out of order", "collinear", "concave", "repeated"],
)
def test_ground_plane_must_be_a_convex_quadrilateral(points):
    with pytest.raises(ValueError, match="convex quadrilateral"):
        GroundPlaneConfig(points=points, width_meters=1, length_meters=1)
