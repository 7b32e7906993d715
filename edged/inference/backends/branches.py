"""Runs a branch of the detection head only on the cells that the decoder needs."""

from collections.abc import Sequence
from functools import cached_property, lru_cache

import numpy as np

from edged.core.types import Array
from edged.inference.interpreter import TfliteInterpreter
from edged.inference.specs import BranchSpec
from edged.inference.tensors import OutputTensor

_OUTSIDE = -1  # the index of a cell outside the feature map
_BATCH_MULTIPLE = 8  # fewer distinct shapes mean fewer reshapes
_MAX_BATCH_SIZE = 128  # keeps the gathered patches in the CPU cache
# The overhead of a sparse stage, as the number of multiplications that take as long.
_STAGE_OVERHEAD = 2_000_000
_GATHER_OVERHEAD = 16  # for each value of a patch
# The neighbors of a cell within this many logits of the threshold are computed, whatever the gate.
_NEIGHBOR_MARGIN = 2.0


@lru_cache(maxsize=64)
def _get_index_windows(height: int, width: int, kernel_size: int) -> Array:
    """Return the cell indices around each cell, as a (height, width, k, k) view."""
    indices = np.arange(height * width).reshape(height, width)
    padded = np.pad(indices, kernel_size // 2, constant_values=_OUTSIDE)
    return np.lib.stride_tricks.sliding_window_view(padded, (kernel_size, kernel_size))


def _find_neighbors(features: Array, cells: Array, kernel_size: int) -> Array:
    """Return the (cells, k, k) row-major indices around `cells` in (h, w, channels) `features`."""
    height, width, _ = features.shape
    neighbors: Array = _get_index_windows(height, width, kernel_size)[np.divmod(cells, width)]
    return neighbors


class _Stage:
    """Runs one graph of `graph.branches.split_into_stages`."""

    def __init__(self, content: bytes, runtime: str) -> None:
        self._interpreter = TfliteInterpreter(content, runtime)
        self._input_spec = self._interpreter.input_specs[0]
        self.output_spec = self._interpreter.output_specs[0]
        _, self.kernel_size, _, self.channel_count = self._input_spec.shape

    def compute_rows(self, input_rows: Array, patch_indices: Array) -> Array:
        """Return a raw output row for each (k, k) patch of indices into `input_rows`."""
        size, spec = self.kernel_size, self.output_spec
        output_rows = np.empty((len(patch_indices), spec.shape[3]), spec.dtype)
        for start in range(0, len(patch_indices), _MAX_BATCH_SIZE):
            indices = patch_indices[start : start + _MAX_BATCH_SIZE].reshape(-1, size)
            count = len(indices) // size
            batch_size = -(-count // _BATCH_MULTIPLE) * _BATCH_MULTIPLE
            shape = (1, batch_size * size, size, self.channel_count)
            batch = self._interpreter.get_input_tensor(shape)[0]
            input_rows.take(indices, 0, batch[: len(indices)], mode="clip")
            batch[: len(indices)][indices == _OUTSIDE] = self._input_spec.zero_point
            # Stale values would change the range by which a hybrid convolution quantizes.
            batch[len(indices) :] = self._input_spec.zero_point
            del batch
            output_rows[start : start + count] = self._interpreter.invoke()[0].raw[0, :count, 0]
        return output_rows


class DeferredBranch:
    """The interpreters of one branch: its stages, and the dense branch as a fallback."""

    def __init__(
        self, spec: BranchSpec, models: Sequence[bytes], runtime: str, thread_count: int = 1
    ) -> None:
        """`models` are the dense branch, and then its stages."""
        self.spec, self._runtime, self._thread_count = spec, runtime, thread_count
        self.stages = [_Stage(content, runtime) for content in models[1:]]
        self.gate_weights = np.array(spec.gate.weights if spec.gate else (), np.float32)
        self._dense_model = models[0]

    @cached_property
    def _dense_interpreter(self) -> TfliteInterpreter:
        return TfliteInterpreter(self._dense_model, self._runtime, self._thread_count)

    def make_lazy_output(self, features: OutputTensor) -> OutputTensor:
        """Return the branch's output for `features`, with its rows computed on demand."""
        output = BranchOutput(self, features.raw[0])
        find_rows = output.find_rows if self.spec.gate else None
        return features._replace(compute_rows=output.compute_rows, find_rows=find_rows)

    def compute_dense(self, features: Array) -> Array:
        """Return a raw output row for every cell of raw (height, width, channels) `features`."""
        self._dense_interpreter.get_input_tensor((1, *features.shape))[0] = features
        raw = self._dense_interpreter.invoke()[0].raw
        return raw.reshape(-1, raw.shape[3]).copy()


class BranchOutput:
    """The output of a branch for one inference. Each stage computes a cell at most once.

    Cells are row-major indices into `features`, which is raw and (height, width, channels).
    """

    def __init__(self, branch: DeferredBranch, features: Array) -> None:
        self._branch, self._features = branch, features
        self._cell_count = features.shape[0] * features.shape[1]
        # The input of each stage, and the output of the last.
        self._rows = [features.reshape(self._cell_count, -1)] + [
            np.empty((self._cell_count, stage.output_spec.shape[3]), stage.output_spec.dtype)
            for stage in branch.stages
        ]
        self._is_missing = np.ones((len(branch.stages), self._cell_count + 1), bool)
        self._is_missing[:, _OUTSIDE] = False

    def compute_rows(self, cells: Array, *, allow_dense: bool = True) -> Array:
        """Return the real values of `cells`, as (cells, channels)."""
        if self._is_missing[-1, cells].any():
            plan = self._plan_stages(cells)
            if allow_dense and self._is_dense_faster(plan):
                self._rows[-1] = self._branch.compute_dense(self._features)
                self._is_missing[-1] = False
            else:
                self._run_stages(plan)
        spec, raw = self._branch.stages[-1].output_spec, self._rows[-1][cells]
        return OutputTensor(raw, spec.scale, spec.zero_point).dequantize_values(raw)

    def find_rows(self, min_logit: float) -> Array:
        """Return the cells with a class logit of at least `min_logit`, in ascending order."""
        gate = self._branch.spec.gate
        assert gate
        features = self._rows[0].astype(np.float32, copy=False)
        estimates = np.einsum("nc,c->n", features, self._branch.gate_weights)  # no BLAS threads
        pending = np.flatnonzero(estimates >= min_logit - gate.margin - gate.bias)
        while len(pending):
            # The gate may pass only the edge of an object, so follow high logits outward.
            is_high = self.compute_rows(pending).max(axis=1) >= min_logit - _NEIGHBOR_MARGIN
            pending = self._select_missing(-1, _find_neighbors(self._features, pending[is_high], 3))
        cells = np.flatnonzero(~self._is_missing[-1, :-1])
        return cells[self.compute_rows(cells).max(axis=1) >= min_logit]

    def _select_missing(self, stage_index: int, cells: Array) -> Array:
        is_selected = np.zeros(self._cell_count + 1, bool)
        is_selected[cells] = True
        return np.flatnonzero(is_selected & self._is_missing[stage_index])

    def _plan_stages(self, cells: Array) -> list[tuple[Array, Array]]:
        """Return the cells that each stage must compute, and their (cells, k, k) patches."""
        plan = []
        for index, stage in reversed(list(enumerate(self._branch.stages))):
            missing_cells = self._select_missing(index, cells)
            cells = _find_neighbors(self._features, missing_cells, stage.kernel_size)
            plan.append((missing_cells, cells))
        return plan[::-1]

    def _is_dense_faster(self, plan: Sequence[tuple[Array, Array]]) -> bool:
        stages, cell_costs = self._branch.stages, self._branch.spec.stage_multiplications
        sparse_cost = sum(
            _STAGE_OVERHEAD
            + len(cells) * cell_cost
            + _GATHER_OVERHEAD * patches.size * stage.channel_count
            for stage, cell_cost, (cells, patches) in zip(stages, cell_costs, plan, strict=True)
        )
        return bool(_STAGE_OVERHEAD + self._cell_count * sum(cell_costs) < sparse_cost)

    def _run_stages(self, plan: Sequence[tuple[Array, Array]]) -> None:
        for index, (cells, patches) in enumerate(plan):
            stage = self._branch.stages[index]
            self._rows[index + 1][cells] = stage.compute_rows(self._rows[index], patches)
            self._is_missing[index, cells] = False
