"""File edits, commands, reloads and restarts in any order, against a reference model.

The model is a flat table of values, in which the last writer wins: a command, or a load of a file
in which that value has changed.
"""

import tempfile
from pathlib import Path

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule

from tests.support.config_session import ConfigSession, make_triangle

CAMERAS = ("front", "back")
SCOPES = ("detect", *(f"cameras.{camera}.detect" for camera in CAMERAS))
LABELS = ("person", "car", "dog")
ZONES = ("a", "b")
SIZES = (0.2, 0.4, 0.6)
SCORES = (0.3, 0.5, 0.8)
# The keys of the table, with their possible values. A missing key is unset.
SCALARS = {f"{scope}.min_score": SCORES for scope in SCOPES}
SCALARS |= {f"{scope}.labels.person.min_score": SCORES for scope in SCOPES}
SCALARS |= {f"cameras.{camera}.fps": (1, 5) for camera in CAMERAS}
ZONE_KEYS = {f"cameras.{camera}.zones.{zone}": SIZES for camera in CAMERAS for zone in ZONES}
MASK_KEYS = {f"cameras.{camera}.masks.{size}": (True,) for camera in CAMERAS for size in SIZES}
# A camera's own label filter needs its own list in the file, so only commands set it.
FILE_KEYS = {
    key: values
    for key, values in (SCALARS | ZONE_KEYS | MASK_KEYS).items()
    if not (key.startswith("cameras") and ".labels." in key)
}


def draw_entry(values_by_key, *extra_values):
    pairs = [(key, v) for key, values in values_by_key.items() for v in (*values, *extra_values)]
    return st.sampled_from(pairs)


def set_or_delete(table, key, value):
    if value is None:
        table.pop(key, None)
    else:
        table[key] = value


def get_zones(table, camera):
    sizes = {zone: table.get(f"cameras.{camera}.zones.{zone}") for zone in ZONES}
    return {zone: {"points": make_triangle(size)} for zone, size in sizes.items() if size}


def get_masks(table, camera):
    return [make_triangle(size) for size in SIZES if f"cameras.{camera}.masks.{size}" in table]


def get_camera_name(key):
    return key.split(".")[1] if key.startswith("cameras") else None


class OverrideMachine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.directory = tempfile.TemporaryDirectory()
        self.file, self.file_labels, self.file_cameras = {}, ["person", "car"], set(CAMERAS)
        self.loaded_file, self.expected = {}, {}
        self.labels, self.cameras = list(self.file_labels), set(CAMERAS)
        self.session = ConfigSession(Path(self.directory.name, "edged.yaml"), self.build_tree())

    def teardown(self):
        self.session.stop()
        self.directory.cleanup()

    def build_tree(self):
        def select(prefix, name):
            return {name: self.file[key]} if (key := f"{prefix}.{name}") in self.file else {}

        labels = {
            label: select(f"detect.labels.{label}", "min_score") for label in self.file_labels
        }
        cameras = {
            camera: {
                "source": "x",
                "detect": select(f"cameras.{camera}.detect", "min_score"),
                "zones": get_zones(self.file, camera),
                "masks": get_masks(self.file, camera),
                **select(f"cameras.{camera}", "fps"),
            }
            for camera in self.file_cameras
        }
        return {
            "state_dir": f"{self.directory.name}/state",
            "detect": {"labels": labels, **select("detect", "min_score")},
            "cameras": cameras,
        }

    def is_loaded(self, key):
        return get_camera_name(key) in (None, *self.cameras)

    @rule(entry=draw_entry(FILE_KEYS, None))
    def edit_file_value(self, entry):
        set_or_delete(self.file, *entry)

    @rule(other_labels=st.lists(st.sampled_from(LABELS[1:]), unique=True))
    def edit_file_labels(self, other_labels):
        self.file_labels = ["person", *other_labels]

    @rule()
    def add_or_remove_camera(self):
        self.file_cameras ^= {"back"}

    @rule(is_restart=st.booleans())
    def load_file(self, is_restart):
        (self.session.restart if is_restart else self.session.reload)(self.build_tree())
        self.labels, self.cameras = list(self.file_labels), set(self.file_cameras)
        for key in filter(self.is_loaded, FILE_KEYS):
            if self.file.get(key) != self.loaded_file.get(key):
                set_or_delete(self.expected, key, self.file.get(key))
                set_or_delete(self.loaded_file, key, self.file.get(key))

    @rule(entry=draw_entry(SCALARS))
    def set_scalar(self, entry):
        if self.is_loaded(entry[0]):
            self.session.send_command(dict([entry]))
            set_or_delete(self.expected, *entry)

    @rule(entry=draw_entry(ZONE_KEYS | MASK_KEYS, None), as_whole=st.booleans())
    def set_shape(self, entry, as_whole):
        key, value = entry
        if not self.is_loaded(key):
            return
        set_or_delete(self.expected, key, value)
        _, camera, kind, name = key.split(".", 3)
        if as_whole:
            get_shapes = get_zones if kind == "zones" else get_masks
            command = {f"cameras.{camera}.{kind}": get_shapes(self.expected, camera)}
        elif kind == "zones":
            command = {key: value and {"points": make_triangle(value)}}
        else:
            edit = {"add" if value else "remove": [make_triangle(float(name))]}
            command = {f"cameras.{camera}.masks": edit}
        self.session.send_command(command)

    @rule(key=st.sampled_from([*SCALARS, *ZONE_KEYS]))
    def reset_key(self, key):
        if self.is_loaded(key):
            self.session.send_command({"reset": [key]})
            set_or_delete(self.expected, key, self.loaded_file.get(key))

    @rule()
    def reset_all(self):
        self.session.send_command({"reset": True})
        self.expected = dict(self.loaded_file)

    @invariant()
    def check_effective_config(self):
        def get_first(*keys):
            return next((self.expected[key] for key in keys if key in self.expected), 0.5)

        cameras = self.session.effective.config.cameras
        assert cameras.keys() == self.cameras
        for name, camera in cameras.items():
            prefix, values = f"cameras.{name}", self.session.values
            general_keys = f"{prefix}.detect.min_score", "detect.min_score"
            person_keys = (f"{s}.labels.person.min_score" for s in (f"{prefix}.detect", "detect"))
            min_scores = dict.fromkeys(self.labels, get_first(*general_keys))
            min_scores["person"] = get_first(*person_keys, *general_keys)
            assert {k: v.min_score for k, v in camera.detect.labels.items()} == min_scores
            assert camera.fps == self.expected.get(f"{prefix}.fps", 5)
            assert values[f"{prefix}.zones"] == get_zones(self.expected, name)
            assert sorted(values[f"{prefix}.masks"]) == get_masks(self.expected, name)


TestOverrideMachine = OverrideMachine.TestCase
TestOverrideMachine.settings = settings(max_examples=40, stateful_step_count=40)
