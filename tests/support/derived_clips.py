"""Clips derived from the corpus, with other frame sizes, object sizes and conditions."""

from dataclasses import replace
from functools import cache

import cv2
import numpy as np

from edged.config.camera import CameraConfig
from edged.core.boxes import clip_boxes, compute_areas
from tests.support import corpus
from tests.support.clips import CORPUS_CLIPS, PETS

_FRAME_RANGE = (300, 450)  # of PETS; `wide_view` has the first 300 frames
_MIN_VISIBLE_RATIO = 0.1  # of a box; a person who is further outside the frame is not labelled


@cache
def _read_background(size):
    """Return the empty street of `street_brightens`, resized."""
    clip = CORPUS_CLIPS["street_brightens"]
    image = next(
        clip.read_frames(CameraConfig(source=str(corpus.get_video_path(clip.video))))
    ).image
    return cv2.resize(image.to_rgb(image.size), size)


def _drop_hidden_boxes(boxes, size):
    clipped = clip_boxes(boxes, size)
    return np.where(
        (compute_areas(clipped) > _MIN_VISIBLE_RATIO * compute_areas(boxes))[:, None],
        clipped,
        np.nan,
    )


def make_inset_clip(size, scale, offset):
    """Return PETS, scaled and pasted at `offset` on a still frame of `size`. It may overhang."""
    matrix = np.array([[scale, 0, offset[0]], [0, scale, offset[1]]], float)

    def transform_image(rgb, _):
        background = _read_background(size).copy()
        return cv2.warpAffine(rgb, matrix, size, background, borderMode=cv2.BORDER_TRANSPARENT)

    def transform_boxes(boxes, _):
        return _drop_hidden_boxes(boxes * scale + [*offset] * 2, size)

    return replace(
        PETS,
        frame_range=_FRAME_RANGE,
        transform_image=transform_image,
        transform_boxes=transform_boxes,
    )


def darken_image(rgb, index, brightness=0.08, noise_std=2):
    cv2.setRNGSeed(index)
    noise = cv2.randn(np.empty(rgb.shape, np.float32), (4,) * 3, (noise_std,) * 3)
    return cv2.addWeighted(rgb, brightness, noise, 1, 0, dtype=cv2.CV_8U)


def add_rain(rgb, index, streak_count=400):
    rng, streaks = np.random.default_rng(index), np.zeros_like(rgb)
    for x, y in rng.integers(0, rgb.shape[1::-1], (streak_count, 2)).tolist():
        cv2.line(streaks, (x, y), (x + 8, y + 40), (70, 70, 70), 2)
    return cv2.add(rgb, streaks)


def _get_shake_offset(index):
    return np.random.default_rng(index).integers(-5, 6, 2)


def shake_image(rgb, index):
    matrix = np.column_stack([np.eye(2), _get_shake_offset(index)])
    return cv2.warpAffine(rgb, matrix, rgb.shape[1::-1], borderMode=cv2.BORDER_REFLECT)


def make_still_clip(clip, index):
    """Return one frame of `clip`, repeated: objects that are there from start-up and never move."""
    images = {}

    def transform_image(rgb, frame_index):
        if not images:
            images[0] = clip.transform_image(rgb, index) if clip.transform_image else rgb
        return images[0]

    return replace(
        clip,
        frame_range=(index, index + 100),
        transform_image=transform_image,
        label_frame_index=index,
    )


_WIDE_VIEW = replace(CORPUS_CLIPS["wide_view"], frame_range=(0, 150))
_PETS = replace(PETS, frame_range=_FRAME_RANGE)
_4K = make_inset_clip((3840, 2160), 1, (1900, 900))
DERIVED_CLIPS = {
    "4k": _4K,
    "720p_tiny": make_inset_clip((1280, 720), 0.5, (500, 300)),
    "portrait": make_inset_clip((1080, 1920), 1.4, (0, 700)),
    "1080p_medium": make_inset_clip((1920, 1080), 2.5, (0, -200)),
    "large_crowd": replace(make_inset_clip((1280, 720), 4, (-1300, -500)), frame_range=(100, 250)),
    "very_large_crowd": replace(
        make_inset_clip((1280, 720), 7, (-2700, -1000)), frame_range=(100, 250)
    ),
    "dark": replace(_PETS, transform_image=darken_image),
    "dark_wide": replace(_WIDE_VIEW, transform_image=darken_image),
    "rain": replace(_WIDE_VIEW, transform_image=add_rain),
    "shake": replace(
        _WIDE_VIEW,
        transform_image=shake_image,
        transform_boxes=lambda boxes, index: boxes + np.tile(_get_shake_offset(index), 2),
    ),
    "still_1080p": make_still_clip(_WIDE_VIEW, 180),
    "still_4k": make_still_clip(_4K, 320),
    "still_pets": make_still_clip(PETS, 700),
}
