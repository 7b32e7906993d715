"""Trains the demo model on the synthetic street scene, and writes it into the package.

Requires PyTorch. Takes about five minutes on one core: `python -m tools.train_demo_model`.
"""

from collections.abc import Callable
from typing import Any

import click
import cv2
import numpy as np
import torch
from torch import nn
from torch.nn import functional
from tqdm import trange

from edged.core.types import Array
from edged.graph import ops
from edged.graph.ir import Graph, Tensor
from edged.graph.serialization import serialize_graph
from edged.sources import synthetic
from tests.support import yolo_graph
from tests.support.commands import DEMO_MODEL

CROP_SIZE_PX, BATCH_SIZE, BIN_COUNT = 224, 12, 16
STRIDES = (8, 16, 32)
LONG_SIDE_RANGES = ((0, 72), (56, 150), (120, 1000))  # pixels; the objects assigned to each level
HEIGHT_RANGES = ((60, 190), (45, 120), (28, 70))  # by class, in frame pixels
CLASS_COUNT = len(synthetic.LABELS)
# Name: input channels, output channels, kernel, stride.
LAYERS = {
    "p1": (3, 8, 3, 2), "p2": (8, 16, 3, 2), "p3": (16, 24, 3, 2), "p3b": (24, 24, 3, 1),
    "p4": (24, 40, 3, 2), "p4b": (40, 40, 3, 1), "p5": (40, 48, 3, 2), "p5b": (48, 48, 3, 1),
    "p5c": (48, 48, 3, 1), "n4": (88, 40, 1, 1), "n3": (64, 24, 1, 1),
    "h0": (24, 32, 3, 1), "h1": (40, 32, 3, 1), "h2": (48, 32, 3, 1),
}  # fmt: skip


def build_network(
    image: Any, layer: Callable[[str, Any], Any], merge: Callable[[Any, Any], Any]
) -> list[tuple[Any, Any]]:
    """Define the architecture once, for both PyTorch and the graph builder."""
    p3 = layer("p3b", layer("p3", layer("p2", layer("p1", image))))
    p4 = layer("p4b", layer("p4", p3))
    p5 = layer("p5c", layer("p5b", layer("p5", p4)))
    n4 = layer("n4", merge(p5, p4))
    n3 = layer("n3", merge(n4, p3))
    heads = [layer(f"h{level}", features) for level, features in enumerate((n3, n4, p5))]
    return [
        (layer(f"box{level}", head), layer(f"class{level}", head))
        for level, head in enumerate(heads)
    ]


def create_layers() -> nn.ModuleDict:
    layers = nn.ModuleDict()
    for name, (inputs, outputs, kernel, stride) in LAYERS.items():
        convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
        layers[name] = nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.SiLU())
    for level in range(len(STRIDES)):
        layers[f"box{level}"] = nn.Conv2d(32, 4 * BIN_COUNT, 1)
        layers[f"class{level}"] = nn.Conv2d(32, CLASS_COUNT, 1)
        nn.init.constant_(layers[f"class{level}"].bias, -5)
    return layers


def make_sample(rng: np.random.Generator) -> tuple[Array, list[tuple[int, Array]]]:
    """Return a random crop, and the class and box of each sprite that is over 30% visible."""
    side = int(CROP_SIZE_PX / rng.uniform(0.4, 0.85))
    left, top = rng.integers(0, synthetic.FRAME_SIZE.width - 250), rng.integers(-40, 330)
    background = synthetic.render_background(int(rng.integers(40)))
    background = background[max(top, 0) : top + side, left : left + side]
    sprites = []
    for class_id in rng.integers(CLASS_COUNT, size=rng.integers(6)).tolist():
        x, bottom_y = rng.uniform(0, side), rng.uniform(40, side + 20)
        red, green, blue = rng.integers(15, 245, 3).tolist()
        height, heading = rng.uniform(*HEIGHT_RANGES[class_id]), int(rng.choice([-1, 1]))
        sprites.append(synthetic.Sprite(class_id, x, bottom_y, height, (red, green, blue), heading))
    height, width, _ = background.shape
    offset = rng.integers(side - height + 1)
    padded = np.full((side, side, 3), 114, np.uint8)
    padded[offset : offset + height, :width] = synthetic.render_sprites(background, sprites)
    objects = []
    for sprite in sprites:
        box = np.array(sprite.box)
        visible_box = box.clip(0, [width, height] * 2)
        if np.prod(visible_box[2:] - visible_box[:2]) > 0.3 * np.prod(box[2:] - box[:2]):
            objects.append(
                (sprite.class_id, (visible_box + np.array([0, offset] * 2)) * CROP_SIZE_PX / side)
            )
    pixels = (
        cv2.resize(padded, (CROP_SIZE_PX, CROP_SIZE_PX)).astype(np.float32)
        * rng.uniform(0.75, 1.15)
        / 255
    )
    if rng.random() < 0.4:
        pixels = cv2.GaussianBlur(pixels, (3, 3), rng.uniform(0.3, 0.9))
    return pixels.clip(0, 1), objects


