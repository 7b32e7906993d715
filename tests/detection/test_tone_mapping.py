import numpy as np

from edged.core.image import RgbImage
from edged.detection.tone_mapping import ToneMapper


def make_gradient(black, white):
    row = np.linspace(black, white, 256).round().astype(np.uint8)
    return RgbImage(np.tile(row[None, :, None], (96, 1, 3)))


def map_to_rgb(mapper, image, seconds):
    return mapper.map_image(image, seconds).to_rgb(image.size).astype(int)


def test_normally_exposed_image_is_returned_unchanged():
    image = make_gradient(0, 160)
    assert ToneMapper().map_image(image, 0) is image


def test_dark_image_is_stretched_to_the_full_range():
    rgb = map_to_rgb(ToneMapper(), make_gradient(20, 45), 0)
    assert (rgb.min(), rgb.max()) == (0, 255)
    assert (np.diff(rgb[0, :, 0]) >= 0).all()


def test_flat_image_is_not_amplified_to_the_full_range():
    assert map_to_rgb(ToneMapper(), make_gradient(3, 5), 0).max() < 80


def test_brightness_has_no_step_at_dusk():
    mapper = ToneMapper()
    means = [
        map_to_rgb(mapper, make_gradient(0, white), seconds).mean()
        for seconds, white in enumerate(range(160, 20, -1))
    ]
    assert np.abs(np.diff(means)).max() < 5
    assert min(means) > 45


def test_headlights_barely_change_the_rest_of_the_image():
    mapper, image = ToneMapper(), make_gradient(10, 40)
    expected = map_to_rgb(mapper, image, 0)
    image.rgb[:8, :100] = 255
    assert np.abs(map_to_rgb(mapper, RgbImage(image.rgb), 0.2) - expected)[8:].mean() < 25


def test_light_switch_applies_immediately():
    mapper, image = ToneMapper(), make_gradient(0, 200)
    mapper.map_image(make_gradient(0, 20), 0)
    assert mapper.map_image(image, 0.2) is image
