"""Measures how the CPU time and peak memory of `eval` and of collection grow with their input."""

import json
import os
import subprocess
import tempfile
from pathlib import Path

import av
import click

from edged.sources import synthetic
from tests.support import corpus
from tests.support.commands import DEMO_MODEL, EDGED
from tests.support.images import write_video

LOOP_SECONDS, FPS = 60, 1


def measure_command(*arguments: object) -> str:
    """Run edged, and return its CPU time and peak resident memory."""
    command = [*EDGED, *map(str, arguments), "--set", "model.threads=1"]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise click.ClickException(f"{' '.join(command)} failed")
    return f"{usage.ru_utime + usage.ru_stime:.1f} s of CPU, {usage.ru_maxrss >> 10} MiB"


def write_repeated_coco(path: Path, copy_count: int) -> int:
    """Write the corpus's COCO file with each image `copy_count` times. Returns the image count."""
    coco = json.loads((corpus.COCO / "instances.json").read_text())
    for section, key in (("images", "id"), ("annotations", "image_id")):
        rows = coco[section]
        coco[section] = [row | {key: f"{i}-{row[key]}"} for i in range(copy_count) for row in rows]
    path.write_text(json.dumps(coco))
    return len(coco["images"])


def write_loops(source_path: Path, path: Path, loop_count: int) -> None:
    """Write `source_path` as MPEG-TS, `loop_count` times in a row."""
    with av.open(source_path) as source, av.open(path, "w") as output:
        stream = output.add_stream_from_template(source.streams.video[0])
        for packet in source.demux():
            if packet.size:
                packet.stream = stream
                output.mux(packet)
    path.write_bytes(path.read_bytes() * loop_count)


def measure_eval(directory: Path) -> None:
    model = ["--model", corpus.get_model_path("yolov8n_320_int8_floatio"), "--size", 160]
    for copy_count in (1, 3, 25):  # the first run also fills the model cache
        image_count = write_repeated_coco(path := directory / "coco.json", copy_count)
        usage = measure_command("eval", path, "--images", corpus.COCO / "images", *model)
        click.echo(f"eval, {image_count} images: {usage}")


def measure_collection(directory: Path) -> None:
    frames = (synthetic.render_street(index / FPS) for index in range(LOOP_SECONDS * FPS))
    write_video(directory / "loop.mp4", frames, FPS)
    for loop_count in (1, 6, 60):
        path, output_directory = directory / "long.ts", directory / f"dataset-{loop_count}"
        write_loops(directory / "loop.mp4", path, loop_count)
        settings = ["--set", f"dataset.directory={output_directory}", "--set", "model.size=320"]
        usage = measure_command("replay", path, "--model", DEMO_MODEL, *settings)
        sample_count = len(list(output_directory.glob("images/*/*")))
        click.echo(f"collection, {loop_count} min: {usage}, {sample_count} samples")


BENCHMARKS = {"eval": measure_eval, "collection": measure_collection}


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(list(BENCHMARKS)))
def main(names: tuple[str, ...]) -> None:
    with tempfile.TemporaryDirectory() as directory:
        for name in names or BENCHMARKS:
            BENCHMARKS[name](Path(directory))


if __name__ == "__main__":
    main()
