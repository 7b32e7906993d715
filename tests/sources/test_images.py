import struct

import cv2
import numpy as np
import PIL.Image
import pytest

from edged.core.errors import SourceError
from edged.sources.images import read_frames, read_image
from tests.support.images import RED, is_red, make_solid_image, read_first_image, write_image


def test_channel_order_is_rgb(tmp_path):
    path = write_image(tmp_path / "images/1.JPG", make_solid_image(64, 48, RED))
    assert is_red(read_first_image(path.parent))


@pytest.mark.parametrize(
    "pixels",
    [
        np.full((4, 6), 9, np.uint8),
        np.full((4, 6, 4), 9, np.uint8),
        np.full((4, 6, 3), 9 * 257, np.uint16),
    ],
    ids=["gray", "alpha", "16-bit"],
)
def test_other_pixel_formats_are_converted_to_rgb(tmp_path, pixels):
    cv2.imwrite(str(path := tmp_path / "image.png"), pixels)
    assert np.array_equal(read_image(path).rgb, make_solid_image(6, 4, 9))


def test_exif_orientation_is_applied(tmp_path):
    halves = np.hstack([make_solid_image(32, 32), make_solid_image(32, 32, 0)])
    jpeg = cv2.imencode(".jpg", halves)[1].tobytes()
    exif = b"Exif\0\0II*\0" + struct.pack("<IHHHIII", 8, 1, 0x112, 3, 1, 6, 0)
    header = b"\xff\xe1" + struct.pack(">H", len(exif) + 2) + exif
    (path := tmp_path / "image.jpg").write_bytes(jpeg[:2] + header + jpeg[2:])
    rgb = read_image(path).rgb
    assert (rgb.shape, rgb[0, 0, 0], rgb[-1, 0, 0]) == ((64, 32, 3), 255, 0)


def test_directory_reads_all_image_formats_and_counts_other_files(tmp_path, caplog):
    caplog.set_level("INFO")
    write_image(tmp_path / "1.jpg", make_solid_image(64, 48, RED)).rename(tmp_path / "1.JFIF")
    PIL.Image.new("RGBA", (64, 48), (*RED, 200)).save(tmp_path / "2.avif")
    for name in ("notes.txt", "Thumbs.db"):
        (tmp_path / name).touch()
    assert [is_red(frame.retrieve_image()) for frame in read_frames(tmp_path, 1)] == [True, True]
    assert "skipped 2 entries" in caplog.text


@pytest.mark.parametrize("name", ["image.heic", "misnamed.jpg"])
def test_heic_error_names_format(corpus, tmp_path, name):
    (path := tmp_path / name).symlink_to(corpus.ROOT / "inputs/tiled.heic")
    with pytest.raises(SourceError, match="HEIC"):
        read_image(path)
