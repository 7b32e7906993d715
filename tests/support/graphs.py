"""Builds and runs small graphs, to test the graph passes on the real runtime."""

import zlib

import numpy as np

from edged.config.model import ModelHints
from edged.graph import ops
from edged.graph.ir import Graph, Tensor, add_op, make_constant, make_options, make_quantization
from edged.graph.serialization import serialize_graph
from edged.inference.interpreter import LITERT_PACKAGE, TfliteInterpreter
from edged.models.analysis.protocol import AnalysisRequest
from tests.support.yolo_graph import add_convolution, make_float_constant

ANALYSIS_REQUEST = AnalysisRequest(
    runtime=LITERT_PACKAGE, optimize=True, hints=ModelHints(), label_count=None, parents=()
)


def make_input(*shape):
    return Tensor(shape, ops.FLOAT32)


def make_int8_input(*shape):
    return Tensor(shape, np.dtype(np.int8), make_quantization(1 / 32, 0))


def make_random_values(*shape, seed=0):
    rng = np.random.default_rng([seed, zlib.crc32(repr(shape).encode())])
    return rng.normal(size=shape).astype(np.float32)


def add_random_convolution(features, channel_count, kernel_size=1, stride=1, seed=0):
    shape = channel_count, kernel_size, kernel_size, features.shape[3]
    weights = make_random_values(*shape, seed=seed) / np.sqrt(np.prod(shape[1:]))
    return add_convolution(features, weights, make_random_values(channel_count, seed=seed), stride)


def add_depthwise_convolution(features, weights=None):
    channel_count = features.shape[3]
    weights = weights or make_float_constant(make_random_values(1, 3, 3, channel_count))
    bias = make_float_constant(make_random_values(channel_count))
    options = make_options("DepthwiseConv2D", depthMultiplier=1, strideW=1, strideH=1)
    return add_op("DEPTHWISE_CONV_2D", [features, weights, bias], features.clone_spec(), options)


def add_static_slice(tensor, *slices):
    """Add a STRIDED_SLICE that contains the size of every axis, as exporters write it."""
    bounds = [each.indices(length) for each, length in zip(slices, tensor.shape, strict=True)]
    output = tensor.clone_spec([len(range(*each)) for each in bounds])
    constants = map(make_constant, zip(*bounds, strict=True))
    return add_op("STRIDED_SLICE", [tensor, *constants], output, make_options("StridedSlice"))


def run_graph(graph, values=None):
    """Return the real values of the first output, by default for a seeded random input."""
    values = make_random_values(*graph.inputs[0].shape) if values is None else values
    interpreter = TfliteInterpreter(serialize_graph(graph), LITERT_PACKAGE)
    output = interpreter.run_inference([values])[0]
    return output.dequantize_values(output.raw)


def list_op_kinds(graph):
    return [op.kind for op in graph.list_ops()]


def apply_matching_pass(graph_pass, graph_input, output):
    """Assert that the pass matches and preserves the output, and return the new graph."""
    graph = Graph([graph_input], [output])
    result = graph_pass.transform_graph(graph)
    assert result.match_count, result.mismatch_reasons
    np.testing.assert_allclose(run_graph(result.graph), run_graph(graph), atol=1e-4)
    return result.graph


def get_mismatch_reasons(graph_pass, graph_input, output):
    """Assert that the pass changes nothing, and return its reasons as one string."""
    graph = Graph([graph_input], [output])
    result = graph_pass.transform_graph(graph)
    assert (result.match_count, list_op_kinds(result.graph)) == (0, list_op_kinds(graph))
    return "; ".join(result.mismatch_reasons)
