"""op(GATHER(x, channel permutation)) -> GATHER(op(x)), until a CONV_2D's weights absorb it.

The GATHER is a channel shuffle in NHWC form, which XNNPACK does not run.
"""

import numpy as np

from edged.core.types import Array
from edged.graph import ops
from edged.graph.ir import Op, Tensor, make_constant
from edged.graph.pass_id import PassId
from edged.graph.passes.base import Mismatch, make_rule_pass
from edged.graph.patterns import is_channel_gather, match_axis_slice


def _match_permutation(tensor: Tensor) -> tuple[Tensor, Array]:
    """Return x and the indices with `tensor == x[..., indices]`; by default, the identity."""
    source, indices = tensor, np.arange(tensor.shape[-1])
    while (op := source.producer) and is_channel_gather(op):
        gathered = op.inputs[1].get_real_values()
        if not np.array_equal(np.sort(gathered), np.arange(op.inputs[0].shape[-1])):
            break
        source, indices = op.inputs[0], gathered[indices]
    return source, indices


def _reorder_constant(tensor: Tensor, indices: Array) -> Tensor:
    return make_constant(tensor.get_real_values()[..., np.argsort(indices)], np.float32)


def _select_channels(source: Tensor, indices: Array) -> Tensor:
    """Return `source[..., indices]` as contiguous slices, followed by a permutation."""
    sorted_indices = np.sort(indices)
    runs = np.split(sorted_indices, np.flatnonzero(np.diff(sorted_indices) > 1) + 1)
    slices = [ops.slice_axis(source, int(run[0]), int(run[-1]) + 1) for run in runs]
    return ops.gather_channels(ops.concatenate(slices), np.searchsorted(sorted_indices, indices))


def _fold_permutation(op: Op) -> Tensor | Mismatch | None:
    if not any(tensor.get_producer("GATHER") for tensor in op.inputs):
        return None
    if any(len(tensor.shape) != 4 for tensor in (op.inputs[0], op.output)):
        return Mismatch(f"this {op.kind} is not on a feature map")
    source, indices = _match_permutation(op.inputs[0])
    if op.kind == "CONCATENATION" and op.options.axis % 4 == 3 and not op.has_fused_activation:
        sources, permutations = zip(*map(_match_permutation, op.inputs), strict=True)
        offsets = np.cumsum([0, *map(len, permutations[:-1])])
        indices = np.concatenate(list(map(np.add, permutations, offsets)))
        return ops.gather_channels(op.clone_with_inputs(sources), indices)
    if source is op.inputs[0]:
        return Mismatch(f"the first input of this {op.kind} is not permuted")
    if channels := match_axis_slice(op, -1):
        return _select_channels(source, indices[channels.start : channels.stop])
    if op.kind == "PAD" and not op.inputs[1].get_real_values()[-1].any():
        return ops.gather_channels(op.clone_with_inputs([source, op.inputs[1]]), indices)
    if any(tensor.dtype != ops.FLOAT32 for tensor in op.inputs):
        return Mismatch(f"an input of this {op.kind} is not float32")
    if op.kind == "CONV_2D" and op.inputs[1].shape[-1] == len(indices):
        weights = _reorder_constant(op.inputs[1], indices)
        return op.clone_with_inputs([source, weights, *op.inputs[2:]])
    if op.kind == "DEPTHWISE_CONV_2D" and op.output.shape[-1] == len(indices):
        constants = [_reorder_constant(t, indices) if t.shape else t for t in op.inputs[1:]]
        return ops.gather_channels(op.clone_with_inputs([source, *constants]), indices)
    return Mismatch(f"this {op.kind} depends on the channel order")


PASS = make_rule_pass(PassId.FOLD_CHANNEL_PERMUTATIONS, _fold_permutation)
