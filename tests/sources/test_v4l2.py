import subprocess
from pathlib import Path

import pytest

from edged.sources import v4l2
from tests.support.images import make_solid_image, write_image
from tests.support.models import write_color_model


def test_cameras_are_identified_by_usb_port(tmp_path, monkeypatch):
    """tools/arm tests this with the kernel's driver and udev."""
    monkeypatch.setattr(v4l2, "BY_PATH_DIRECTORY", link_directory := tmp_path / "by-path")
    link_directory.mkdir()

    def attach_cameras(**numbers_by_port):
        """Return the ports that the sources video0 and video2 resolve to."""
        for path in [*link_directory.iterdir(), *tmp_path.glob("video*")]:
            path.unlink()
        for port, number in numbers_by_port.items():
            (tmp_path / f"video{number}").write_text(port)
            (link_directory / port).symlink_to(f"../video{number}")
        nodes = (Path(v4l2.resolve_device_path(f"{tmp_path}/video{number}")) for number in (0, 2))
        return [node.read_text() if node.exists() else None for node in nodes]

    assert attach_cameras(left=0, right=2) == ["left", "right"]
    assert attach_cameras(left=1, right=2) == ["left", "right"]
    assert attach_cameras(left=2, right=0) == ["left", "right"]
    assert attach_cameras(right=0) == [None, "right"]
    assert attach_cameras(other=0, right=2) == ["other", "right"]


@pytest.fixture(scope="session")
def fake_driver(tmp_path_factory):
    library = tmp_path_factory.mktemp("lib") / "v4l2.so"
    source = Path(__file__).parents[1] / "support/fakes/v4l2.c"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, source], check=True)
    return library


@pytest.mark.parametrize(("has_mjpeg", "label"), [(False, "red"), (True, "green")])
def test_webcam_prefers_mjpeg_and_is_reopened_after_stall_and_unplug(
    fake_driver, tmp_path, broker, subscriber, start_daemon, has_mjpeg, label
):
    (state := tmp_path / "webcam-state").write_text("ok")
    env = {"LD_PRELOAD": str(fake_driver), "WEBCAM_STATE": str(state)}
    if has_mjpeg:
        jpeg = write_image(tmp_path / "green.jpg", make_solid_image(64, 48, (0, 255, 0)))
        env["WEBCAM_JPEG"] = str(jpeg)
    model = write_color_model(tmp_path / "model.tflite")
    daemon = start_daemon(broker.port, "cameras.front.timeout=1", source=987, model=model, env=env)
    assert subscriber.wait_for_payload("front/detections")["detections"][0]["label"] == label
    for failure, fault in [("unplugged", "No such"), ("stalled", "video987: timed out")]:
        state.write_text(failure)
        subscriber.wait_for_payload("stats", lambda stats, fault=fault: fault in str(stats))
        subscriber.wait_for_status("front/status", "offline")
        state.write_text("ok")
        subscriber.wait_for_status("front/status", "online")
    daemon.terminate()
