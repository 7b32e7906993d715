import json
import os

import av
import numpy as np
import pytest

from edged.sources import synthetic
from edged.sources.images import read_image
from tests.support.commands import DEMO_MODEL, run_cli, run_json_lines
from tests.support.images import count_matches, get_payload_boxes, make_solid_image, write_image


def test_prints_one_line_per_frame_in_order(street_video):
    lines = run_json_lines("detect", street_video, "--model", DEMO_MODEL)
    assert [line["frame"] for line in lines] == list(range(30))
    assert lines[15]["time"] == "1970-01-01T00:00:01.500Z"
    assert lines[15]["source"] == str(street_video)
    for index, line in enumerate(lines):
        expected = [sprite.box for sprite in synthetic.get_visible_sprites(index / 10)]
        assert count_matches(expected, get_payload_boxes(line)) >= 2


def test_corrupt_file_is_reported_and_the_others_are_processed(tmp_path):
    write_image(tmp_path / "a.png", synthetic.render_background())
    path = write_image(tmp_path / "z/b.jpg", synthetic.render_street(0))
    path.rename(tmp_path / os.fsdecode(b"z/\xff.jpg"))
    for name in ("corrupt.jpg", "corrupt.mp4"):
        (tmp_path / name).write_text("not media")
    result = run_cli("detect", tmp_path, "--model", DEMO_MODEL, code=1)
    lines = map(json.loads, result.stdout.splitlines())
    assert [bool(line["detections"]) for line in lines] == [False, True]
    assert "corrupt.jpg: " in result.stderr
    assert "corrupt.mp4: " in result.stderr


def test_save_annotates_each_input_and_overwrites_none(tmp_path, street_video):
    original = write_image(tmp_path / "a.jpg", synthetic.render_street(0)).read_bytes()
    run_cli("detect", tmp_path / "a.jpg", street_video, "--save", tmp_path, "--model", DEMO_MODEL)
    assert (tmp_path / "a.jpg").read_bytes() == original != (tmp_path / "a-2.jpg").read_bytes()
    with av.open(str(tmp_path / "street.mp4")) as container:
        assert sum(1 for _ in container.decode(video=0)) == 30


@pytest.mark.parametrize("optimize", ["true", "false"])
def test_class_map_tints_objects_and_dims_the_background(tmp_path, optimize):
    path = write_image(tmp_path / "a.png", rgb := synthetic.render_street(0))
    arguments = [path, "--save", tmp_path / "out", "--class-map", "--model", DEMO_MODEL]
    run_cli("detect", *arguments, settings=[f"model.optimize={optimize}", "detect.labels=[car]"])
    difference = np.abs(read_image(tmp_path / "out/a.jpg").rgb - 0.6 * rgb).max(axis=2)
    [dog] = (s for s in synthetic.get_visible_sprites(0) if s.class_id == synthetic.DOG)
    left, top, right, bottom = map(int, dog.box)
    assert difference[top:bottom, left:right].mean() > 3 * difference[:100].mean()


def test_camera_option_applies_its_masks(tmp_path):
    path = write_image(tmp_path / "a.png", synthetic.render_street(0))
    settings = ["cameras.front={source: demo, masks: [[[0, 0], [1, 0], [1, 1], [0, 1]]]}"]
    arguments = ["detect", path, "--model", DEMO_MODEL]
    [unmasked] = run_json_lines(*arguments, settings=settings)
    [masked] = run_json_lines(*arguments, "--camera", "front", settings=settings)
    assert unmasked["detections"]
    assert (masked["camera"], masked["detections"]) == ("front", [])
    error = run_cli(*arguments, "--camera", "frnt", settings=settings, code=78).stderr
    assert 'Did you mean "front"?' in error


def test_tiles_detect_small_objects_in_a_large_frame(tmp_path):
    rgb = make_solid_image(3840, 2160, 120)
    rgb[1000:1540, 1500:2460] = synthetic.render_street(0)
    path = write_image(tmp_path / "large.png", rgb)
    boxes = [s.box for s in synthetic.get_visible_sprites(0) if 0 < s.box[0] < s.box[2] < 960]
    expected = np.array(boxes) + [1500, 1000] * 2
    [untiled], [tiled] = (
        run_json_lines("detect", path, "--model", DEMO_MODEL, settings=[f"detect.tiles={tiles}"])
        for tiles in ("false", "{size: 960}")
    )
    assert count_matches(expected, get_payload_boxes(untiled)) < len(expected)
    assert count_matches(expected, get_payload_boxes(tiled)) == len(expected)


def test_skipped_files_are_counted_in_the_log(tmp_path):
    write_image(tmp_path / "sub/a.jpg", synthetic.render_street(0))
    for name in ("a.txt", "sub/b.TXT", "c.cr2", ".hidden"):
        (tmp_path / name).touch()
    result = run_cli("detect", tmp_path, "--model", DEMO_MODEL)
    assert "skipped 3 files that are not images or videos (2 .txt, 1 .cr2)" in result.stderr
    assert len(result.stdout.splitlines()) == 1


def test_save_labels_writes_a_data_set_that_eval_reads_and_keeps_corrections(
    tmp_path, street_video
):
    write_image(tmp_path / "a.png", rgb := synthetic.render_street(0))
    write_image(tmp_path / "empty.png", synthetic.render_background())
    directory = tmp_path / "dataset"
    arguments = [
        "detect",
        tmp_path,
        street_video,
        "--save-labels",
        directory,
        "--model",
        DEMO_MODEL,
    ]
    run_cli(*arguments)
    [image_path] = directory.glob("images/val/a-*.jpg")
    assert np.abs(read_image(image_path).rgb.astype(int) - rgb).mean() < 2
    assert [path.read_text() for path in directory.glob("labels/train/empty-*.txt")] == [""]
    assert 1 <= len(list(directory.glob("images/*/*-street-*.jpg"))) <= 2
    [row] = run_json_lines("eval", directory, "--model", DEMO_MODEL, "--json")
    assert (row["split"], row["images"]) == ("val", 1)
    assert row["map"] > 90

    (directory / f"labels/val/{image_path.stem}.txt").write_text("corrected")
    files = {path: path.read_bytes() for path in directory.rglob("*.*")}
    run_cli(*arguments)
    assert {path: path.read_bytes() for path in directory.rglob("*.*")} == files
