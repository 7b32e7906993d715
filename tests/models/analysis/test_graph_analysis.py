import numpy as np
import pytest
from pytest import approx

from edged.core.errors import ConfigKeyError
from edged.graph import ops, optimizer
from edged.graph.heads import find_heads
from edged.graph.ir import Graph
from edged.graph.pass_id import PassId
from edged.graph.passes.base import make_rule_pass
from edged.graph.patterns import TO_NCHW
from edged.graph.serialization import parse_graph, serialize_graph
from edged.inference.interpreter import TfliteInterpreter
from edged.models.analysis.analyzer import analyze_model
from edged.sources import synthetic
from edged.sources.images import read_image
from tests.support.commands import DEMO_MODEL
from tests.support.graphs import ANALYSIS_REQUEST
from tests.support.images import count_matches
from tests.support.models import detect_objects
from tests.support.yolo_graph import build_decoding_tail, make_float_constant


@pytest.mark.parametrize("model_keys", [{}, {"optimize": False}, {"size": 480}, {"size": 900}])
def test_demo_model_detects_the_sprites(model_keys):
    detections = detect_objects(DEMO_MODEL, synthetic.render_street(0), **model_keys)
    boxes = [sprite.box for sprite in synthetic.get_visible_sprites(0)]
    expected = [box for box in boxes if box[0] > 0 and box[2] < synthetic.FRAME_SIZE.width]
    assert count_matches(expected, [box for *_, box in detections], iou=0.7) == len(expected) > 1
    assert len(detections) <= len(boxes)


def test_optimization_changes_no_detection():
    square = np.ascontiguousarray(synthetic.render_street(0)[:, 200:740])
    actual, expected = (detect_objects(DEMO_MODEL, square, optimize=flag) for flag in (True, False))
    assert expected
    assert actual == [
        (label, approx(score, abs=1e-4), approx(box, abs=0.1)) for label, score, box in expected
    ]


def test_xnnpack_runs_the_optimized_graph_as_one_partition():
    result = analyze_model(DEMO_MODEL.read_bytes(), ANALYSIS_REQUEST)
    interpreter = TfliteInterpreter(result.content, ANALYSIS_REQUEST.runtime)
    interpreter.get_input_tensor(result.spec.input.tensor.shape)
    [delegate] = [op for op in interpreter.list_operators() if op["op_name"] == "DELEGATE"]
    assert set(delegate["outputs"]) == set(interpreter.output_indices)


def test_unknown_postprocessing_is_kept():
    graph = parse_graph(DEMO_MODEL.read_bytes())
    heads = find_heads(graph)
    levels = list(zip(heads[::2], heads[1::2], strict=True))
    output = build_decoding_tail(graph.inputs[0], levels, cell_center=0.0)
    result = analyze_model(serialize_graph(Graph(graph.inputs, [output])), ANALYSIS_REQUEST)
    assert (result.content, result.spec.applied_passes) == (None, ())
    assert "no known head layout" in result.spec.skip_reason


@pytest.mark.parametrize("is_fused", [False, True])
def test_levels_that_end_in_a_transpose_run_at_any_shape(tmp_path, is_fused):
    graph = parse_graph(DEMO_MODEL.read_bytes())
    heads = find_heads(graph)
    if is_fused:
        heads = [ops.concatenate(pair) for pair in zip(heads[::2], heads[1::2], strict=True)]
    outputs = [ops.transpose(head, TO_NCHW) for head in heads]
    (path := tmp_path / "nchw.tflite").write_bytes(serialize_graph(Graph(graph.inputs, outputs)))
    rgb = synthetic.render_street(0)
    actual, expected = (detect_objects(each, rgb, size=480) for each in (path, DEMO_MODEL))
    assert [box for *_, box in actual] == [approx(box, abs=0.1) for *_, box in expected] != []


def test_transposed_darknet_grids_run_at_any_shape(corpus, tmp_path):
    original_path = corpus.get_model_path("yolofastest11_320_coco_float32_rawgrid")
    graph = parse_graph(original_path.read_bytes())
    outputs = [ops.transpose(output, TO_NCHW) for output in graph.outputs]
    (path := tmp_path / "nchw.tflite").write_bytes(serialize_graph(Graph(graph.inputs, outputs)))
    rgb = read_image(min(corpus.COCO.glob("images/*"))).rgb
    actual, expected = (
        detect_objects(each, rgb, 0.1, size=256, anchors="yolo-fastest")
        for each in (path, original_path)
    )
    assert actual == expected != []


def test_incorrect_pass_is_skipped_and_the_others_apply(monkeypatch):
    def scale_resize_output(op):
        if op.kind == "RESIZE_NEAREST_NEIGHBOR":
            return ops.apply_binary_op("MUL", op.output, make_float_constant(1.05))
        return None

    incorrect_pass = make_rule_pass(PassId.FOLD_FLOAT16_WEIGHTS, scale_resize_output)
    monkeypatch.setattr(optimizer, "PASSES", [incorrect_pass, *optimizer.PASSES])
    spec = analyze_model(DEMO_MODEL.read_bytes(), ANALYSIS_REQUEST).spec
    assert PassId.FOLD_FLOAT16_WEIGHTS not in spec.applied_passes
    assert {PassId.CONVOLVE_BEFORE_UPSAMPLING, PassId.ENABLE_DYNAMIC_SHAPE} < {*spec.applied_passes}
    assert spec.skip_reason == f'verification failed for "{PassId.FOLD_FLOAT16_WEIGHTS}"'


def test_another_size_requires_optimization():
    with pytest.raises(ConfigKeyError, match=r"model\.size: .*640.*model\.optimize"):
        detect_objects(DEMO_MODEL, size=320, optimize=False)
