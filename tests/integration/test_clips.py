import shutil

import av
import pytest
from playwright.sync_api import sync_playwright

from edged.sources import synthetic
from tests.support.commands import DEMO_MODEL, run_json_lines
from tests.support.requirements import skip_unless
from tests.support.rtsp import MediaMtx, StreamingCamera
from tests.support.waiting import wait_until

PLAY_VIDEO = """async () => {
  const video = document.querySelector("video");
  Object.assign(video, { muted: true, currentTime: 0 });
  await video.play();
  await new Promise((resolve, reject) => { video.onended = resolve; video.onerror = reject; });
  return [video.videoWidth, video.currentTime];
}"""


def decode_frames(path):
    with av.open(path) as container:
        return [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]


def play_in_browser(path):
    """Return the width and the duration, after Chromium has played the file to its end."""
    skip_unless(chromium := shutil.which("chromium"), "Chromium is not on the PATH")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page()
        page.goto(path.as_uri())
        return page.evaluate(PLAY_VIDEO)


def test_replay_writes_the_clip_that_its_events_name_and_a_browser_plays_it(tmp_path, street_video):
    settings = [f"clips.directory={tmp_path}/clips"]
    lines = run_json_lines("replay", street_video, "--model", DEMO_MODEL, settings=settings)
    [path] = (tmp_path / "clips").iterdir()
    assert {line["payload"]["clip"] for line in lines if line["topic"].endswith("/events")} == {
        path.name
    }
    assert len(decode_frames(path)) == 30
    assert play_in_browser(path) == [synthetic.FRAME_SIZE.width, pytest.approx(3, abs=0.2)]


def test_rtsp_clip_starts_before_the_object_and_survives_sigkill(
    tmp_path, cleanup, broker, subscriber, start_daemon
):
    background = synthetic.render_background()
    rendered_count, is_occupied = 0, False

    def render_frame(index):
        nonlocal rendered_count
        rendered_count += 1
        return synthetic.render_street(index / 10) if is_occupied else background

    url = cleanup.enter_context(MediaMtx(tmp_path)).get_url()
    cleanup.enter_context(StreamingCamera(url, render_frame))
    daemon = start_daemon(broker.port, "clips=true", source=url)
    wait_until(lambda: "online" in subscriber.get_texts("front/status"))
    online_count = rendered_count
    wait_until(lambda: rendered_count > online_count + 15)
    assert not (tmp_path / "state/clips").exists()
    is_occupied = True
    path = tmp_path / "state/clips" / subscriber.wait_for_payload("front/events")["clip"]
    event_count = rendered_count
    wait_until(lambda: rendered_count > event_count + 20 and path.exists())
    size_bytes = path.stat().st_size
    wait_until(lambda: path.stat().st_size > size_bytes)
    daemon.process.kill()
    daemon.process.wait()
    is_empty = [abs(rgb.astype(int) - background).max() < 80 for rgb in decode_frames(path)]
    assert all(is_empty[:10])
    assert not any(is_empty[-5:])
    assert play_in_browser(path)[1] == pytest.approx(len(is_empty) / 10, abs=1)


def test_raw_source_is_encoded_and_finalized_at_shutdown(
    tmp_path, broker, subscriber, start_daemon
):
    daemon = start_daemon(broker.port, "clips=true")
    path = tmp_path / "state/clips" / subscriber.wait_for_payload("front/events")["clip"]
    wait_until(lambda: path.exists() and path.stat().st_size)
    daemon.terminate()
    assert decode_frames(path)[-1].shape[1] == synthetic.FRAME_SIZE.width
