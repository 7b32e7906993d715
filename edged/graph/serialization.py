"""Conversion between the bytes of a `.tflite` file and a Graph."""

from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from edged.graph.errors import GraphError
from edged.graph.ir import OMITTED_INPUT, Graph, Op, Tensor

_KINDS_BY_CODE = {
    code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()
}
_TYPE_NAMES = ("FLOAT32", "FLOAT16", "INT8", "UINT8", "INT16", "INT32", "INT64", "BOOL")
_DTYPES_BY_CODE = {getattr(schema.TensorType, name): np.dtype(name.lower()) for name in _TYPE_NAMES}
_CODES_BY_DTYPE = {dtype: code for code, dtype in _DTYPES_BY_CODE.items()}
_MAX_DEPRECATED_BUILTIN_CODE = 127  # that field is one signed byte
_SCHEMA_VERSION = 3
_BUFFER_ALIGNMENT_BYTES = 16
_MAX_TENSOR_OVERHEAD_BYTES = 1024  # an estimate; the builder doubles its buffer if it is too small
# XNNPACK then computes in half precision if the CPU has the instructions.
_FP16_METADATA = ("reduced_precision_support", b"fp16accfp16")


class _AlignedBuffer(schema.BufferT):  # type: ignore[misc]
    """The format requires aligned weights, but its generated Python code does not align them."""

    def Pack(self, builder: Any) -> Any:  # noqa: N802
        builder.Prep(_BUFFER_ALIGNMENT_BYTES, len(self.data))
        return super().Pack(builder)


def parse_graph(content: bytes) -> Graph:
    """Return the main subgraph of a `.tflite` file."""
    model = schema.ModelT.InitFromPackedBuf(content, 0)
    subgraph = model.subgraphs[0]
    tensors = [_parse_tensor(tensor, model, content) for tensor in subgraph.tensors]
    for operator in subgraph.operators or []:
        code = model.operatorCodes[operator.opcodeIndex]
        kind = _KINDS_BY_CODE[max(code.builtinCode, code.deprecatedBuiltinCode)]
        custom_options = None
        if kind == "CUSTOM":
            kind, custom_options = code.customCode.decode(), _to_bytes(operator.customOptions)
        Op(
            kind,
            [tensors[index] if index >= 0 else OMITTED_INPUT for index in operator.inputs],
            [tensors[index] for index in operator.outputs],
            operator.builtinOptions or custom_options,
            code.version,
        )
    return Graph(
        [tensors[index] for index in subgraph.inputs],
        [tensors[index] for index in subgraph.outputs],
    )


def _to_bytes(vector: Any) -> bytes:
    return b"" if vector is None else bytes(vector)


def _parse_tensor(tensor: Any, model: Any, content: bytes) -> Tensor:
    if tensor.type not in _DTYPES_BY_CODE or tensor.sparsity or tensor.isVariable:
        raise GraphError(f"tensor {tensor.name!r} is sparse, stateful or of an unsupported type")
    dtype = _DTYPES_BY_CODE[tensor.type]
    shape = () if tensor.shape is None else tuple(map(int, tensor.shape))
    buffer = model.buffers[tensor.buffer]
    # Newer exporters append the weights to the flatbuffer, and store their offsets.
    offset = buffer.offset
    raw = content[offset : offset + buffer.size] if offset > 1 else _to_bytes(buffer.data)
    has_scale = tensor.quantization and tensor.quantization.scale is not None
    is_quantized = has_scale and len(tensor.quantization.scale) and dtype.kind in "iu"
    data = np.frombuffer(raw, dtype).reshape(shape) if raw else None
    return Tensor(shape, dtype, tensor.quantization if is_quantized else None, data)


def count_weight_bytes(graph: Graph) -> int:
    """Return the size of all constants."""
    tensors = {tensor for op in graph.list_ops() for tensor in op.inputs}
    return sum(tensor.data.nbytes for tensor in tensors if tensor.data is not None)


def serialize_graph(graph: Graph, *, allow_fp16: bool = False) -> bytes:
    """Return `graph` as a `.tflite` file, without its original names, signatures or metadata."""
    ops = graph.list_ops()
    op_tensors = (tensor for op in ops for tensor in op.inputs + op.outputs)
    used_tensors = dict.fromkeys([*graph.inputs, *op_tensors, *graph.outputs])
    tensors = [tensor for tensor in used_tensors if tensor is not OMITTED_INPUT]
    indices = {tensor: index for index, tensor in enumerate(tensors)} | {OMITTED_INPUT: -1}
    codes = list(dict.fromkeys((op.kind, op.version) for op in ops))
    buffers = [schema.BufferT()]  # by convention, buffer 0 is empty
    subgraph = schema.SubGraphT(
        tensors=[_serialize_tensor(tensor, indices[tensor], buffers) for tensor in tensors],
        inputs=[indices[tensor] for tensor in graph.inputs],
        outputs=[indices[tensor] for tensor in graph.outputs],
        operators=[_serialize_op(op, codes.index((op.kind, op.version)), indices) for op in ops],
    )
    model = schema.ModelT(
        version=_SCHEMA_VERSION,
        operatorCodes=[_serialize_operator_code(*code) for code in codes],
        subgraphs=[subgraph],
        buffers=buffers,
    )
    if allow_fp16:
        name, value = _FP16_METADATA
        model.metadata = [schema.MetadataT(name=name, buffer=len(buffers))]
        buffers.append(_AlignedBuffer(data=np.frombuffer(value, np.uint8)))
    builder = flatbuffers.Builder(
        count_weight_bytes(graph) + _MAX_TENSOR_OVERHEAD_BYTES * len(tensors)
    )
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(memoryview(builder.Bytes)[builder.Head() :])  # `Output` would copy it twice


def _serialize_tensor(tensor: Tensor, index: int, buffers: list[Any]) -> Any:
    """Also appends a constant's data to `buffers`."""
    if tensor.data is not None:
        buffers.append(_AlignedBuffer(data=tensor.data.ravel().view(np.uint8)))
    return schema.TensorT(
        shape=np.array(tensor.shape, np.int32),
        type=_CODES_BY_DTYPE[tensor.dtype],
        buffer=0 if tensor.data is None else len(buffers) - 1,
        name=f"t{index}",
        quantization=tensor.quantization,
    )


def _serialize_op(op: Op, code_index: int, tensor_indices: dict[Tensor, int]) -> Any:
    operator = schema.OperatorT(
        opcodeIndex=code_index,
        inputs=[tensor_indices[tensor] for tensor in op.inputs],
        outputs=[tensor_indices[tensor] for tensor in op.outputs],
    )
    if isinstance(op.options, bytes):
        operator.customOptions = np.frombuffer(op.options, np.uint8)
    elif op.options is not None:
        options_name = type(op.options).__name__.removesuffix("T")
        operator.builtinOptions = op.options
        operator.builtinOptionsType = getattr(schema.BuiltinOptions, options_name)
    return operator


def _serialize_operator_code(kind: str, version: int) -> Any:
    code = getattr(schema.BuiltinOperator, kind, schema.BuiltinOperator.CUSTOM)
    return schema.OperatorCodeT(
        builtinCode=code,
        deprecatedBuiltinCode=min(code, _MAX_DEPRECATED_BUILTIN_CODE),
        customCode=kind if code == schema.BuiltinOperator.CUSTOM else None,
        version=version,
    )
