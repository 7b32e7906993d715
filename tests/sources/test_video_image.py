import av
import numpy as np
import pytest

from edged.core.image import RgbImage
from edged.core.types import Size
from edged.sources import synthetic
from edged.sources.video_image import VideoImage
from tests.support.images import RED, is_red, make_solid_image


@pytest.mark.parametrize("pixel_format", ["yuv420p", "yuvj422p", "yuv444p", "yuyv422"])
@pytest.mark.parametrize("size", [Size(100, 60), Size(400, 240), Size(99, 61)])
def test_crop_matches_crop_of_full_conversion(pixel_format, size):
    frame = av.VideoFrame.from_ndarray(synthetic.render_street(0)).reformat(format=pixel_format)
    box, full_image = (271, 191, 471, 311), RgbImage(frame.to_ndarray(format="rgb24"))
    actual, expected = VideoImage(frame).crop_rgb(box, size), full_image.crop_rgb(box, size)
    assert np.abs(actual.astype(int) - expected).mean() < 3


@pytest.mark.parametrize("color_matrix", [3, 8, 10, 12, 14, 17])
def test_unsupported_color_matrix_is_ignored(color_matrix):
    frame = av.VideoFrame.from_ndarray(make_solid_image(64, 48, RED)).reformat(format="yuv420p")
    frame.colorspace = color_matrix
    assert is_red(VideoImage(frame))
