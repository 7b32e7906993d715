"""Valid metadata is read, and corrupt metadata is treated as absent."""

import io
import json
import zipfile

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from edged.models.metadata import read_metadata
from edged.models.tflite_metadata import read_normalization, read_ssd_decoding_options
from tests.support.commands import DEMO_MODEL

WORDS = st.sampled_from(["0", "1", "2", "-1", "99999", "٣", "cat", "", ":", "\0", "\ufeff", "\x85"])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=3),
)
FIELDS = st.dictionaries(st.sampled_from(["names", "task", "end2end", "args"]), VALUES) | VALUES


def test_corrupt_archive_is_treated_as_absent():
    random, content, name_counts = np.random.default_rng(0), DEMO_MODEL.read_bytes(), set()
    for _ in range(300):
        corrupt = np.frombuffer(content, np.uint8).copy()
        corrupt[random.integers(-300, 100, 4)] = random.integers(256, size=4)
        name_counts.add(len(read_metadata(corrupt.tobytes()).class_names))
        assert read_normalization(corrupt.tobytes()) is None
    assert name_counts == {0, 3}


def test_fuzzed_ultralytics_metadata():
    outcomes = set()

    @settings(max_examples=300)
    @given(
        fields=FIELDS,
        entry_name=st.sampled_from(["metadata.json", "temp_meta.txt"]),
        mutations=st.lists(st.tuples(st.integers(0, 300), st.integers(0, 255)), max_size=2),
    )
    def check_archive(fields, entry_name, mutations):
        text = json.dumps(fields) if entry_name.endswith("json") else repr(fields)
        with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr(entry_name, text)
        content = bytearray(buffer.getvalue())
        for offset, value in mutations:
            content[offset % len(content)] = value
        names = read_metadata(bytes(content)).class_names
        assert all(type(name) is str and "\0" not in name for name in names)
        outcomes.add(bool(names))

    check_archive()
    assert outcomes == {True, False}


def test_normalization_is_read_from_tflite_metadata(corpus):
    content = corpus.get_model_path("ssd_mobilenet_v1_tf1_with_metadata").read_bytes()
    assert read_normalization(content) == ((127.5,), (127.5,))


def test_mediapipe_anchors_are_read_unless_corrupt(corpus):
    content = corpus.get_field_model_path("mediapipe_model_maker_int8").read_bytes()
    options = read_ssd_decoding_options(content)
    assert (len(options.anchors), options.coordinate_count) == (12276, 4)
    assert (options.has_log_sizes, options.has_logits) == (True, False)
    random, start, rejected_count = np.random.default_rng(0), content.index(b"V001") - 4, 0
    for _ in range(20):
        corrupt = np.frombuffer(content, np.uint8).copy()
        corrupt[start + random.integers(200, size=4)] = random.integers(256, size=4)
        if options := read_ssd_decoding_options(corrupt.tobytes()):
            assert np.isfinite(options.anchors).all()
            assert all(options.box_divisors)
        rejected_count += options is None
    assert rejected_count > 0


def test_corrupt_tflite_metadata(corpus):
    content = corpus.get_model_path("ssd_mobilenet_v1_tf1_with_metadata").read_bytes()
    random, start, outcomes = np.random.default_rng(0), content.index(b"M001") - 4, set()
    for _ in range(300):
        corrupt = np.frombuffer(content, np.uint8).copy()
        corrupt[start + random.integers(2000, size=20)] = random.integers(256, size=20)
        if normalization := read_normalization(corrupt.tobytes()):
            mean, std = normalization
            assert np.isfinite([*mean, *std]).all()
            assert all(std)
        outcomes.add(normalization is None)
    assert outcomes == {True, False}
