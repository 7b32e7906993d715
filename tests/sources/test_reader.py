import time

from edged.config.source import SourceConfig
from edged.sources.reader import FrameReader
from tests.support.images import make_solid_image, write_image, write_video
from tests.support.waiting import wait_until


def test_slow_consumer_gets_newest_frame(tmp_path, cleanup):
    path = write_video(tmp_path / "video.mp4", [make_solid_image(64, 48)] * 200, fps=100)
    reader = FrameReader("front", SourceConfig(source=str(path), fps=0))
    cleanup.callback(reader.stop)
    wait_until(lambda: reader.read_frame(0.1))
    wait_until(lambda: reader.dropped_count == 198)  # all but the one just read and the last
    assert reader.read_frame(1).index == 199
    wait_until(lambda: reader.has_ended)


def test_directory_is_read_in_natural_order_and_corrupt_image_is_skipped(tmp_path):
    for value in (1, 2, 10):
        write_image(tmp_path / f"frame{value}.png", make_solid_image(8, 8, value))
    for name in ("frame3.png", "._frame1.png", "notes.txt"):
        (tmp_path / name).write_text("not an image")
    reader, actual = FrameReader("front", SourceConfig(source=str(tmp_path), fps=0)), []
    while not reader.has_ended:
        if frame := reader.read_frame(0.1):
            actual.append((frame.index, frame.image.rgb[0, 0, 0]))
    assert actual == [(0, 1), (1, 2), (3, 10)]


def test_wall_clock_jump_causes_no_fault(tmp_path, monkeypatch, cleanup):
    path = write_video(tmp_path / "video.mp4", [make_solid_image(64, 48)] * 10, fps=50)
    reader = FrameReader("front", SourceConfig(source=str(path), fps=0, loop=True))
    cleanup.callback(reader.stop)

    def has_frame_with_current_time():
        frame = reader.read_frame(0.1)
        return frame and abs(frame.unix_time - time.time()) < 60

    real_time = time.time
    for offset_seconds in (0, 365 * 86400, -3600):
        monkeypatch.setattr(time, "time", lambda offset=offset_seconds: real_time() + offset)
        wait_until(has_frame_with_current_time)
        assert reader.fault is None
