import numpy as np

from edged.core.errors import PermanentError
from edged.graph.serialization import parse_graph, serialize_graph
from edged.sources.synthetic import render_street
from tests.support.commands import DEMO_MODEL
from tests.support.models import detect_objects


def describe_tensor(tensor):
    return tensor.shape, tensor.dtype, None if tensor.data is None else tensor.data.tobytes()


def describe_ops(graph):
    return [
        (op.kind, op.options and vars(op.options), [*map(describe_tensor, op.inputs + op.outputs)])
        for op in graph.list_ops()
    ]


def test_round_trip_preserves_the_graph():
    graph = parse_graph(DEMO_MODEL.read_bytes())
    assert describe_ops(parse_graph(serialize_graph(graph))) == describe_ops(graph)


def corrupt_flatbuffer(content, rng):
    """Overwrite two bytes that are not weights. The runtime's verifier rejects most such files."""
    is_structure = np.ones(len(content), bool)
    for op in parse_graph(content).list_ops():
        for data in (tensor.data.tobytes() for tensor in op.inputs if tensor.data is not None):
            if len(data) > 64:
                is_structure[content.find(data) :][: len(data)] = False
    corrupt = np.frombuffer(content, np.uint8).copy()
    corrupt[rng.choice(np.flatnonzero(is_structure), 2)] = rng.integers(256, size=2)
    return corrupt.tobytes()


def corrupt_constant(content, rng):
    """Overwrite a byte of a bias, shape or padding, which leaves the flatbuffer valid."""
    graph = parse_graph(content)
    inputs = [tensor for op in graph.list_ops() for tensor in op.inputs]
    tensor = rng.choice([each for each in inputs if each.data is not None and each.data.size < 65])
    corrupt = bytearray(tensor.data.tobytes())
    corrupt[rng.integers(len(corrupt)) // 4 * 4] = rng.integers(256)  # a low byte: no huge sizes
    tensor.data = np.frombuffer(corrupt, tensor.dtype).reshape(tensor.shape)
    return serialize_graph(graph)


def test_corrupt_graph_is_rejected_or_returns_finite_boxes(tmp_path):
    path, rejected_count, detection_count = tmp_path / "corrupt.tflite", 0, 0
    for seed, corrupt in enumerate([corrupt_flatbuffer] * 3 + [corrupt_constant] * 5):
        path.write_bytes(corrupt(DEMO_MODEL.read_bytes(), np.random.default_rng(seed)))
        try:
            detections = detect_objects(path, render_street(0))
        except PermanentError as error:
            assert "\n" not in str(error), seed
            rejected_count += 1
        else:
            assert all(np.isfinite([score, *box]).all() for _, score, box in detections), seed
            detection_count += len(detections)
    assert rejected_count > 0 and detection_count > 0  # both outcomes were exercised
