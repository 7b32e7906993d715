"""The passes that let a ShuffleNet backbone with a bilinear neck run at any input shape."""

import numpy as np
import pytest

from edged.graph import ops
from edged.graph.ir import Graph, Op, Tensor, add_op, make_constant, make_options
from edged.graph.passes import bilinear_resize, channel_permutations, transposes
from edged.graph.patterns import TO_NCHW, TO_NHWC
from edged.graph.serialization import serialize_graph
from edged.graph.shapes import find_static_shape_op
from edged.inference.interpreter import LITERT_PACKAGE, TfliteInterpreter


def convolve_randomly(features, generator):
    channel_count = features.shape[-1]
    weights = generator.normal(size=(channel_count, 1, 1, channel_count)) / channel_count
    bias = make_constant(generator.normal(size=channel_count), np.float32)
    return ops.convolve(features, make_constant(weights, np.float32), bias)


def build_shuffle_graph(height, width):
    generator = np.random.default_rng(0)
    image = Tensor((1, height, width, 12), ops.FLOAT32)
    features = ops.transpose(image, TO_NCHW)
    for _ in range(3):
        groups = ops.transpose(ops.reshape(features, (1, 2, 6, height, width)), (0, 2, 1, 3, 4))
        shuffled = ops.reshape(groups, (1, -1, height, width))
        halves = [image.clone_spec((1, 6, height, width)) for _ in range(2)]
        inputs = [shuffled, make_constant([6, 6]), make_constant(1)]
        Op("SPLIT_V", inputs, halves, make_options("SplitV", numSplits=2))
        branch = convolve_randomly(ops.transpose(halves[1], TO_NHWC), generator)
        features = ops.concatenate([halves[0], ops.transpose(branch, TO_NCHW)], axis=1)
    return Graph([image], [convolve_randomly(ops.transpose(features, TO_NHWC), generator)])


def build_resize_graph(height, width, factor, has_half_pixel_centers=True):
    image = Tensor((1, height, width, 12), ops.FLOAT32)
    size = (int(height * factor), int(width * factor))
    options = make_options("ResizeBilinear", halfPixelCenters=has_half_pixel_centers)
    output = image.clone_spec((1, *size, 12))
    return Graph(
        [image], [add_op("RESIZE_BILINEAR", [image, make_constant(size)], output, options)]
    )


def assert_equivalent(graph, reference):
    values = np.random.default_rng(1).normal(size=reference.inputs[0].shape).astype(np.float32)
    actual, expected = (
        TfliteInterpreter(serialize_graph(item), LITERT_PACKAGE).run_inference([values])[0].raw
        for item in (graph, reference)
    )
    np.testing.assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize("size", [(8, 8), (6, 10)])
def test_channel_shuffles_fold_into_weights(size):
    graph = transposes.PASS.transform_graph(build_shuffle_graph(8, 8)).graph
    graph = channel_permutations.PASS.transform_graph(graph).graph
    assert {op.kind for op in graph.list_ops()} == {"STRIDED_SLICE", "CONCATENATION", "CONV_2D"}
    assert_equivalent(graph, build_shuffle_graph(*size))


@pytest.mark.parametrize("size", [(8, 8), (6, 10)])
@pytest.mark.parametrize("factor", [0.5, 2])
def test_bilinear_resize_runs_at_any_shape(size, factor):
    graph = bilinear_resize.PASS.transform_graph(build_resize_graph(8, 8, factor)).graph
    assert find_static_shape_op(graph) is None
    assert_equivalent(graph, build_resize_graph(*size, factor))


@pytest.mark.parametrize(("factor", "has_half_pixel_centers"), [(3, True), (2, False)])
def test_other_bilinear_resizes_are_unchanged(factor, has_half_pixel_centers):
    graph = build_resize_graph(8, 8, factor, has_half_pixel_centers)
    assert bilinear_resize.PASS.transform_graph(graph).match_count == 0
