"""Builds an untrained network from its YAML definition. Runs in Ultralytics' environment.

Usage: python build_checkpoint.py NETWORK IMAGE_DIRECTORY CHECKPOINT
"""

import sys
from pathlib import Path

import cv2
import numpy as np
import torch
from ultralytics import YOLO

# These keep SiLU near its linear range. A deep random network is otherwise chaotic, and amplifies
# quantization error far more than a trained one.
_BATCH_NORM_SCALE, _BATCH_NORM_BIAS = 0.5, 1.0
_CLASS_LOGIT_MEAN, _CLASS_LOGIT_STD = -6.0, 1.0  # few cells score above 0.1, as after training


def build_checkpoint(network: str, image_directory: Path, checkpoint_path: Path) -> None:
    """Save `network` with random weights whose outputs depend on the image.

    With the default initialization, activations vanish and every output equals its bias.
    """
    torch.manual_seed(0)
    torch.set_num_threads(1)
    yolo = YOLO(f"{network}.yaml")
    model, head = yolo.model, yolo.model.model[-1]
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0  # one batch sets the running statistics
            torch.nn.init.constant_(module.weight, _BATCH_NORM_SCALE)
            torch.nn.init.constant_(module.bias, _BATCH_NORM_BIAS)
    for branch in [*head.cv3, *(getattr(head, "one2one_cv3", None) or [])]:
        branch[-1].register_forward_hook(_standardize_class_logits)
    images = [cv2.imread(str(path), cv2.IMREAD_COLOR_RGB) for path in image_directory.iterdir()]
    with torch.no_grad():
        model.train()(torch.from_numpy(np.stack(images)).permute(0, 3, 1, 2) / 255)
    for module in model.modules():
        module._forward_hooks.clear()
    torch.save({"model": model.eval(), "train_args": {"task": "detect"}}, checkpoint_path)


def _standardize_class_logits(convolution, _inputs, logits) -> None:
    std, mean = torch.std_mean(logits, dim=(0, 2, 3))
    gain = _CLASS_LOGIT_STD / std
    convolution.weight *= gain[:, None, None, None]
    convolution.bias.copy_((convolution.bias - mean) * gain + _CLASS_LOGIT_MEAN)


if __name__ == "__main__":
    build_checkpoint(sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3]))
