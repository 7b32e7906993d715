"""Runs the export commands of docs/models.md on each YOLO family, and checks the files in edged.

Usage: python -m tools.exporter VENV OUTPUT_DIRECTORY [--network yolo11n]

VENV is a virtual environment with `ultralytics[export-litert]`. Files that already exist in
OUTPUT_DIRECTORY are checked without a new export.
"""

import os
import re
import shlex
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import click
import cv2
import numpy as np
import yaml

from edged.config.model import ModelConfig
from edged.core.boxes import compute_iou
from edged.core.detections import DecodeThresholds, Detections
from edged.core.errors import EdgedError
from edged.core.image import RgbImage
from edged.core.types import Array
from edged.detection.detector import Detector
from edged.graph.pass_id import PassId
from edged.inference.interpreter import LITERT_PACKAGE, TfliteInterpreter
from edged.models.loader import load_model
from edged.sources.synthetic import render_street

NETWORKS = ("yolov8n", "yolo11n", "yolo12n", "yolo26n")
DOCS_PATH = Path(__file__).parents[2] / "docs/models.md"
_IMAGE_SIZE = 320  # as in the documented commands
_CALIBRATION_IMAGE_COUNT = 4
_REQUIRED_PASSES = (PassId.DECODE_FROM_HEAD, PassId.ENABLE_DYNAMIC_SHAPE)
_COMPARED_COUNT = 30  # of the highest-scoring boxes in each image
_MIN_IOU, _MAX_LOGIT_ERROR, _MIN_AGREEMENT = 0.9, 0.5, 0.95


def read_export_commands() -> list[list[str]]:
    """Return the arguments of each documented `format=litert` command."""
    lines = re.findall(r"^yolo export .*format=litert.*", DOCS_PATH.read_text(), re.MULTILINE)
    return [shlex.split(line, comments=True) for line in lines]


def render_image(seconds: float) -> Array:
    """Return a square RGB frame of the demo street."""
    return cv2.resize(render_street(seconds), (_IMAGE_SIZE, _IMAGE_SIZE))


def write_calibration_dataset(directory: Path) -> None:
    """Write images/, labels/ and data.yaml. Calibration ignores labels, but requires the files."""
    for name in ("images", "labels"):
        (directory / name).mkdir(parents=True, exist_ok=True)
    for index in range(_CALIBRATION_IMAGE_COUNT):
        cv2.imwrite(str(directory / f"images/{index}.png"), render_image(3 * index)[..., ::-1])
        (directory / f"labels/{index}.txt").write_text("0 0.5 0.5 0.2 0.2\n")
    fields = {"path": str(directory), "train": "images", "val": "images", "nc": 80}
    (directory / "data.yaml").write_text(yaml.safe_dump(fields))


def export_network(venv: Path, network: str, directory: Path) -> Iterator[Path]:
    """Yield the file of each documented command, and of YOLO26's end-to-end head."""
    environment = os.environ | {
        "YOLO_OFFLINE": "1",
        "YOLO_AUTOINSTALL": "false",
        "YOLO_CONFIG_DIR": str(directory),
        "PYTHONPATH": "",
    }

    def run_program(program: str, *arguments: str) -> None:
        with (log_path := directory / "export.log").open("a") as log:
            command = [venv / "bin" / program, *arguments]
            child = subprocess.run(command, cwd=directory, env=environment, stdout=log, stderr=log)
        if child.returncode:
            raise click.ClickException(f"`{program} {shlex.join(arguments)}` failed: {log_path}")

    if not (directory / "best.pt").exists():
        write_calibration_dataset(directory)
        script_path = Path(__file__).with_name("build_checkpoint.py")
        run_program("python", str(script_path), network, "images", "best.pt")
    commands = read_export_commands()
    if network.startswith("yolo26"):
        commands += [[*words, "nms=False"] for words in commands if "data=data.yaml" not in words]
    for command in commands:
        options = [word for word in command if word.startswith(("quantize=", "nms="))]
        path = directory / f"{'_'.join([network, *options])}.tflite"
        if not path.exists():
            run_program(*command)
            [exported_path] = directory.glob("best*.tflite")
            exported_path.rename(path)
        yield path


def decode_exported_output(interpreter: TfliteInterpreter, rgb: Array) -> Detections:
    """Decode the file as Ultralytics documents it, independently of edged's decoders."""
    [output] = interpreter.run_inference([(rgb.transpose(2, 0, 1)[None] / 255).astype(np.float32)])
    values = output.raw[0]
    if values.shape[1] == 6:  # end-to-end: xyxy in pixels, score, class id
        return Detections(values[:, :4], values[:, 4], values[:, 5].astype(int)).sort_by_score()
    centers, sizes = np.hsplit(values[:4].T * _IMAGE_SIZE, 2)
    boxes = np.hstack([centers - sizes / 2, centers + sizes / 2])
    return Detections(boxes, values[4:].max(axis=0), values[4:].argmax(axis=0)).sort_by_score()


def find_matches(queries: Detections, references: Detections) -> Array:
    """Return whether each top query has a reference with the same class, box and score."""
    queries = queries[:_COMPARED_COUNT]
    boxes, other_boxes = (each.boxes.clip(0, _IMAGE_SIZE) for each in (queries, references))
    logits, other_logits = (
        np.log(each.scores / (1 - each.scores)) for each in (queries, references)
    )
    is_match = compute_iou(boxes[:, None], other_boxes) >= _MIN_IOU
    is_match &= np.abs(logits[:, None] - other_logits) <= _MAX_LOGIT_ERROR
    is_match &= queries.class_ids[:, None] == references.class_ids
    return is_match.any(axis=1)


def check_export(path: Path) -> bool:
    """Print one line, and return whether the file is fully optimized and its boxes agree."""
    config = ModelConfig(path=str(path), threads=1, device=["cpu"])
    try:
        variants = load_model(config)
    except EdgedError as error:
        click.echo(f"FAIL {error}")
        return False
    spec = variants.models[0].spec
    interpreter, matches = TfliteInterpreter(path.read_bytes(), LITERT_PACKAGE), []
    with Detector.from_model(variants, config) as detector:
        for rgb in map(render_image, (1, 5, 8)):
            expected = decode_exported_output(interpreter, rgb)
            min_score = float(expected.scores[_COMPARED_COUNT]) / 2
            actual = detector.detect_frame(RgbImage(rgb), DecodeThresholds(min_score, min_score, 1))
            matches += [*find_matches(expected, actual), *find_matches(actual, expected)]
    agreement = float(np.mean(matches))
    problems = [f"not {name}" for name in _REQUIRED_PASSES if name not in spec.applied_passes]
    problems += [spec.skip_reason] if spec.skip_reason else []
    is_ok = not problems and agreement >= _MIN_AGREEMENT
    summary = f"{len(spec.applied_passes)} passes, {agreement:.1%} of boxes agree"
    click.echo(f"{'ok  ' if is_ok else 'FAIL'} {path.name}: {'; '.join([summary, *problems])}")
    return is_ok


@click.command(help=__doc__)
@click.argument("venv", type=click.Path(exists=True, path_type=Path))
@click.argument("output_directory", type=click.Path(path_type=Path))
@click.option("--network", "networks", multiple=True, default=NETWORKS, show_default=True)
def main(venv: Path, output_directory: Path, networks: tuple[str, ...]) -> None:
    results = [
        check_export(path)
        for network in networks
        for path in export_network(venv.absolute(), network, output_directory.absolute() / network)
    ]
    sys.exit(0 if results and all(results) else 1)


if __name__ == "__main__":
    main()
