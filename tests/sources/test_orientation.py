import numpy as np
import pytest

from edged.config.source import DEMO_SOURCE, SourceConfig
from edged.core.image import RgbImage
from edged.core.types import Size
from edged.sources.orientation import apply_orientation


@pytest.mark.parametrize(
    ("orientation", "expected"),
    [
        ({"rotation": 90}, [[3, 1], [4, 2]]),
        ({"hflip": True}, [[2, 1], [4, 3]]),
        ({"vflip": True}, [[3, 4], [1, 2]]),
        ({"rotation": 270, "hflip": True}, [[1, 3], [2, 4]]),
    ],
)
def test_image_is_flipped_then_rotated(orientation, expected):
    rgb = np.array([[1, 1, 2, 2], [3, 3, 4, 4]], np.uint8)[..., None].repeat(3, axis=2)
    image = apply_orientation(RgbImage(rgb), SourceConfig(source=DEMO_SOURCE, **orientation))
    assert image.size == ((2, 4) if "rotation" in orientation else (4, 2))
    assert image.to_rgb(Size(2, 2))[..., 0].tolist() == expected


@pytest.mark.parametrize("rotation", [0, 90, 180, 270])
@pytest.mark.parametrize("hflip", [False, True])
@pytest.mark.parametrize("vflip", [False, True])
def test_crop_equals_slice_of_oriented_image(rotation, hflip, vflip):
    rgb = np.random.default_rng(0).integers(0, 256, (20, 30, 3), np.uint8)
    config = SourceConfig(source=DEMO_SOURCE, rotation=rotation, hflip=hflip, vflip=vflip)
    image = apply_orientation(RgbImage(rgb), config)
    expected = image.to_rgb(image.size)[2:8, 3:13]
    assert np.array_equal(image.crop_rgb((3, 2, 13, 8), Size(10, 6)), expected)


def test_aspect_ratio_stretches_width_before_rotation():
    rgb = np.zeros((20, 20, 3), np.uint8)
    rgb[:, 10:] = 255
    config = SourceConfig(source=DEMO_SOURCE, aspect_ratio="2:1", rotation=90)
    image = apply_orientation(RgbImage(rgb), config)
    assert image.size == (20, 40)
    assert image.crop_rgb((0, 0, 20, 20), Size(4, 4)).max() == 0
    assert image.crop_rgb((0, 20, 20, 40), Size(4, 4)).min() == 255
