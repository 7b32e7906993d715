"""`edged bench`."""

import logging
from collections.abc import Sequence

import click

from edged.cli.common import CommandOptions, add_common_options, print_json_lines

_UNLIMITED_CAMERA_FPS = 10  # assumed for a camera with `fps: 0`
_DEFAULT_REQUIRED_FPS = 5  # without cameras


@click.command("bench")
@click.option(
    "--size",
    "sizes_px",
    type=click.IntRange(32, 4096),
    multiple=True,
    metavar="PIXELS",
    help="A long side of the model input to measure. Repeatable.",
)
@click.option("--json", "as_json", is_flag=True, help="Print a JSON line for each configuration.")
@add_common_options
def command(options: CommandOptions, sizes_px: Sequence[int], as_json: bool) -> None:
    """Time the model on this device, on a full 720p frame, and recommend a size."""
    config = options.load_config()

    from edged.core.detections import DecodeThresholds
    from edged.core.image import RgbImage
    from edged.core.types import Size
    from edged.models import loader
    from edged.models.precision_report import format_precision
    from edged.offline import benchmark
    from edged.sources.synthetic import render_street

    logging.getLogger(loader.__name__).setLevel(logging.ERROR)  # it logs for each configuration
    rgb, detect = RgbImage(render_street(0)).to_rgb(Size(1280, 720)), config.detect
    thresholds = DecodeThresholds(detect.min_score, detect.min_score, detect.iou)
    results = benchmark.run_benchmarks(config.model, sizes_px, rgb, thresholds)
    if as_json:
        print_json_lines(map(benchmark.serialize_timing, results), "configuration")
        return
    timings: list[benchmark.Timing] = []
    for timing in results:
        if not timings:
            headings = "".join(f"{stage + ' ms':>11}" for stage in benchmark.STAGES)
            click.echo(f"{'':11}  size  threads      fps{headings}  device")
        timings.append(timing)
        title = "optimized" if timing.is_optimized else "as exported"
        stages = "".join(f"{value:11.2f}" for value in timing.stage_milliseconds.values())
        click.echo(
            f"{title:11}  {timing.long_side_px:4}  {timing.thread_count:7}  {timing.fps:7.1f}"
            f"{stages}  {timing.device}"
        )
    model = timings[-1].model
    click.echo(f"\nFile: {model.path.name}\nPrecision: {format_precision(model.spec)}")
    total_fps = sum(camera.fps or _UNLIMITED_CAMERA_FPS for camera in config.cameras.values())
    click.echo(f"\n{benchmark.format_recommendation(timings, total_fps or _DEFAULT_REQUIRED_FPS)}")
