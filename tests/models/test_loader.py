"""Corrupt and unsupported files."""

import pytest

from edged.core.errors import ModelError
from tests.support.commands import DEMO_MODEL, run_cli
from tests.support.models import open_detector, write_custom_op_model


@pytest.mark.parametrize(
    ("corrupt_content", "message"),
    [
        (lambda content: content[:300_000], "truncated"),
        (lambda content: content[:8], "truncated"),
        (lambda content: b"", "not a TFLite file"),
        (lambda content: b"version https://git-lfs.github.com/spec/v1", "Git LFS pointer"),
    ],
)
def test_corrupt_file_exits_with_78_and_names_the_cause(tmp_path, corrupt_content, message):
    (path := tmp_path / "m.tflite").write_bytes(corrupt_content(DEMO_MODEL.read_bytes()))
    assert message in run_cli("check", "--model", path, code=78).stderr.splitlines()[-1]


@pytest.mark.parametrize(
    ("operator", "message"), [("FlexAdd", "Flex"), ("ethos-u", "Ethos-U"), ("Mine", "Mine")]
)
def test_unsupported_operator_is_named(tmp_path, operator, message):
    with pytest.raises(ModelError, match=message):
        open_detector(write_custom_op_model(tmp_path / "m.tflite", operator))
