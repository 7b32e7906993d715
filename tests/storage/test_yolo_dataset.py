import numpy as np
import pytest
import yaml

from edged.core.detections import Detections
from edged.core.image import RgbImage
from edged.core.labels import LabelMap
from edged.storage import yolo_dataset
from edged.storage.yolo_dataset import YoloDatasetWriter
from tests.support.images import make_solid_image


def write_sample(writer, name, label_map=None, class_id=1):
    label_map = label_map or LabelMap(("person", "no"), 2)
    boxes = np.array([[-10, 20, 50, 60]])
    detections = Detections(boxes, np.ones(1), np.array([class_id]), label_map=label_map)
    writer.write_sample(name, RgbImage(make_solid_image(200, 100, 99)), detections)


def test_labels_are_clipped_and_normalized_and_one_sample_in_five_is_for_validation(tmp_path):
    for index in range(10):
        write_sample(YoloDatasetWriter(tmp_path, 1), f"../{index}")
    assert yaml.safe_load((tmp_path / "data.yaml").read_text()) == {
        "train": "images/train",
        "val": "images/val",
        "names": {0: "person", 1: "no"},
    }
    assert [len(list(tmp_path.glob(f"images/{split}/*"))) for split in ("train", "val")] == [8, 2]
    texts = [path.read_text() for path in tmp_path.glob("labels/*/*.txt")]
    assert texts == ["1 0.125000 0.400000 0.250000 0.400000\n"] * 10


def test_another_model_extends_the_names_and_keeps_the_ids(tmp_path):
    write_sample(writer := YoloDatasetWriter(tmp_path, 1), "a")
    for name, class_id in (("b", 0), ("c", 1)):
        write_sample(writer, name, LabelMap(("fox", "Person"), 2), class_id)
    names = yaml.safe_load((tmp_path / "data.yaml").read_text())["names"]
    assert names == {0: "person", 1: "no", 2: "fox"}
    assert [path.read_text()[0] for path in sorted(tmp_path.glob("labels/train/*"))] == ["2", "0"]


def test_collection_pauses_at_the_size_limit_and_resumes_when_files_are_moved(
    tmp_path, monkeypatch
):
    writer = YoloDatasetWriter(tmp_path, 0.005)
    with pytest.raises(OSError, match=r"dataset\.megabytes"):
        for index in range(100):
            write_sample(writer, str(index))
    paths = list(tmp_path.glob("*/*/*"))
    assert len(paths) == 2 * index > 0
    assert sum(path.stat().st_size for path in paths) <= 5000
    for path in paths:
        path.unlink()
    monkeypatch.setattr(yolo_dataset, "_RESCAN_INTERVAL_SECONDS", -1)
    write_sample(writer, "new")
    assert len(list(tmp_path.glob("*/*/*"))) == 2
