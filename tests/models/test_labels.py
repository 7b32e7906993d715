"""Label files, hierarchies, and their resolution against a model."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edged.core.errors import ConfigKeyError, InputFileError
from edged.models.label_files import read_label_names, read_label_tree
from tests.support.commands import DEMO_MODEL
from tests.support.models import open_detector, write_constant_model

WORDS = st.sampled_from(["0", "1", "2", "-1", "99999", "٣", "cat", "", ":", "\0", "\ufeff", "\x85"])
LINES = st.lists(st.lists(WORDS, max_size=3).map(" ".join), max_size=6).map("\n".join)


PBTXT = """# a label map
item {
  name: "/m/01"
  id: 1
  display_name: "no"
  keypoints { id: 0 label: 'nose' }
}
item: { id: 3, name: 'caf\\303\\251' }
item
{
  id: 2
  name: 'b\\'s c'  # item { id: 9 }
}
"""
NAMES = ("no", "b's c", "café")
LABEL_FILES = [
    ("labels.txt", "no\nb's c\ncafé"),
    ("obj.names", "no \nb's c\n\ncafé\n\n"),
    ("labels.txt", "0  no\n2  café\n1  b's c\n"),
    ("labels.txt", "1: no\n2: b's c\n3: café\n"),
    ("labels.txt", "0: 'no'\n1: \"b's c\"\n2: 'café'\n"),
    ("labels.csv", "id,name\n0,no\n1,b's c\n2,café\n"),
    ("labels.csv", "0,no\n1,b's c\n2,café\n"),
    ("labels.csv", '"Name";"Class ID";"Note"\n"no";"0";""\n"b\'s c";"1";"x"\n"café";"2"\n;;'),
    ("data.yaml", "train: ../train/images\nnc: 3\nnames: [no, \"b's c\", 'café']\n"),
    ("metadata.yaml", "imgsz:\n- 640\nnames:\n  0: no\n  2: café\n  1: b's c\nargs: {nms: false}"),
    ("labels.yml", "# classes\n- no\n- b's c\n- café"),
    ("label_map.pbtxt", PBTXT),
    ("labels.json", '[\n\t"no",\n\t"b\'s c",\n\t"caf\\u00e9"\n]'),
    ("labels.json", '{"1": "no", "3": "café", "2": "b\'s c"}'),
    ("labels.json", '{"café": 2, "no": 0, "b\'s c": 1}'),
    ("config.json", '{"size": 3, "id2label": {"0": "no", "1": "b\'s c", "2": "café"}}'),
    (
        "instances.json",
        '{"images": [], "categories": [{"id": 1, "name": "no"}, {"id": 2, "name": "b\'s c"}, '
        '{"id": 3, "name": "café"}]}',
    ),
    ("labels.txt", "{0: 'no',\n 1: \"b's c\",\n 2: 'café'}"),
]


@pytest.mark.parametrize(("file_name", "text"), LABEL_FILES)
def test_label_file_formats(tmp_path, file_name, text):
    (path := tmp_path / file_name).write_bytes(text.encode())
    assert read_label_names(path) == NAMES
    windows_text = "\r\n" + text.replace("\n", "\r\n") + "\r\n"
    (path := tmp_path / file_name.upper()).write_bytes(windows_text.encode("utf-8-sig"))
    assert read_label_names(path) == NAMES
    (path := tmp_path / "renamed.txt").write_bytes(text.encode())
    assert read_label_names(path) == NAMES


@pytest.mark.parametrize(
    "names",
    [
        ("20 km/h", "30 km/h"),
        ("0", "1", "2"),
        ("item", "train", "names"),
        ("tench, Tinca tinca", "goldfish"),
        ("<unknown>", "cat"),
        ("+", "-", "="),
        ("1 euro", "2 euro", "note"),
    ],
)
def test_plain_names_that_resemble_other_formats(tmp_path, names):
    (path := tmp_path / "labels.txt").write_text("\n".join(names))
    assert read_label_names(path) == names


@pytest.mark.parametrize(
    ("file_name", "text", "message"),
    [
        ("data.yaml", "train: a\nval: b\nnc: 3", "no class names"),
        ("data.yaml", "nc: 3", "no class names"),
        ("data.yaml", "nc: 2\nnames: [a, b\nval: [", r"data\.yaml:3: invalid YAML"),
        ("data.yaml", "[" * 1000, "nested too deeply"),
        ("data.yaml", "names: [[a], b]", "not text"),
        ("labels.json", '{"0": "a",}', "invalid JSON: .* line 1"),
        ("labels.json", '["a", ""]', "name of class 1"),
        ("labels.json", '{"5": "a"}', "start at 5"),
        ("labels.txt", "item { id: 1 name: 'a'", "no closing brace"),
        ("labels.pbtxt", "item { name: 'a' }", "class id of entry 1 is invalid"),
        ("labels.pbtxt", "item { id: 1 name: 'a }", "invalid .pbtxt syntax in item 1"),
        ("labels.csv", "My report,\nid,name\n0,a", "class id of entry 1 is invalid"),
        ("labels.txt", "0 a\n0 b", "id 0 occurs twice"),
        ("obj.data", "classes = 3\nnames = obj.names\nbackup = backup/", r"\.names file"),
        ("labels.xml", '<?xml version="1.0"?>\n<labels>\n</labels>', "XML"),
        ("labels.txt", "\n", "0 class names"),
    ],
)
def test_invalid_label_file_is_rejected(tmp_path, file_name, text, message):
    (path := tmp_path / file_name).write_text(text)
    with pytest.raises(InputFileError, match=message):
        read_label_names(path)


@pytest.mark.parametrize("text", ["???\na\nb\nc", "0 background\n1 a\n2 b\n3 c", "1 a\n2 b\n7 c"])
def test_background_and_unused_ids_are_dropped_to_fit_the_model(tmp_path, text):
    (path := tmp_path / "labels.txt").write_text(text)
    assert open_detector(DEMO_MODEL, labels=str(path)).label_map.names == ("a", "b", "c")


def test_mutated_label_files_are_read_or_rejected(tmp_path):
    random, outcomes = np.random.default_rng(0), set()
    for file_name, text in LABEL_FILES * 40:
        characters = list(text)
        for index in random.integers(len(text), size=2):
            characters[index] = random.choice(["", *"{}[]:,\"'\\#&*!\n 9-"])
        (path := tmp_path / file_name).write_bytes("".join(characters).encode())
        try:
            assert all(name and "\n" not in name for name in read_label_names(path))
            outcomes.add("names")
        except InputFileError as error:
            assert str(error).startswith(str(path))
            assert "\n" not in str(error)
            outcomes.add("error")
    assert outcomes == {"names", "error"}


def test_label_count_mismatch_reports_both_counts():
    with pytest.raises(ConfigKeyError, match="80 labels, but the model has 3 classes"):
        open_detector(DEMO_MODEL, labels="coco")


def test_model_without_names_uses_class_ids(tmp_path, caplog):
    path = write_constant_model(tmp_path / "m.tflite", np.zeros((1, 84, 8400)))
    label_map = open_detector(path).label_map
    assert label_map[2] == "2"
    assert (label_map.get_class_ids("2"), label_map.get_class_ids("car")) == ([2], [])
    assert caplog.text.count("Name its classes with model.labels") == 1


def test_fuzzed_label_and_tree_files(tmp_path):
    path, outcomes = tmp_path / "names", set()

    @settings(max_examples=400)
    @given(content=LINES.map(str.encode) | st.binary(max_size=20))
    def check_content(content):
        path.write_bytes(content)
        try:
            assert all(read_label_names(path))
            outcomes.add("names")
            tree = read_label_tree(path)
        except InputFileError as error:
            assert str(error).startswith(str(path))
            outcomes.add("error")
        else:
            assert all(parent < child for child, parent in enumerate(tree.parents))
            assert 0 in tree.get_class_ids(tree[0])
            outcomes.add("tree")

    check_content()
    assert outcomes == {"names", "tree", "error"}
