"""Verifies an optimized graph against the exported one, by running both."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from edged.core.types import Array, Size
from edged.graph.dequantization import dequantize_graph
from edged.graph.ir import Graph
from edged.graph.serialization import serialize_graph
from edged.inference.interpreter import TfliteInterpreter
from edged.inference.specs import InputSpec, TensorSpec
from edged.models.analysis.probe import make_probe_input

FLOAT_TOLERANCE = 1e-3  # of `compute_relative_error`, between equivalent float graphs
_MAX_QUANTIZATION_ERROR_RATIO = 1.5  # the optimized graph's error over the exported graph's


def run_probe(
    graph: Graph, input_spec: InputSpec, runtime: str, input_size: Size | None = None
) -> list[Array]:
    """Return the dequantized outputs of `graph` for the synthetic probe image."""
    interpreter = TfliteInterpreter(serialize_graph(graph), runtime)
    outputs = interpreter.run_inference([make_probe_input(input_spec, input_size)])
    return [output.dequantize_values(output.raw) for output in outputs]


def compute_relative_error(actual: Sequence[Array], expected: Sequence[Array]) -> float:
    """Return the largest mean absolute error of an output, in its standard deviations."""
    with np.errstate(all="ignore"):
        errors = [
            np.abs(values - reference).mean() / (reference.std() + 1e-6)
            for values, reference in zip(actual, expected, strict=True)
        ]
    return float(np.nan_to_num(np.max(errors), nan=np.inf, posinf=np.inf))


def adapt_input_spec(input_spec: InputSpec, graph: Graph) -> InputSpec:
    """Return `input_spec` for a rewritten `graph`, whose input may be NHWC or dequantized."""
    tensor = graph.inputs[0]
    if tensor.dtype.kind == "f":
        return replace(input_spec, tensor=TensorSpec(tensor.shape, tensor.dtype.name))
    return replace(input_spec, tensor=replace(input_spec.tensor, shape=tensor.shape))


class EquivalenceVerifier:
    """Compares rewritten graphs with `graph`, which it runs at most once in each precision."""

    def __init__(self, graph: Graph, input_spec: InputSpec, runtime: str) -> None:
        self._graph, self._input_spec, self._runtime = graph, input_spec, runtime

    def _run_graph(self, graph: Graph) -> list[Array]:
        return run_probe(graph, adapt_input_spec(self._input_spec, graph), self._runtime)

    @cached_property
    def _exported_outputs(self) -> list[Array]:
        return self._run_graph(self._graph)

    @cached_property
    def _float_outputs(self) -> list[Array]:
        return self._run_graph(dequantize_graph(self._graph))

    def verify_equivalence(self, graph: Graph) -> bool:
        """Return whether `graph` computes the same function, apart from rounding."""
        try:
            outputs = self._run_graph(graph)
            if compute_relative_error(outputs, self._exported_outputs) < FLOAT_TOLERANCE:
                return True
        except (RuntimeError, ValueError):
            return False
        # A pass that moves a quantization step exceeds that tolerance. Then the graphs must be
        # equal in float32, and the quantization error must be comparable to the file's.
        if not self.verify_float_equivalence(dequantize_graph(graph)):
            return False
        old_error = compute_relative_error(self._exported_outputs, self._float_outputs)
        new_error = compute_relative_error(outputs, self._float_outputs)
        return new_error < _MAX_QUANTIZATION_ERROR_RATIO * old_error + FLOAT_TOLERANCE

    def can_run_float_graph(self) -> bool:
        """Return whether the runtime accepts the dequantized file, and its outputs are finite."""
        try:
            return all(np.isfinite(values).all() for values in self._float_outputs)
        except (RuntimeError, ValueError):
            return False

    def verify_float_equivalence(self, float_graph: Graph) -> bool:
        """Return whether `float_graph` computes the same function as the dequantized file."""
        try:
            expected = self._float_outputs
            return compute_relative_error(self._run_graph(float_graph), expected) < FLOAT_TOLERANCE
        except (RuntimeError, ValueError):
            return False


def verify_dynamic_shape(graph: Graph, input_spec: InputSpec, runtime: str) -> bool:
    """Return whether, at another input shape, each output's size scales with the input's."""
    input_size = Size(3 * input_spec.size_multiple, 2 * input_spec.size_multiple)
    try:
        outputs = run_probe(graph, input_spec, runtime, input_size)
    except (RuntimeError, ValueError):
        return False
    area_ratio = math.prod(input_size) / math.prod(input_spec.size)
    return all(
        np.isclose(values.size, math.prod(tensor.shape) * area_ratio) and np.isfinite(values).all()
        for values, tensor in zip(outputs, graph.outputs, strict=True)
    )
