"""Packs ROIs, each at its own scale, into one model input."""

import math
from dataclasses import dataclass

import numpy as np

from edged.core.boxes import compute_areas, compute_intersections, get_centers, get_sizes
from edged.core.detections import Detections
from edged.core.image import Image
from edged.core.types import Array, Size
from edged.inference.preprocess import PADDING_GRAY

_SLOT_ALIGNMENT_PX = 4
_MAX_CANDIDATE_WIDTHS = 6
_MIN_INPUT_SIDE_PX = 128  # as a square; a smaller input saves little, and has too little context
_MIN_SLOT_COVERAGE = 0.5  # of a box; one that spans several slots is an artifact of the mosaic
_ZOOM_STEP = 0.9
_MAX_FIXED_ZOOM = 1.5  # a fixed input costs the same however full it is, so ROIs are magnified


@dataclass(frozen=True)
class RoiMosaic:
    """ROIs and their positions in a model input."""

    input_size: Size
    rois: Array  # (n, 4) integer boxes in frame pixels
    slots: Array  # (n, 4) integer boxes in input pixels

    @property
    def scales(self) -> Array:
        """(n,) input pixels per frame pixel."""
        return np.asarray(np.sqrt(compute_areas(self.slots) / compute_areas(self.rois)))

    def render_input(self, image: Image) -> Array:
        """Return the (height, width, 3) input. Only the ROIs are converted to RGB."""
        rgb = np.full((self.input_size.height, self.input_size.width, 3), PADDING_GRAY, np.uint8)
        for roi, (left, top, right, bottom) in zip(
            self.rois.tolist(), self.slots.tolist(), strict=True
        ):
            slot_size = Size(right - left, bottom - top)
            rgb[top:bottom, left:right] = image.crop_rgb(tuple(roi), slot_size)
        return rgb

    def map_to_frame(self, detections: Detections) -> tuple[Detections, Array]:
        """Clip each box to the slot that contains most of it, and map it to frame pixels.

        Also returns the (n,) index of each box's ROI.
        """
        intersections = compute_intersections(detections.boxes[:, None], self.slots)
        areas = compute_areas(intersections)
        rows = np.flatnonzero(
            areas.max(axis=1) > _MIN_SLOT_COVERAGE * compute_areas(detections.boxes)
        )
        roi_indices = areas[rows].argmax(axis=1)
        rois, slots = self.rois[roi_indices], self.slots[roi_indices]
        corners: Array = intersections[rows, roi_indices].reshape(-1, 2, 2) - slots[:, None, :2]
        corners = corners * (get_sizes(rois) / get_sizes(slots))[:, None] + rois[:, None, :2]
        boxes = corners.reshape(-1, 4)
        return Detections(boxes, detections.scores[rows], detections.class_ids[rows]), roi_indices


def pack_fixed_input(rois: Array, scales: Array, frame_size: Size, input_size: Size) -> RoiMosaic:
    """Pack (n, 4) `rois` into `input_size`, with all (n,) `scales` adjusted to fill it."""
    sizes = get_sizes(rois) * scales[:, None]
    area_zoom = math.sqrt(math.prod(input_size) / sizes.prod(axis=1).sum())
    zoom = min(_MAX_FIXED_ZOOM, area_zoom, *np.divide(input_size, sizes.max(axis=0)))
    while True:
        slots = _arrange_slots(_align_sizes(np.minimum(sizes * zoom, input_size)), input_size.width)
        if slots[:, 3].max() <= input_size.height:
            return _create_mosaic(rois, scales * zoom, slots, frame_size, input_size)
        zoom *= _ZOOM_STEP


def pack_dynamic_input(
    rois: Array, scales: Array, frame_size: Size, size_multiple: int, max_pixels: int
) -> RoiMosaic:
    """Pack (n, 4) `rois` at (n,) `scales` into the smallest input, of at most `max_pixels`."""

    def round_up_length(length: float) -> int:
        return math.ceil(length / size_multiple) * size_multiple

    sizes = _align_sizes(get_sizes(rois) * scales[:, None])
    widths = [width for width, _ in sizes]
    min_width = round_up_length(max(*widths, 0.7 * math.sqrt(sum(map(math.prod, sizes)))))
    max_width = max(round_up_length(sum(widths)), min_width)
    layouts = []
    for width in range(min_width, max_width + 1, size_multiple)[:_MAX_CANDIDATE_WIDTHS]:
        slots = _arrange_slots(sizes, width)
        layouts.append((Size(width, round_up_length(slots[:, 3].max())), slots))
    input_size, slots = min(layouts, key=lambda layout: math.prod(layout[0]))
    if math.prod(input_size) < _MIN_INPUT_SIDE_PX**2 < max_pixels:
        input_size = Size(*(round_up_length(max(side, _MIN_INPUT_SIDE_PX)) for side in input_size))
    if math.prod(input_size) <= max_pixels:
        return _create_mosaic(rois, scales, slots, frame_size, input_size)
    max_cells = max(max_pixels // size_multiple**2, 1)
    columns = min(
        max(round(math.sqrt(max_cells * input_size.width / input_size.height)), 1), max_cells
    )
    input_size = Size(columns * size_multiple, max_cells // columns * size_multiple)
    return pack_fixed_input(rois, scales, frame_size, input_size)


def _align_sizes(sizes: Array) -> list[list[int]]:
    units = np.maximum(sizes // _SLOT_ALIGNMENT_PX, 1).astype(int)
    return list((units * _SLOT_ALIGNMENT_PX).tolist())


def _arrange_slots(sizes: list[list[int]], strip_width: int) -> Array:
    """Return (n, 4) slots of `sizes` in a vertical strip: skyline packing, tallest first."""
    skyline: list[tuple[int, int, int]] = []  # left, right, bottom
    slots = [(0, 0, 0, 0)] * len(sizes)
    for index in sorted(range(len(sizes)), key=lambda index: -sizes[index][1]):
        width, height = sizes[index]
        top, left = min(
            (max([y for x0, x1, y in skyline if x0 < x + width and x < x1], default=0), x)
            for x in (0, *(right for _, right, _ in skyline))
            if x + width <= strip_width
        )
        slots[index] = left, top, left + width, top + height
        skyline.append((left, left + width, top + height))
    return np.array(slots)


def _create_mosaic(
    rois: Array, scales: Array, slots: Array, frame_size: Size, input_size: Size
) -> RoiMosaic:
    """Grow the slots into the free space, and each ROI with its slot: context costs nothing."""
    grown = slots.tolist()
    max_sizes = np.maximum(np.outer(scales, frame_size), 2).astype(int).tolist()
    for axis in (0, 1):
        other_axis = 1 - axis
        for slot, max_size in zip(grown, max_sizes, strict=True):
            obstacles = (
                other[axis]
                for other in grown
                if other[axis] > slot[axis]
                and other[other_axis] < slot[other_axis + 2]
                and slot[other_axis] < other[other_axis + 2]
            )
            length = min(min(obstacles, default=input_size[axis]) - slot[axis], max_size[axis])
            slot[axis + 2] = slot[axis] + length // 2 * 2  # YUV conversion needs even sizes
    slots = np.array(grown)
    sizes = np.maximum(get_sizes(slots) / scales[:, None], get_sizes(rois))
    sizes = np.ceil(sizes).clip(1, frame_size)
    top_left = (get_centers(rois) - sizes / 2).round().clip(0, frame_size - sizes)
    return RoiMosaic(input_size, np.hstack([top_left, top_left + sizes]).astype(int), slots)
