import json
from dataclasses import replace

import numpy as np
import pytest
from pytest import approx

from edged.config.model import Precision
from edged.core.errors import ConfigKeyError
from edged.graph import ops
from edged.graph.dequantization import dequantize_graph
from edged.graph.ir import Graph, make_constant, make_quantization
from edged.graph.serialization import parse_graph, serialize_graph
from edged.inference import hardware
from edged.inference.specs import PrecisionCandidate
from edged.models.analysis import precision
from edged.models.analysis.analyzer import analyze_model
from edged.sources.synthetic import render_street
from tests.support.commands import DEMO_MODEL, run_cli
from tests.support.graphs import ANALYSIS_REQUEST, make_int8_input, run_graph
from tests.support.models import detect_objects

PI_5_CPUINFO = """processor\t: 0
Features\t: fp asimd evtstrm aes pmull crc32 atomics fphp asimdhp cpuid asimdrdm asimddp
CPU part\t: 0xd0b

Model\t\t: Raspberry Pi 5 Model B Rev 1.0
"""


@pytest.fixture(scope="module")
def hybrid_path(tmp_path_factory):
    """The demo model with int8 weights."""
    graph = parse_graph(DEMO_MODEL.read_bytes())
    for op in graph.list_ops():
        if op.kind == "CONV_2D" and op.output.shape[3] > 1:
            weights = op.inputs[1].data
            scales = np.abs(weights).max(axis=(1, 2, 3)) / 127
            quantization = make_quantization(scales, np.zeros(len(scales)))
            raw = np.rint(weights / scales[:, None, None, None])
            op.inputs[1], op.version = make_constant(raw, np.int8, quantization), 5
    path = tmp_path_factory.mktemp("models") / "hybrid.tflite"
    path.write_bytes(serialize_graph(graph))
    return path


def analyze_on_hardware(monkeypatch, path, requested=Precision.AUTO, **fields):
    device = replace(hardware.describe_hardware(), **fields)
    monkeypatch.setattr(precision, "describe_hardware", lambda: device)
    request = ANALYSIS_REQUEST.model_copy(update={"precision": requested})
    return analyze_model(path.read_bytes(), request).spec


@pytest.mark.parametrize(
    ("exported_ms", "exported_error", "expected_index"),
    [(90, 0.3, 0), (96, 0.3, 1), (96, 0.06, 0), (104, 0.06, 0), (106, 0.06, 1)],
)
def test_choice_prefers_speed_then_accuracy_then_memory(
    exported_ms, exported_error, expected_index
):
    candidates = [
        PrecisionCandidate(Precision.EXPORTED, True, exported_ms, exported_error),
        PrecisionCandidate(Precision.FP32, False, 100, 0),
        PrecisionCandidate(Precision.FP16, False, None, 0, "rejected"),
    ]
    assert precision.choose_candidate(candidates) == expected_index


def test_every_precision_finds_the_same_objects(hybrid_path):
    expected = detect_objects(DEMO_MODEL, render_street(0), precision="exported")
    for name in ("exported", "FP32"):
        actual = detect_objects(hybrid_path, render_street(0), precision=name)
        assert np.sort([box for *_, box in actual], 0) == approx(
            np.sort([box for *_, box in expected], 0), abs=2
        )


def test_inspect_lists_the_measured_candidates(hybrid_path):
    report = json.loads(run_cli("inspect", hybrid_path, "--json").stdout)
    candidates = {each["precision"]: each for each in report["precision_candidates"]}
    assert report["precision"] == report["precision_candidates"][0]["precision"]
    assert candidates["exported"]["milliseconds"] > 0 < candidates["fp32"]["milliseconds"]
    assert candidates["exported"]["error"] > candidates["fp32"]["error"] == 0
    assert "not used: " in " ".join(run_cli("inspect", hybrid_path).stdout.split())


def test_small_board_does_not_try_float_weights(monkeypatch, hybrid_path):
    spec = analyze_on_hardware(monkeypatch, hybrid_path, memory_mib=16, features=())
    assert spec.precision is Precision.EXPORTED
    assert "of 16 MiB" in spec.precision_candidates[1].rejection_reason


def test_fp16_is_rejected_if_the_runtime_does_not_use_it(monkeypatch, hybrid_path):
    if hardware.describe_hardware().has_fp16_arithmetic:
        pytest.skip("this CPU does use it")
    spec = analyze_on_hardware(monkeypatch, hybrid_path, features=("asimdhp",))
    candidates = [each for each in spec.precision_candidates if each.precision is Precision.FP16]
    assert [each.has_int8_weights for each in candidates] == [True, False]
    assert all("does not use half" in each.rejection_reason for each in candidates)
    assert spec.precision is not Precision.FP16


def test_requested_fp16_needs_the_cpu_feature(monkeypatch):
    with pytest.raises(ConfigKeyError, match=r"model\.precision: .* no half-precision"):
        analyze_on_hardware(monkeypatch, DEMO_MODEL, Precision.FP16, features=("asimd",))


def test_fp16_check_rejects_overflow_and_inaccuracy():
    assert precision.check_fp16(error=0.01, peak_activation=300) is None
    assert "overflow" in precision.check_fp16(error=0.01, peak_activation=20_000)
    assert "its error is inf" in precision.check_fp16(error=np.inf, peak_activation=300)


def test_precision_requires_optimization():
    with pytest.raises(ConfigKeyError, match=r"model\.precision: .* model\.optimize is false"):
        detect_objects(DEMO_MODEL, precision="fp32", optimize=False)


def test_dequantization_keeps_a_relu6_that_the_range_implies():
    image = make_int8_input(1, 1, 3, 1)
    weights = make_constant([[[[3]]]], np.int8, make_quantization(1, 0))
    output = ops.convolve(
        image, weights, make_constant([0], np.int32, make_quantization(1 / 32, 0))
    )
    output.quantization = make_quantization(6 / 255, -128)
    values = np.array([-1, 1, 3], np.float32).reshape(image.shape)
    assert run_graph(dequantize_graph(Graph([image], [output])), values).ravel().tolist() == [
        0,
        3,
        6,
    ]


def test_pi_5_is_recognized(tmp_path, monkeypatch):
    (path := tmp_path / "cpuinfo").write_text(PI_5_CPUINFO)
    monkeypatch.setattr(hardware, "_CPUINFO_PATH", path)
    device = hardware.describe_hardware()
    assert (device.chip, device.board) == ("Cortex-A76", "Raspberry Pi 5 Model B Rev 1.0")
    assert device.has_fp16_arithmetic
