import json

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from edged.core.errors import EdgedError
from edged.offline.evaluation.loader import read_dataset
from edged.offline.evaluation.paths import Split
from tests.support.datasets import list_objects, write_coco_split, write_yolo_split

TRAIN, VAL = [0], [1, 2]
NAMES = "names: [person, car, dog]\n"


def write_yolo(root, template, val_name="val"):
    for split, indices in (("train", TRAIN), (val_name, VAL)):
        directories = (root / template.format(kind, split) for kind in ("images", "labels"))
        write_yolo_split(*directories, indices)


def assert_is_validation_split(dataset, split=Split.VAL):
    assert [int(sample.image_path.stem) for sample in dataset.samples] == VAL
    assert dataset.object_count == sum(len(list_objects(2 * index)) for index in VAL)
    assert dataset.split is split


@pytest.mark.parametrize(
    "text",
    [
        "train: images/train\nval: images/val\n",
        "\ufeffpath: /content/datasets/street\r\nval: [images/val]\r\n",
        "path: ../datasets/street\nval: ./Images/VAL/\n",
        "val: C:\\data\\street\\images\\val\n",
        "val: val.txt\ndownload: |\n  import os\n",
    ],
)
def test_ultralytics_yaml_selects_the_validation_split(tmp_path, text):
    write_yolo(tmp_path, "{}/{}")
    (tmp_path / "val.txt").write_text("./images/val/1.jpg\r\n\r\n/content/images/val/2.jpg")
    (tmp_path / "street.yml").write_text(text + "names:\n  0: person\n  1: no\n  2: dog\n")
    for path in (tmp_path, tmp_path / "street.yml"):
        assert_is_validation_split(dataset := read_dataset(path))
        assert dataset.names == {0: "person", 1: "no", 2: "dog"}


def test_roboflow_yolo_export_ignores_a_sibling_data_set(tmp_path):
    write_yolo(root := tmp_path / "export", "{1}/{0}", "valid")
    write_yolo_split(tmp_path / "valid/images", tmp_path / "valid/labels", [5])
    (root / "data.yaml").write_text(f"train: ../train/images\nval: ../valid/images\nnc: 3\n{NAMES}")
    for path in (root, root / "data.yaml", root / "valid", root / "valid/images"):
        assert_is_validation_split(dataset := read_dataset(path))
        assert dataset.names[1] == "car"


@pytest.mark.parametrize("template", ["{}/{}", "{1}/{0}", "export/{1}/{0}", "{1}"])
def test_splits_are_recognized_without_a_yaml_file(tmp_path, template):
    write_yolo(tmp_path, template)
    assert_is_validation_split(read_dataset(tmp_path))


def test_training_split_is_used_only_on_request_and_with_a_warning(tmp_path, caplog):
    write_yolo(tmp_path, "{1}/{0}", "test")
    assert_is_validation_split(read_dataset(tmp_path), Split.TEST)
    assert not caplog.records
    assert read_dataset(tmp_path / "train").split is Split.TRAIN
    assert [record.levelname for record in caplog.records] == ["WARNING"]


def test_letter_case_and_stray_files_make_no_difference(tmp_path):
    write_yolo_split(tmp_path / "Images", tmp_path / "Labels", VAL)
    (tmp_path / "Labels/1.txt").rename(tmp_path / "Labels/1.TXT")
    (tmp_path / "notes.json").write_text('{"categories": []}')
    (tmp_path / "edged.yaml").write_text("name: porch")
    (tmp_path / "Classes.TXT").write_text("person\ncar\ndog\n")
    (tmp_path / "Images/loop").symlink_to(tmp_path)
    assert_is_validation_split(dataset := read_dataset(tmp_path), None)
    assert (len(dataset.names), dataset.unlabelled_count) == (3, 0)


@pytest.mark.parametrize(
    ("images", "annotations", "file_name"),
    [
        ("{}", "{}/_annotations.coco.json", "{}.jpg"),  # Roboflow
        ("{}2017", "annotations/instances_{}2017.json", "{}.jpg"),  # COCO
        ("Images/{}", "annotations/instances_{}.json", "{}.JPG"),  # CVAT
        ("images", "{}.json", "images\\{}.jpg"),
        ("images", "{}.json", "D:\\upload\\{}.jpg"),
    ],
)
def test_coco_layouts_select_the_validation_split(tmp_path, images, annotations, file_name):
    for split, indices in (("train", TRAIN), ("valid", VAL)):
        paths = tmp_path / images.format(split), tmp_path / annotations.format(split)
        write_coco_split(*paths, indices, file_name)
    (tmp_path / "results_val.json").write_text("[]")
    for path in (tmp_path, tmp_path / annotations.format("valid")):
        assert_is_validation_split(read_dataset(path))


def test_ambiguous_or_invalid_data_sets_are_rejected_with_the_cause(tmp_path):
    for name in ("a.json", "b.json"):
        write_coco_split(tmp_path / "images", tmp_path / name, VAL)
    with pytest.raises(EdgedError, match=r"several COCO files \(a.json, b.json\)"):
        read_dataset(tmp_path)
    coco = json.loads((tmp_path / "a.json").read_text())
    del coco["annotations"][1]["bbox"]
    (tmp_path / "a.json").write_text(json.dumps(coco))
    with pytest.raises(EdgedError, match=r"a.json: is not COCO JSON: annotations.1.bbox"):
        read_dataset(tmp_path)
    for text, message in (
        ("val: valid/images\n", "does not exist"),
        ("train: images\n", "no `val`"),
    ):
        (tmp_path / "data.yaml").write_text(text + NAMES)
        with pytest.raises(EdgedError, match=message):
            read_dataset(tmp_path / "data.yaml")


def test_pose_labels_are_read_as_boxes(tmp_path):
    write_yolo_split(tmp_path / "images", tmp_path / "labels", [0])
    (tmp_path / "labels/0.txt").write_text("0 0.5 0.5 0.2 0.4 0.1 0.1 0.9 0.9")
    (tmp_path / "data.yaml").write_text(f"val: images\nkpt_shape: [2, 2]\n{NAMES}")
    assert read_dataset(tmp_path).samples[0].boxes[0] == pytest.approx([0.4, 0.3, 0.6, 0.7])


WORDS = st.sampled_from(["0", "1", "7", "0.5", "-1", "nan", "1e99", "", "images", "\0", "..x", "٣"])
VALUES = st.recursive(
    WORDS, lambda inner: st.lists(inner) | st.dictionaries(WORDS, inner), max_leaves=4
)
VALID_CONFIG = {"val": "images", "names": ["a", "b"]}


@example(config={}, rows=[["0", "0.5", "0.5", "1", "1"]])
@given(
    config=st.dictionaries(st.sampled_from(["path", "val", "names"]), VALUES, max_size=1),
    rows=st.lists(st.lists(WORDS, max_size=7), max_size=2),
)
def test_fuzzed_yolo_files_give_normalized_boxes_or_an_error(tmp_path, config, rows):
    (tmp_path / "images").mkdir(exist_ok=True)
    (tmp_path / "images/a.jpg").touch()
    (tmp_path / "images/a.txt").write_text("\n".join(["0 .5 .5 1 1", *map(" ".join, rows)]))
    (tmp_path / "data.yaml").write_text(json.dumps(VALID_CONFIG | config))
    try:
        [sample] = read_dataset(tmp_path / "data.yaml").samples
    except EdgedError as error:
        assert config or rows
        assert str(tmp_path) in str(error)
    else:
        assert (abs(sample.boxes) < 2).all()
