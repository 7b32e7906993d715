"""The third-party models, images and video for tests and benchmarks, located by `EDGED_CORPUS`."""

import os
from pathlib import Path

ROOT = Path(os.environ.get("EDGED_CORPUS", "EDGED_CORPUS-is-not-set")).absolute()
COCO = ROOT / "coco"


def get_model_path(name):
    return ROOT / "models" / f"{name}.tflite"


def get_field_model_path(name):
    return ROOT / "field_models" / f"{name}.tflite"


def get_video_path(name):
    return ROOT / "video" / name
