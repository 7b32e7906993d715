"""Input over a limit is rejected within memory and CPU limits; input below it fits them."""

import json
import resource
import struct
import zlib
from functools import partial

import numpy as np
import pytest

from tests.support.commands import DEMO_MODEL, run_cli, run_json_lines
from tests.support.images import make_solid_image, write_image

CAMERA = "cameras:\n  front:\n    source: demo:street\n"
ALIASES = "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))


def set_resource_limits(megabytes, seconds):
    resource.setrlimit(resource.RLIMIT_DATA, (megabytes << 20,) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (seconds,) * 2)


def run_expecting_error(*arguments, code=78):
    message = run_cli(
        *arguments, code=code, preexec_fn=partial(set_resource_limits, 400, 10)
    ).stderr
    assert len(message) < 1000
    return message


def format_circle(point_count):
    angles = np.linspace(0, 6.28, point_count)
    return json.dumps((0.5 + 0.4 * np.c_[np.cos(angles), np.sin(angles)]).round(4).tolist())


def create_sparse_file(path, size):
    with path.open("wb") as file:
        file.truncate(size)
    return path


CONFIGS = {
    "limit of 1 MiB": "#" * (2 << 20),
    "nested more than 20": "a: " + "[" * 500_000,
    "a.a: this is nested": "a: " + "{a: " * 200_000,
    "over 50000 values": "a: [" + "1," * 400_000 + "]",
    "with its aliases": "a0: &a0 [x]\n" + ALIASES,
    "at most 1000 items": f"{CAMERA}    masks: [{format_circle(10_000)}]",
    "at most 256 items": "cameras:\n" + "".join(f"  c{n}: {{source: a}}\n" for n in range(5000)),
    "expected a path of 1 to 4095": "cameras: {a: {source: " + "a" * 900_000 + "}}",
}


@pytest.mark.parametrize("expected", CONFIGS)
def test_config_over_a_limit_is_rejected(tmp_path, expected):
    (file := tmp_path / "edged.yaml").write_text(CONFIGS[expected])
    assert expected in run_expecting_error("check", "-c", file, "--model", DEMO_MODEL)


@pytest.mark.parametrize("is_infinite", [False, True])
def test_huge_or_infinite_file_is_rejected(tmp_path, is_infinite):
    file = "/dev/zero" if is_infinite else create_sparse_file(tmp_path / "huge", 1 << 34)
    assert "limit of 1 MiB" in run_expecting_error("check", "-c", file, "--model", DEMO_MODEL)
    for key in ("labels", "tree"):
        assert "4 MiB" in run_expecting_error(
            "check", "--model", DEMO_MODEL, "--set", f"model.{key}={file}"
        )


def test_oversized_model_is_rejected(tmp_path):
    assert "512 MiB" in run_expecting_error(
        "check", "--model", create_sparse_file(tmp_path / "m.tflite", 1 << 34)
    )


def test_oversized_image_is_rejected(tmp_path):
    def encode_chunk(kind, data):
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    header = encode_chunk(b"IHDR", struct.pack(">IIBBBBB", 30_000, 30_000, 1, 0, 0, 0, 0))
    pixels = encode_chunk(b"IDAT", zlib.compress(bytes(30_000 * 3751), 1))
    (bomb := tmp_path / "bomb.png").write_bytes(b"\x89PNG\r\n\x1a\n" + header + pixels)
    assert "128 megapixels" in run_expecting_error("detect", bomb, "--model", DEMO_MODEL, code=1)
    huge = create_sparse_file(tmp_path / "huge.jpg", 1 << 34)
    assert "256 MiB" in run_expecting_error("detect", huge, "--model", DEMO_MODEL, code=1)


def test_ten_times_the_typical_input_fits_resource_limits(tmp_path, street_video):
    zones = "".join(f"      z{n}: {{points: {format_circle(100)}}}\n" for n in range(100))
    (file := tmp_path / "edged.yaml").write_text(f"{CAMERA}    zones:\n{zones}")
    options = {"preexec_fn": partial(set_resource_limits, 800, 30)}
    lines = run_json_lines("replay", street_video, "-c", file, "--model", DEMO_MODEL, **options)
    assert len({line["payload"].get("zone") for line in lines if "events" in line["topic"]}) == 101
    image = write_image(tmp_path / "large.jpg", make_solid_image(8000, 6000))
    assert run_json_lines("detect", image, "--model", DEMO_MODEL, **options)[0]["width"] == 8000


def test_inaccessible_source_is_retried(tmp_path, broker, start_daemon):
    """An overlong name fails like a directory without permissions, but for root too."""
    source = tmp_path / ("a" * 300)
    assert "name too long" in run_expecting_error("run", "--source", source, "--model", DEMO_MODEL)
    start_daemon(broker.port, source=source).wait_for_log("name too long")
