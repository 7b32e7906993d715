import json
import shutil

import numpy as np
import pytest
import yaml

from edged.config.schema import Config
from edged.sources import synthetic
from edged.sources.images import read_image
from tests.support.commands import DEMO_MODEL, run_cli, run_json_lines
from tests.support.datasets import list_objects, write_coco_split, write_yolo_split
from tests.support.images import write_image


@pytest.fixture
def dataset(tmp_path):
    """The same frames, labelled in both formats."""
    write_yolo_split(tmp_path / "images", tmp_path / "labels", range(8))
    write_coco_split(tmp_path / "images", tmp_path / "annotations/coco.json", range(8))
    return tmp_path


def test_both_formats_give_the_same_map_at_each_size(dataset):
    options = ["--size", 640, "--size", 160, "--model", DEMO_MODEL, "--json"]
    yolo = run_json_lines("eval", dataset, *options)
    coco = run_json_lines("eval", dataset / "annotations/coco.json", *options)
    assert [row["map"] for row in yolo] == [row["map"] for row in coco]
    assert yolo[0]["map50"] > 90
    assert yolo[0]["recall_at_p95"] > max(80, yolo[1]["recall_at_p95"])
    assert yolo[0]["images"] == 8
    assert yolo[0]["map"] > yolo[1]["map"] + 10


def test_fragment_is_a_valid_config_and_plot_is_written(dataset):
    plot_path = dataset / "out/plot.png"
    text = run_cli("eval", dataset, "--model", DEMO_MODEL, "--plot", plot_path).stdout
    assert text.startswith(f"8 images in {dataset / 'images'}:")
    config = Config.model_validate(yaml.safe_load(text.partition("\n\n")[2]))
    assert sorted(config.detect.labels) == ["*", "car", "dog", "person"]
    assert read_image(plot_path).rgb.std() > 10


def test_invalid_label_reports_its_file_and_line(dataset):
    (dataset / "labels/3.txt").write_text("0 0.5 0.5 0.1 0.1\n0 320 200 50 50\n")
    result = run_cli("eval", dataset, "--model", DEMO_MODEL, code=1)
    assert "labels/3.txt:2: expected" in result.stderr


@pytest.mark.parametrize(
    "section",
    [
        {},
        {"iou": 0.5, "labels": {"*": {"min_area": 0.0001}}},
        {"min_score": 0.3, "labels": {"Person": {"max_ratio": 2.0}, "dog": {"min_score": 0.9}}},
    ],
)
def test_fragment_changes_only_the_thresholds_of_labels_in_the_data_set(tmp_path, section):
    write_yolo_split(tmp_path / "images", tmp_path / "labels", range(3))
    for path in tmp_path.glob("labels/*.txt"):
        lines = path.read_text("utf-8-sig").splitlines()
        path.write_text("\n".join(line for line in lines if line.startswith("0 ")))
    settings = [f"detect={json.dumps(section)}"]
    text = run_cli("eval", tmp_path, "--model", DEMO_MODEL, settings=settings).stdout
    pasted = yaml.safe_load(text.partition("\n\n")[2])["detect"]
    assert 0 < pasted["labels"]["person"].pop("min_score") < 1
    labels = {key.lower(): limits for key, limits in section.get("labels", {"*": {}}).items()}
    assert pasted == section | {"labels": {"person": labels.get("*")} | labels}


def test_save_errors_draws_only_images_with_missed_or_false_objects(tmp_path):
    for index in (0, 1, 2):
        write_image(tmp_path / f"images/{index}.png", synthetic.render_street(0))
    write_yolo_split(tmp_path / "source", tmp_path / "source", [0])
    rows = (tmp_path / "source/0.txt").read_text("utf-8-sig").split("\n\n")
    shutil.rmtree(tmp_path / "source")
    for index, lines in enumerate([rows, rows[1:], [*rows, "0 0.1 0.1 0.1 0.1"]]):
        (tmp_path / f"images/{index}.txt").write_text("\n".join(lines))
    write_image(tmp_path / "out/stale.errors.jpg", synthetic.render_street(0))
    result = run_cli("eval", tmp_path, "--model", DEMO_MODEL, "--save-errors", tmp_path / "out")
    assert "1 missed and 1 false objects on 2 images" in result.stderr
    images = {path.name: read_image(path).rgb for path in (tmp_path / "out").iterdir()}
    assert sorted(images) == ["1.errors.jpg", "2.errors.jpg"]
    difference = np.abs(images["1.errors.jpg"].astype(int) - images["2.errors.jpg"])
    assert difference[27:81, 46:50].max() > 60  # the left side of the missed box


def test_merge_labels_applies_to_detections_and_ground_truth(dataset):
    settings = ["detect={merge_labels: {person: [dog]}, labels: [person]}"]
    [row] = run_json_lines("eval", dataset, "--model", DEMO_MODEL, "--json", settings=settings)
    class_ids = [class_id for index in range(8) for class_id, *_ in list_objects(2 * index)]
    assert list(row["labels"]) == ["person"]
    assert row["labels"]["person"]["objects"] == len(class_ids) - class_ids.count(synthetic.CAR)
    assert row["map50"] > 90
