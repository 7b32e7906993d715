"""A rendered street with people, cars and dogs: the demo's source and its model's training data."""

import itertools
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from math import sin

import cv2
import numpy as np

from edged.core.image import RgbImage
from edged.core.types import Array, Box, Size
from edged.sources.base import LazyFrame

FRAME_SIZE, FPS = Size(960, 540), 10
LABELS = ("person", "car", "dog")
PERSON, CAR, DOG = range(3)
_ASPECT_RATIOS = (0.4, 2.4, 1.4)  # width / height, by class id
_DARK_GRAY = (30, 30, 35)

Color = tuple[int, int, int]  # RGB


@dataclass(frozen=True)
class Sprite:
    """One object of the scene. Lengths are in pixels."""

    class_id: int
    x: float  # of its center
    bottom_y: float
    height: float
    color: Color
    heading: int = 1  # 1 faces right, -1 left

    @property
    def box(self) -> Box:
        half_width = self.height * _ASPECT_RATIOS[self.class_id] / 2
        return self.x - half_width, self.bottom_y - self.height, self.x + half_width, self.bottom_y


class _Painter:
    """Draws in sprite coordinates: (0, 0) is the rear top corner, (1, 1) the front bottom."""

    def __init__(self, rgb: Array, sprite: Sprite) -> None:
        self._rgb, self._sprite = rgb, sprite

    def _to_pixels(self, x: float, y: float) -> tuple[int, int]:
        left, top, right, bottom = self._sprite.box
        x = x if self._sprite.heading > 0 else 1 - x
        return round(left + x * (right - left)), round(top + y * (bottom - top))

    def draw_polygon(self, color: Color, *vertices: tuple[float, float]) -> None:
        points = np.array([self._to_pixels(*vertex) for vertex in vertices], np.int32)
        cv2.fillPoly(self._rgb, [points], color, cv2.LINE_AA)

    def draw_leg(self, color: Color, x: float, top: float, shear: float, width: float) -> None:
        self.draw_polygon(color, (x, top), (x + width, top), (x + width + shear, 1), (x + shear, 1))

    def draw_circle(self, color: Color, x: float, y: float, radius: float) -> None:
        radius_px = round(radius * self._sprite.height)
        cv2.circle(self._rgb, self._to_pixels(x, y), radius_px, color, -1, cv2.LINE_AA)


def _draw_person(painter: _Painter, color: Color, stride: float) -> None:
    painter.draw_leg((40, 50, 90), 0.22, 0.55, 0.2 * stride, 0.26)
    painter.draw_leg((30, 40, 70), 0.52, 0.55, -0.2 * stride, 0.26)
    painter.draw_polygon(color, (0.15, 0.2), (0.85, 0.2), (1, 0.58), (0, 0.58))
    painter.draw_circle((225, 175, 140), 0.5, 0.1, 0.1)


def _draw_car(painter: _Painter, color: Color, _stride: float) -> None:
    roof = (0.12, 0.38), (0.24, 0), (0.62, 0), (0.78, 0.38)
    painter.draw_polygon(color, (0, 0.42), *roof, (1, 0.48), (1, 0.82), (0, 0.82))
    painter.draw_polygon((190, 220, 240), (0.19, 0.38), (0.27, 0.09), (0.6, 0.09), (0.71, 0.38))
    for axle_x in (0.22, 0.78):
        painter.draw_circle(_DARK_GRAY, axle_x, 0.8, 0.2)
        painter.draw_circle((170, 170, 175), axle_x, 0.8, 0.08)


def _draw_dog(painter: _Painter, color: Color, stride: float) -> None:
    for x, direction in ((0.16, 1), (0.26, -1), (0.56, -1), (0.66, 1)):
        painter.draw_leg(color, x, 0.6, 0.05 * stride * direction, 0.07)
    painter.draw_polygon(color, (0, 0.1), (0.18, 0.33), (0.76, 0.33), (0.76, 0.68), (0.12, 0.68))
    painter.draw_circle(color, 0.79, 0.22, 0.22)
    painter.draw_polygon(_DARK_GRAY, (0.88, 0.2), (1, 0.22), (1, 0.36), (0.88, 0.36))


_DrawFunction = Callable[[_Painter, Color, float], None]
_DRAW_FUNCTIONS: Sequence[_DrawFunction] = (_draw_person, _draw_car, _draw_dog)  # by class id


def render_sprites(background: Array, sprites: Sequence[Sprite]) -> Array:
    """Return a copy of `background` with `sprites` drawn on it from back to front."""
    rgb = background.copy()
    for sprite in sorted(sprites, key=lambda sprite: sprite.bottom_y):
        stride = sin(sprite.x / sprite.height * 7)  # the phase of the walk cycle
        _DRAW_FUNCTIONS[sprite.class_id](_Painter(rgb, sprite), sprite.color, stride)
    return rgb


@cache
def render_background(seed: int = 0) -> Array:
    """Return houses, sidewalks and a road as a cached (height, width, 3) uint8 RGB array."""
    rng = np.random.default_rng(seed)
    rgb = np.empty((FRAME_SIZE.height, FRAME_SIZE.width, 3), np.uint8)
    bands = {0: (160, 200, 235), 250: (185, 180, 170), 320: (85, 88, 95), 470: (175, 170, 160)}
    for top, color in bands.items():
        rgb[top:] = color
    left = 0
    while left < FRAME_SIZE.width:
        width, top = int(rng.integers(110, 190)), int(rng.integers(40, 140))
        rgb[top:250, left : left + width] = rng.integers(110, 215, 3)
        for y in range(top + 16, 215, 44):
            for x in range(left + 14, left + width - 26, 36):
                rgb[y : y + 26, x : x + 20] = (70, 90, 120)
        left += width + int(rng.integers(4, 30))
    for x in range(20, FRAME_SIZE.width, 110):
        rgb[393:398, x : x + 55] = 230
    return rgb


# Each sprite at time 0, its speed in pixels per second, and its wrap-around period in pixels.
_TRAJECTORIES = (
    (Sprite(PERSON, 420, 300, 110, (200, 50, 50)), 55, 1500),
    (Sprite(PERSON, 1000, 525, 140, (40, 130, 70), -1), 70, 1900),
    (Sprite(DOG, 300, 306, 42, (140, 90, 45)), 55, 1500),
    (Sprite(CAR, -150, 455, 85, (40, 90, 190)), 190, 2100),
    (Sprite(CAR, 1900, 385, 72, (235, 195, 50), -1), 150, 2600),
)
_OFFSCREEN_MARGIN_PX = 200


def get_visible_sprites(seconds: float) -> list[Sprite]:
    """Return the sprites that are at least partly in the frame at time `seconds`."""
    sprites = []
    for initial, speed, period_px in _TRAJECTORIES:
        x = initial.x + initial.heading * speed * seconds
        wrapped_x = (x + _OFFSCREEN_MARGIN_PX) % period_px - _OFFSCREEN_MARGIN_PX
        sprites.append(replace(initial, x=wrapped_x))
    return [sprite for sprite in sprites if sprite.box[2] > 0 and sprite.box[0] < FRAME_SIZE.width]


def render_street(seconds: float) -> Array:
    """Return the scene at time `seconds` as a (height, width, 3) uint8 RGB array."""
    return render_sprites(render_background(), get_visible_sprites(seconds))


def read_frames() -> Generator[LazyFrame]:
    """Yield the scene at `FPS`, without end."""
    for index in itertools.count():
        yield LazyFrame(partial(_render_image, index / FPS), index / FPS)


def _render_image(seconds: float) -> RgbImage:
    return RgbImage(render_street(seconds))
