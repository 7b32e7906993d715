import shutil

import pytest

from edged.storage.media_directory import MediaDirectory


def format_name(second):
    return f"20270101T0000{second:02}Z-front.mp4"


def test_oldest_files_are_evicted_across_restarts_and_other_files_are_kept(tmp_path):
    (tmp_path / "holiday.mp4").write_bytes(bytes(5000))
    for second in range(5):
        MediaDirectory(tmp_path, ".mp4", 0.001).write_file(format_name(second), bytes(400))
    names = sorted(path.name for path in tmp_path.iterdir())
    assert names == [format_name(3), format_name(4), "holiday.mp4"]


def test_growing_file_is_counted_once_and_never_evicts_itself(tmp_path):
    directory = MediaDirectory(tmp_path, ".mp4", 0.001)
    for second in range(2):
        directory.write_file(format_name(second), bytes(400))
    directory.reserve_space(format_name(1), 600)
    assert len(list(tmp_path.iterdir())) == 2
    directory.reserve_space(format_name(1), 2000)
    assert [path.name for path in tmp_path.iterdir()] == [format_name(1)]


def test_write_that_would_fill_the_disk_is_rejected(tmp_path):
    directory = MediaDirectory(tmp_path, ".mp4", 1e12)
    with pytest.raises(OSError, match="nearly full"):
        directory.reserve_space(format_name(1), shutil.disk_usage(tmp_path).total)
