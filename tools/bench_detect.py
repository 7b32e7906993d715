"""Compares the frame rates of `edged detect` and Ultralytics on one video, decoding included."""

import statistics
import subprocess
import sys
import time
from pathlib import Path

import click

from tests.support import corpus

MODELS = (
    "yolov8n_640_full_integer_quant",
    "yolov8n_640_int8_floatio",
    "yolo11n_640_full_integer_quant",
    "yolo26n_640_w8a32_nchw",
)
WARM_UP_FRAME_COUNT = 20


def measure_fps(command: list[str | Path]) -> float:
    """Use the arrival times of the output lines, which excludes start-up."""
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as child:
        timestamps = [time.perf_counter() for line in child.stdout if line.startswith(b"{")]
    if child.returncode:
        raise click.ClickException(f"exit code {child.returncode}: {' '.join(map(str, command))}")
    timestamps = timestamps[WARM_UP_FRAME_COUNT:]
    return (len(timestamps) - 1) / (timestamps[-1] - timestamps[0])


@click.command(help=__doc__)
@click.argument("peer_python", type=click.Path(exists=True))
@click.option("--model", "models", multiple=True, default=MODELS, help="A corpus model's name.")
@click.option(
    "--video", default=corpus.get_video_path("highway_720p.mp4"), type=click.Path(exists=True)
)
@click.option("--rounds", "round_count", default=3)
def main(peer_python: str, models: list[str], video: str, round_count: int) -> None:
    peer_script = Path(__file__).with_name("ultralytics_peer.py")
    click.echo(f"{'model':34} edged fps  Ultralytics fps  ratio")
    for name in models:
        model_path = corpus.get_model_path(name)
        edged_command = [sys.executable, "-m", "edged", "detect", video, "--model", model_path]
        peer_command = [peer_python, peer_script, model_path, video]
        rounds = [
            (measure_fps(edged_command), measure_fps(peer_command)) for _ in range(round_count)
        ]
        edged_fps, peer_fps = map(statistics.median, zip(*rounds, strict=True))
        click.echo(f"{name:34} {edged_fps:9.0f}  {peer_fps:15.0f}  {edged_fps / peer_fps:5.2f}")


if __name__ == "__main__":
    main()
