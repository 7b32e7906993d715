import av
import numpy as np
import pytest

from edged.config.source import SourceConfig
from edged.core.errors import SourceError
from edged.sources import synthetic, video
from edged.sources.reader import FrameReader
from tests.support.brokers import create_certificate
from tests.support.commands import run_json_lines
from tests.support.encoding import encode_h264
from tests.support.images import RED, is_red, make_solid_image, read_first_image, write_video
from tests.support.rtsp import MediaMtx, StreamingCamera
from tests.support.waiting import get_free_port, wait_until


def test_channel_order_is_rgb(tmp_path):
    path = write_video(tmp_path / "video.mp4", [make_solid_image(64, 48, RED)])
    assert is_red(read_first_image(path))


def test_decoder_recovers_from_corrupt_packets(tmp_path, cleanup):
    rgb, server = synthetic.render_street(0), cleanup.enter_context(MediaMtx(tmp_path))
    camera = cleanup.enter_context(StreamingCamera(server.get_url(), lambda _: rgb))
    reader = FrameReader("front", SourceConfig(source=server.get_url(), fps=0))
    cleanup.callback(reader.stop)

    def has_frame(is_corrupt):
        if frame := reader.read_frame(0.1):
            error = np.abs(frame.image.to_rgb(frame.image.size).astype(int) - rgb).mean()
            return error > 10 if is_corrupt else error < 4
        return False

    for camera.is_corrupting in (False, True, False):
        wait_until(lambda: has_frame(camera.is_corrupting))
    assert reader.fault is None


def test_certificate_is_verified_unless_disabled(tmp_path, monkeypatch, cleanup):
    (certificate, key), port = create_certificate(tmp_path, "camera"), get_free_port()
    lines = ["rtspEncryption: optional", f"rtspsAddress: 127.0.0.1:{port}"]
    lines += [f"rtspServerKey: {key}", f"rtspServerCert: {certificate}"]
    server = cleanup.enter_context(MediaMtx(tmp_path, *lines))
    cleanup.enter_context(StreamingCamera(server.get_url(), lambda _: make_solid_image(64, 48)))

    def get_size_or_error(**settings):
        try:
            return read_first_image(f"rtsps://127.0.0.1:{port}/camera", **settings).size
        except SourceError as error:
            return str(error)

    wait_until(lambda: get_size_or_error(verify_tls=False) == (64, 48))
    assert "set verify_tls: false" in get_size_or_error()
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    assert get_size_or_error() == (64, 48)


def test_heic_is_not_read_as_video(corpus, tmp_path):
    (path := tmp_path / "upload").symlink_to(corpus.ROOT / "inputs/tiled.heic")
    with pytest.raises(SourceError, match="HEIC"):
        read_first_image(path)


def test_anamorphic_video_gives_boxes_in_displayed_pixels(corpus):
    path, model = corpus.ROOT / "inputs/anamorphic.mp4", "yolov8n_320_int8_floatio"
    assert read_first_image(path).size == (768, 432)
    options = ["--model", corpus.get_model_path(model), "--set", "detect.labels=[person]"]
    payloads = run_json_lines("detect", path, *options)
    assert {payload["width"] for payload in payloads} == {768}
    assert np.mean([len(payload["detections"]) == 1 for payload in payloads]) > 0.9


def test_display_matrix_applies_to_images_and_packets(tmp_path):
    with av.open(path := tmp_path / "portrait.mp4", "w") as output:
        stream = output.add_stream("libx264", 10)
        stream.codec_context.width, stream.codec_context.height = 64, 48
        stream.set_display_rotation(-90)
        output.mux(stream.encode(av.VideoFrame.from_ndarray(make_solid_image(64, 48))))
        output.mux(stream.encode(None))
    (lazy_frame,) = video.read_frames(SourceConfig(source=str(path)))
    assert lazy_frame.retrieve_image().size == (48, 64)
    assert [packet.stream.rotation_degrees for packet in lazy_frame.packets] == [90]


@pytest.mark.parametrize(
    ("size", "ratio", "expected_width"),
    [((192, 108), "1/2", 192), ((144, 108), "4/3", 192), ((176, 120), "10/11", 160)],
)
def test_only_implausible_sample_aspect_ratio_is_ignored(tmp_path, size, ratio, expected_width):
    packets = encode_h264([make_solid_image(*size)] * 3, 1, sample_aspect_ratio=ratio)
    (path := tmp_path / "video.h264").write_bytes(b"".join(map(bytes, packets)))
    assert read_first_image(path).size == (expected_width, size[1])


def test_stale_sample_aspect_ratio_of_wide_view_is_ignored(corpus):
    assert read_first_image(corpus.get_video_path("wide_view.mp4")).size == (1920, 1080)
