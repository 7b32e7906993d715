import numpy as np
import pytest

from edged.core.boxes import compute_iou
from edged.tracking.kalman import KalmanFilter
from edged.tracking.params import KalmanParams


def project_car(distance_meters):
    """Return the box of a car 6 m to the side of and 7 m below a camera."""
    return tuple(np.array([5, 5.5, 7, 7]) * 1000 / distance_meters)


@pytest.mark.parametrize("speed", [-25, 25], ids=["approaching", "receding"])
def test_prediction_follows_perspective_at_three_fps(speed):
    distances = 45 + speed * np.linspace(-1, 1, 7)
    kalman = KalmanFilter(project_car(distances[0]), KalmanParams())
    for distance in distances[1:]:
        kalman.predict_state(1 / 3)
        iou = compute_iou(np.array(kalman.box), np.array(project_car(distance)))
        kalman.update_state(project_car(distance))
    assert iou > 0.5
