"""`edged inspect`."""

import json

from edged.graph.pass_id import PassId
from tests.support.commands import DEMO_MODEL, run_cli


def test_json_has_layout_labels_and_applied_passes():
    result = json.loads(run_cli("inspect", DEMO_MODEL, "--json").stdout)
    assert (result["layout"], result["labels"]) == ("yolov8", ["person", "car", "dog"])
    assert {PassId.DECODE_FROM_HEAD, PassId.ENABLE_DYNAMIC_SHAPE} <= set(result["rewrites"])
    assert list(result["input"]) == ["shape", "dtype", "scale", "zero_point"]
    assert result["pixels"] == {"mean": [0], "std": [255], "bgr": False, "stretch": False}
    assert result["input_for_720p"] == [640, 384]


def test_text_has_input_size_and_skip_reason():
    assert "runs at 640x384" in run_cli("inspect", DEMO_MODEL).stdout
    text = run_cli("inspect", DEMO_MODEL, settings=["model.optimize=false"]).stdout
    assert "runs at 640x640" in text
    assert "model.optimize is false" in text
