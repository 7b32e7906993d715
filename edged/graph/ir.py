"""A TFLite graph as linked tensors and operators. A rewrite copies the graph it is given."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from edged.core.types import Array
from edged.graph.errors import GraphError


@dataclass(eq=False)
class Tensor:
    """A constant if it has `data`, else a graph input or the output of `producer`."""

    shape: tuple[int, ...]  # at the exported input size
    dtype: np.dtype[Any]
    quantization: Any = None  # schema.QuantizationParametersT, if the values are quantized
    data: Array | None = None
    producer: Op | None = field(default=None, repr=False)

    def clone_spec(self, shape: Sequence[int] | None = None) -> Tensor:
        """Return a new variable tensor with this dtype and quantization, and optionally `shape`."""
        return Tensor(self.shape if shape is None else tuple(shape), self.dtype, self.quantization)

    def get_producer(self, *kinds: str) -> Op | None:
        """Return the operator that computes this tensor, if it is one of `kinds`."""
        return self.producer if self.producer and self.producer.kind in kinds else None

    def get_real_values(self) -> Array:
        """Return a constant's dequantized values. Raises GraphError for a variable tensor."""
        if self.data is None:
            raise GraphError(f"a tensor of shape {self.shape} is computed; expected a constant")
        if self.quantization is None:
            return self.data
        broadcast_shape = [1] * self.data.ndim
        if len(self.quantization.scale) > 1:
            broadcast_shape[min(self.quantization.quantizedDimension, self.data.ndim - 1)] = -1
        scale = np.reshape(self.quantization.scale, broadcast_shape)
        zero_point = np.reshape(self.quantization.zeroPoint, broadcast_shape)
        if not zero_point.any() and self.data.itemsize == 1:  # the same result, without float64
            return np.asarray(self.data * scale.astype(np.float32))
        return np.asarray((self.data - zero_point) * scale, np.float32)


@dataclass(eq=False)
class Op:
    """An operator. Creating one makes it the producer of its outputs."""

    kind: str  # a builtin's name, such as CONV_2D, or a custom operator's
    inputs: list[Tensor]
    outputs: list[Tensor]
    options: Any = None  # one of the schema's ...OptionsT, or a custom operator's bytes
    version: int = 1

    def __post_init__(self) -> None:
        for output in self.outputs:
            output.producer = self

    @property
    def output(self) -> Tensor:
        """The first output."""
        return self.outputs[0]

    @property
    def has_fused_activation(self) -> bool:
        return bool(getattr(self.options, "fusedActivationFunction", 0))

    def clone_with_inputs(self, inputs: Sequence[Tensor], output: Tensor | None = None) -> Tensor:
        """Apply this operator to `inputs`, and return the new output."""
        outputs = [output or self.output.clone_spec()]
        return replace(self, inputs=list(inputs), outputs=outputs).output


# The placeholder for an omitted optional input, such as a bias.
OMITTED_INPUT = Tensor((), np.dtype(np.float32), data=np.zeros((), np.float32))


def make_constant(values: Any, dtype: Any = np.int32, quantization: Any = None) -> Tensor:
    """Return a constant tensor that contains `values` as `dtype`."""
    data = np.asarray(values, dtype)
    return Tensor(data.shape, data.dtype, quantization, data)


def add_op(kind: str, inputs: Sequence[Tensor], output: Tensor, options: Any = None) -> Tensor:
    """Create a single-output operator, and return `output`."""
    return Op(kind, list(inputs), [output], options).output


def make_options(name: str, **fields: Any) -> Any:
    """Return a schema options object, for example `make_options("Softmax", beta=1.0)`."""
    return getattr(schema, f"{name}OptionsT")(**fields)


def make_quantization(scale: Any, zero_point: Any, axis: int = 0) -> Any:
    """Return quantization parameters: per tensor for scalars, else per index of `axis`."""
    return schema.QuantizationParametersT(
        scale=np.atleast_1d(scale).astype(np.float32),
        zeroPoint=np.atleast_1d(zero_point).astype(np.int64),
        quantizedDimension=axis,
    )


def collect_ancestor_ops(
    tensors: Iterable[Tensor], is_boundary: Callable[[Tensor], bool] = lambda _: False
) -> list[Op]:
    """Return the operators that compute `tensors` from the boundary, in topological order."""
    ordered_ops: list[Op] = []
    visited_ops: set[Op] = set()
    stack: list[Tensor | Op] = [*reversed(list(tensors))]
    while stack:
        item = stack.pop()
        if isinstance(item, Op):
            ordered_ops.append(item)
        elif item.producer and item.producer not in visited_ops and not is_boundary(item):
            visited_ops.add(item.producer)
            stack += [item.producer, *reversed(item.producer.inputs)]
    return ordered_ops


@dataclass(frozen=True)
class Graph:
    """The operators between `inputs` and `outputs`. It may be a part of a larger graph."""

    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]

    def list_ops(self) -> list[Op]:
        """Return the operators in topological order."""
        return collect_ancestor_ops(self.outputs, set(self.inputs).__contains__)

    def rewrite_ops(
        self,
        rewrite_op: Callable[[Op], Tensor | list[Tensor] | None],
        inputs: Sequence[Tensor] | None = None,
        input_replacements: Sequence[Tensor] | None = None,
    ) -> Graph:
        """Return a copy with `rewrite_op` applied to each operator in topological order.

        `rewrite_op` receives a copy of the operator, with its inputs already rewritten. It returns
        the replacement for the first output, a list for all outputs, or None to keep that copy.

        The new graph has `inputs`. `input_replacements`, computed from them, replace the old
        inputs; by default, `inputs` themselves do.
        """
        inputs = inputs or [tensor.clone_spec() for tensor in self.inputs]
        copies = dict(zip(self.inputs, input_replacements or inputs, strict=True))
        for op in self.list_ops():
            op_copy = replace(
                op,
                inputs=[copies.get(tensor, tensor) for tensor in op.inputs],
                outputs=[tensor.clone_spec() for tensor in op.outputs],
            )
            replacement = rewrite_op(op_copy)
            copies.update(zip(op.outputs, op_copy.outputs, strict=True))
            if isinstance(replacement, list):
                copies.update(zip(op.outputs, replacement, strict=True))
            elif replacement is not None:
                copies[op.output] = replacement
        return Graph(inputs, [copies.get(tensor, tensor) for tensor in self.outputs])