def build_targets(objects: list[tuple[int, Array]], level: int) -> Array:
    """Return (rows, columns, 4 + classes): distances in cells and one-hot classes, near centers."""
    stride = STRIDES[level]
    rows, columns = np.indices((CROP_SIZE_PX // stride,) * 2) + 0.5
    target = np.zeros((*rows.shape, 4 + CLASS_COUNT), np.float32)
    for class_id, box in sorted(objects, key=lambda item: item[1][1] - item[1][3]):
        if LONG_SIDE_RANGES[level][0] < max(box[2:] - box[:2]) < LONG_SIDE_RANGES[level][1]:
            left, top, right, bottom = box / stride
            distances = np.stack([columns - left, rows - top, right - columns, bottom - rows], -1)
            is_central = (abs(distances[..., :2] - distances[..., 2:]) < 2.4).all(-1) & (
                distances > 0
            ).all(-1)
            target[is_central, :4] = distances[is_central].clip(0, BIN_COUNT - 1.01)
            target[is_central, 4:] = np.eye(CLASS_COUNT)[class_id]
    return target


def compute_level_loss(
    boxes: torch.Tensor, classes: torch.Tensor, target: torch.Tensor
) -> torch.Tensor:
    logits, expected = classes.permute(0, 2, 3, 1), target[..., 4:]
    loss = functional.binary_cross_entropy_with_logits(logits, expected, reduction="sum")
    is_positive = expected.sum(-1) > 0
    log_probabilities = (
        boxes.permute(0, 2, 3, 1)[is_positive].reshape(-1, 4, BIN_COUNT).log_softmax(-1)
    )
    distances, bins = target[is_positive][:, :4], torch.arange(BIN_COUNT)
    nearest_bins = (1 - (distances[..., None] - bins).abs()).clamp(min=0)
    predicted = (log_probabilities.exp() * bins).sum(-1)
    relative_error = (predicted - distances).abs().sum(-1) / distances.sum(-1)
    return loss - 0.4 * (log_probabilities * nearest_bins).sum() + 6 * relative_error.sum()


def train_layers(layers: nn.ModuleDict, step_count: int) -> None:
    rng = np.random.default_rng(0)
    optimizer = torch.optim.AdamW(layers.parameters(), weight_decay=0.02)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.008, total_steps=step_count)

    def merge_levels(coarse: torch.Tensor, lateral: torch.Tensor) -> torch.Tensor:
        return torch.cat([functional.interpolate(coarse, scale_factor=2), lateral], 1)

    for _ in (progress := trange(step_count)):
        images, objects = zip(*(make_sample(rng) for _ in range(BATCH_SIZE)), strict=True)
        batch = torch.from_numpy(np.stack(images)).permute(0, 3, 1, 2)
        loss = torch.zeros(())
        for level, heads in enumerate(
            build_network(batch, lambda name, x: layers[name](x), merge_levels)
        ):
            expected = np.stack([build_targets(crop_objects, level) for crop_objects in objects])
            loss = loss + compute_level_loss(*heads, torch.from_numpy(expected)) / BATCH_SIZE
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(layers.parameters(), 50)
        optimizer.step()
        schedule.step()
        progress.set_postfix(loss=f"{loss.item():.1f}", refresh=False)


def export_model(layers: nn.ModuleDict) -> bytes:
    def add_layer(name: str, image: Tensor) -> Tensor:
        module = layers[name].eval()
        fused = nn.utils.fuse_conv_bn_eval(module[0], module[1]) if name in LAYERS else module
        weights, bias = fused.weight.permute(0, 2, 3, 1).detach(), fused.bias.detach()
        output = yolo_graph.add_convolution(image, weights.numpy(), bias.numpy(), fused.stride[0])
        return yolo_graph.apply_silu(output) if name in LAYERS else output

    image = Tensor((1, 640, 640, 3), ops.FLOAT32)
    levels = build_network(
        image, add_layer, lambda a, b: ops.concatenate([yolo_graph.upsample_nearest(a), b])
    )
    model = serialize_graph(Graph([image], [yolo_graph.build_decoding_tail(image, levels)]))
    metadata = {
        "description": "edged's demo model. Trained only on the synthetic street scene.",
        "task": "detect",
        "names": dict(enumerate(synthetic.LABELS)),
    }
    return yolo_graph.append_metadata(model, metadata)


@click.command(help=__doc__)
@click.option("--steps", "step_count", default=7000, show_default=True)
def main(step_count: int) -> None:
    torch.manual_seed(0)
    torch.set_num_threads(1)
    layers = create_layers()
    train_layers(layers, step_count)
    DEMO_MODEL.write_bytes(export_model(layers))


if __name__ == "__main__":
    main()
