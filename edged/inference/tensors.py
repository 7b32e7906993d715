"""Output tensors, and 2-D views of them with one row per candidate."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from edged.core.types import Array

_QUANTIZED_THRESHOLD_TOLERANCE = 1e-3  # in quantization steps; absorbs float rounding


class OutputTensor(NamedTuple):
    """One output of an inference, with its quantization parameters."""

    raw: Array  # in the tensor's dtype; may be a view that the next inference overwrites
    scale: float = 1.0
    zero_point: int = 0
    compute_rows: Callable[[Array], Array] | None = None  # row indices -> real values, on demand
    find_rows: Callable[[float], Array] | None = None  # replaces `find_rows_at_or_above`

    def dequantize_values(self, raw: Array) -> Array:
        """Return `raw`, which has this tensor's dtype, as real float32 values."""
        values = raw.astype(np.float32)
        if raw.dtype.kind != "f":
            values -= self.zero_point
            values *= self.scale
        return values


OutputTensors = Sequence[OutputTensor]


@dataclass(frozen=True)
class TensorView:
    """A (rows, columns) view of one output tensor. Its `len` is the column count."""

    output_index: int
    # Each step is (width, start, stop): reshape to rows of `width`, then slice the columns.
    steps: tuple[tuple[int, int, int], ...]
    channels_first: bool = False  # the tensor is (channels, cells), and is transposed first

    def __len__(self) -> int:
        _, start, stop = self.steps[-1]
        return stop - start

    def slice_columns(self, start: int, stop: int | None = None) -> TensorView:
        """Return the view of columns `start` to `stop` (default: the last)."""
        width, offset, end = self.steps[-1]
        step = (width, offset + start, end if stop is None else offset + stop)
        return TensorView(self.output_index, (*self.steps[:-1], step), self.channels_first)

    def reshape_rows(self, width: int) -> TensorView:
        """Return a view of the same values as rows of `width` columns."""
        return TensorView(self.output_index, (*self.steps, (width, 0, width)), self.channels_first)

    def get_raw_values(self, outputs: OutputTensors) -> Array:
        """Return the (rows, columns) values in the tensor's dtype."""
        values = outputs[self.output_index].raw
        if self.channels_first:
            values = values.reshape(self.steps[0][0], -1).T
        for width, start, stop in self.steps:
            values = values.reshape(-1, width)[:, start:stop]
        return values

    def get_real_values(self, outputs: OutputTensors, rows: Array | slice = slice(None)) -> Array:
        """Return the dequantized float32 values of `rows`."""
        output = outputs[self.output_index]
        if output.compute_rows and not isinstance(rows, slice):
            return output.compute_rows(rows)
        return output.dequantize_values(self.get_raw_values(outputs)[rows])

    def find_rows_at_or_above(self, outputs: OutputTensors, threshold: float) -> Array:
        """Return the indices of the rows that contain a real value of at least `threshold`.

        Compares in the tensor's dtype, so only the selected rows are ever dequantized.
        """
        output = outputs[self.output_index]
        if output.find_rows:
            return output.find_rows(threshold)
        values = self.get_raw_values(outputs)
        raw_threshold = threshold / output.scale + output.zero_point
        if values.dtype.kind != "f":
            raw_threshold = math.ceil(raw_threshold - _QUANTIZED_THRESHOLD_TOLERANCE)
        if self.channels_first:
            return np.flatnonzero(values.max(axis=1) >= raw_threshold)
        rows: Array = np.flatnonzero(values >= raw_threshold) // values.shape[1]
        if len(rows) > 1:
            is_first = np.ones(len(rows), bool)
            np.not_equal(rows[1:], rows[:-1], out=is_first[1:])
            rows = rows[is_first]
        return rows


def create_view(output_index: int, width: int, *, channels_first: bool = False) -> TensorView:
    """Return a view of a whole output as rows of `width` columns."""
    return TensorView(output_index, ((width, 0, width),), channels_first)
