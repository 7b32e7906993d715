import errno
import io
import os
import shutil
import threading
from contextlib import closing
from itertools import pairwise, product

import av
import numpy as np
import pytest

from edged.analytics.events import Event, EventType, ObjectState
from edged.config.clips import ClipsConfig
from edged.config.source import SourceConfig
from edged.core.detections import Detections
from edged.core.errors import EdgedError
from edged.core.frame import Frame
from edged.pipeline import FrameResult
from edged.sinks.clips import ClipRecorder, create_clip_directory
from edged.sources.base import retrieve_frame
from edged.sources.factory import open_source
from tests.support.waiting import wait_until

FPS = 10
GRAY_PER_SECOND = 10  # a frame's brightness encodes its time


def write_recording(path, codec="libx264", seconds=20, width=96):
    """Write a video with a keyframe every second, and with B-frames if the codec has them."""
    options = {
        "libx264": {"crf": "10", "sc_threshold": "0"},
        "libx265": {"x265-params": "log-level=none:open-gop=0:scenecut=0:pools=none"},
    }
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, FPS, options=options.get(codec, {}))
        context = stream.codec_context
        context.width, context.height, context.gop_size = width, 64, FPS
        context.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        for index in range(seconds * FPS):
            rgb = np.full((64, width, 3), index * GRAY_PER_SECOND // FPS, np.uint8)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(rgb, "rgb24")))
        container.mux(stream.encode(None))
    return path


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    return write_recording(tmp_path_factory.mktemp("clips") / "recording.mp4")


def read_source_times(file):
    """Return the time in the recording of each frame of a clip."""
    with av.open(file) as container:
        frames = list(container.decode(video=0))
    assert all(earlier.time < later.time for earlier, later in pairwise(frames))
    return [frame.to_ndarray(format="rgb24").mean() / GRAY_PER_SECOND for frame in frames]


class Camera:
    """Plays recordings into a recorder. Object 1 has `events` by time, and a `visible` interval."""

    def __init__(self, directory, events, visible, *, blocking=True, source=None, **clips):
        config = ClipsConfig(**{"pre_seconds": 2, "post_seconds": 2} | clips)
        self.source_config = SourceConfig(source="demo", **source or {})
        self.storage = create_clip_directory(config, directory)
        self.recorder = ClipRecorder(config, self.source_config, self.storage, blocking=blocking)
        self.events, self._event_types, self._visible, self._index = [], events, visible, 0

    def play_recording(self, path, stop_time=None):
        source_config = self.source_config.model_copy(update={"source": str(path)})
        with closing(open_source(source_config)) as source:
            for lazy_frame in source:
                time = self._index / FPS
                if time == stop_time:
                    break
                for packet in lazy_frame.packets:
                    self.recorder.packet_buffer.append_packet(packet, time)
                frame = retrieve_frame(lazy_frame, source_config, self._index, time, time)
                self.events += self.recorder.attach_clip(self._make_result(frame)).events
                self._index += 1

    def record_clips(self, *paths):
        with closing(self.recorder):
            for path in paths:
                self.play_recording(path)
        return sorted(self.storage.path.glob("*"))

    def _make_result(self, frame: Frame):
        time, events = frame.unix_time, ()
        if event_type := self._event_types.get(time):
            is_stationary = event_type is EventType.STOPPED
            state = ObjectState(
                1, "person", 0, 1, 1, (0, 0, 1, 1), time - 1, time, is_stationary=is_stationary
            )
            events = (Event(str(time), event_type, "front", time, state),)
        detections = Detections(np.zeros((1, 4)), np.ones(1), np.zeros(1, int), np.array([1]))
        is_visible = self._visible[0] <= time <= self._visible[1]
        return FrameResult(
            "front", frame, detections[: int(is_visible)], events, has_inference=True
        )


VISIT = {7: EventType.APPEARED, 16: EventType.GONE}, (7, 10)  # first detected at 6 s


@pytest.mark.parametrize(
    ("codec", "suffix", "expected_tag"),
    [
        ("libx264", "mp4", "avc1"),
        ("libx264", "ts", "avc1"),
        ("libx264", "mkv", "avc1"),
        ("libx265", "mp4", "hvc1"),
        ("mpeg4", "avi", "avc1"),
        ("mjpeg", "avi", "avc1"),
    ],
)
def test_clip_spans_the_pre_roll_and_post_roll(tmp_path, codec, suffix, expected_tag):
    camera = Camera(tmp_path, *VISIT)
    [path] = camera.record_clips(write_recording(tmp_path / f"input.{suffix}", codec))
    assert [event.clip for event in camera.events] == [path.name] * 2
    assert path.stat().st_mode & 0o777 == 0o600
    times = read_source_times(path)
    assert 1.7 < times[0] < 4.3
    assert times[-1] == pytest.approx(12, abs=0.7)
    with av.open(path) as container:
        assert container.streams.video[0].codec_context.codec_tag == expected_tag
        assert container.duration / av.time_base == pytest.approx(times[-1] - times[0], abs=0.7)


def test_packets_are_copied_unchanged(tmp_path, recording):
    [path] = Camera(tmp_path, *VISIT).record_clips(recording)
    with av.open(path) as container:
        packets = [bytes(packet) for packet in container.demux()]
    assert len(packets) > 80
    assert b"".join(packets) in recording.read_bytes()


def test_nothing_is_written_without_an_object(tmp_path, recording):
    assert Camera(tmp_path, {}, (1, 0)).record_clips(recording) == []
    assert not list(tmp_path.iterdir())


def test_stationary_object_ends_the_clip_and_starts_another_when_it_moves(tmp_path, recording):
    events = {4: EventType.APPEARED, 6: EventType.STOPPED, 16: EventType.MOVED}
    camera = Camera(tmp_path, events, (4, 20))
    first, second = camera.record_clips(recording)
    assert [event.clip for event in camera.events] == [first.name, first.name, second.name]
    assert read_source_times(first)[-1] == pytest.approx(8, abs=0.7)
    assert read_source_times(second)[0] == pytest.approx(13.7, abs=0.7)


def test_long_activity_is_split_without_a_gap(tmp_path, recording):
    camera = Camera(tmp_path, {1: EventType.APPEARED}, (1, 20), pre_seconds=0, max_seconds=5)
    clips = list(map(read_source_times, camera.record_clips(recording)))
    assert len(clips) == 4
    assert all(later[0] <= earlier[-1] + 0.2 for earlier, later in pairwise(clips))


def test_storage_is_bounded_and_keeps_the_newest_clips(tmp_path, recording):
    paths = Camera(tmp_path, {1: EventType.APPEARED}, (1, 20), megabytes=0.012).record_clips(
        recording
    )
    assert sum(path.stat().st_size for path in paths) <= 12_000
    assert read_source_times(paths[0])[0] > 3
    assert read_source_times(paths[-1])[-1] > 19


def test_reconnection_continues_the_clip_unless_the_format_changes(tmp_path):
    same, wider = (write_recording(tmp_path / f"{w}.mp4", seconds=4, width=w) for w in (96, 128))
    first, second = Camera(tmp_path, {1: EventType.APPEARED}, (1, 20)).record_clips(
        same, same, wider
    )
    assert (len(read_source_times(first)), len(read_source_times(second))) == (80, 40)


def test_unfinished_file_is_readable_up_to_the_last_second(tmp_path, recording):
    camera = Camera(tmp_path, *VISIT)
    camera.play_recording(recording, stop_time=9.4)
    [path] = camera.storage.path.iterdir()
    assert read_source_times(io.BytesIO(path.read_bytes()))[-1] > 8.5
    camera.recorder.close()


def test_keyframe_interval_beyond_the_buffer_falls_back_to_encoding(tmp_path, recording):
    camera = Camera(tmp_path, *VISIT)
    camera.recorder.packet_buffer.max_bytes = 2000
    [path] = camera.record_clips(recording)
    assert read_source_times(path)[0] < 7.3


@pytest.mark.parametrize(
    ("rotation", "hflip", "vflip"), list(product([0, 90, 270], [0, 1], [0, 1]))
)
def test_display_matrix_reproduces_the_configured_orientation(
    tmp_path, recording, rotation, hflip, vflip
):
    source = {"rotation": rotation, "hflip": hflip, "vflip": vflip}
    [path] = Camera(tmp_path, *VISIT, source=source).record_clips(recording)
    content = path.read_bytes()
    a, b, _, c, d = np.frombuffer(content, ">i4", 5, content.rindex(b"tkhd") + 44) >> 16
    x, y = 1 - 2 * hflip, 2 - 4 * vflip  # where the point (1, 2) should go; y points down
    for _ in range(rotation // 90):
        x, y = -y, x
    assert (a + 2 * c, b + 2 * d) == (x, y)


def test_aspect_ratio_is_stored(tmp_path, recording):
    [path] = Camera(tmp_path, *VISIT, source={"aspect_ratio": "3:1"}).record_clips(recording)
    with av.open(path) as container:
        assert container.streams.video[0].sample_aspect_ratio == 2


def test_stalled_disk_never_blocks_the_camera(tmp_path, recording, monkeypatch):
    release, get_disk_usage = threading.Event(), shutil.disk_usage
    monkeypatch.setattr(shutil, "disk_usage", lambda path: release.wait() and get_disk_usage(path))
    camera = Camera(
        tmp_path, {1: EventType.APPEARED}, (1, 20), blocking=False, max_seconds=1, pre_seconds=0
    )
    camera.play_recording(recording)
    assert "too slow" in camera.recorder.fault
    release.set()
    wait_until(lambda: camera.recorder.fault is None)
    camera.recorder.close()


def test_write_error_is_a_fault_until_the_next_clip_and_an_error_offline(tmp_path, recording):
    (tmp_path / "clips").mkdir()
    (tmp_path / "clips/19700101T000007Z-front-1.mp4").symlink_to("/dev/full")
    camera = Camera(tmp_path, *VISIT, blocking=False)
    camera.play_recording(recording, stop_time=7.9)
    assert os.strerror(errno.ENOSPC) in wait_until(lambda: camera.recorder.fault)
    camera.play_recording(recording, stop_time=9.9)
    wait_until(lambda: camera.recorder.fault is None)
    assert (tmp_path / "clips/19700101T000008Z-front-1.mp4").exists()
    camera.recorder.close()
    with pytest.raises(EdgedError, match="Cannot write clips"):
        Camera(tmp_path, *VISIT).record_clips(recording)
