"""The reference position and size of each candidate.

An anchor array is (candidates, 6), in input pixels: the center of the candidate's grid cell, the
cell's width and height, and the anchor box's width and height.
"""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from edged.core.types import Array, Size

FloatSize = tuple[float, float]  # width, height
CENTER, CELL_SIZE, ANCHOR_SIZE = np.s_[:, 0:2], np.s_[:, 2:4], np.s_[:, 4:6]
UNIT_ANCHOR: FloatSize = (1.0, 1.0)
_PRIOR_SIDE_IN_CELLS = 4  # the usual anchor scale of the SSD family


@dataclass(frozen=True)
class PyramidLevel:
    """One level of a feature pyramid. Each cell has one candidate per anchor size."""

    cell_size: FloatSize  # in input pixels
    anchor_sizes: tuple[FloatSize, ...] = (UNIT_ANCHOR,)  # in input pixels

    def get_grid_shape(self, input_size: Size) -> tuple[int, int]:
        """Return the number of rows and columns of cells."""
        width, height = self.cell_size
        return (
            math.ceil(input_size.height / height - 1e-6),
            math.ceil(input_size.width / width - 1e-6),
        )

    def count_candidates(self, input_size: Size) -> int:
        """Return the number of cells times the number of anchor sizes."""
        return math.prod(self.get_grid_shape(input_size)) * len(self.anchor_sizes)


@dataclass(frozen=True)
class AnchorGrid:
    """Anchors on regular grids, which exist for any input size."""

    levels: tuple[PyramidLevel, ...]
    anchor_major: bool = False  # all cells of one anchor size, then those of the next

    def get_anchors(self, input_size: Size) -> Array:
        """Return the anchor array. It is cached, so do not modify it."""
        return _compute_grid_anchors(self, input_size)


@lru_cache(maxsize=256)
def _compute_grid_anchors(grid: AnchorGrid, input_size: Size) -> Array:
    arrays = []
    for level in grid.levels:
        rows, columns = np.indices(level.get_grid_shape(input_size)).reshape(2, -1, 1)
        anchors = np.empty((len(rows), len(level.anchor_sizes), 6), np.float32)
        anchors[..., 0] = (columns + 0.5) * level.cell_size[0]
        anchors[..., 1] = (rows + 0.5) * level.cell_size[1]
        anchors[..., 2:4], anchors[..., 4:6] = level.cell_size, level.anchor_sizes
        arrays.append((anchors.swapaxes(0, 1) if grid.anchor_major else anchors).reshape(-1, 6))
    return np.concatenate(arrays)


@dataclass(frozen=True)
class PriorBoxes:
    """An explicit list of anchors for one input size, as in the SSD family."""

    boxes: tuple[tuple[float, float, float, float], ...]  # cxcywh, in input pixels

    def get_anchors(self, _input_size: Size) -> Array:
        """Return the anchor array. It is cached, so do not modify it."""
        return self._anchors

    @cached_property
    def _anchors(self) -> Array:
        boxes = np.array(self.boxes, np.float32)
        cell_side = np.sqrt(boxes[:, 2:].prod(axis=1, keepdims=True)) / _PRIOR_SIDE_IN_CELLS
        return np.hstack([boxes[:, :2], cell_side, cell_side, boxes[:, 2:]])
