"""`edged eval`."""

from collections.abc import Sequence
from itertools import product
from pathlib import Path

import click

from edged.cli.common import (
    CommandOptions,
    LocalPath,
    add_common_options,
    create_missing_extra_error,
    print_json_lines,
)

_PLOT_SUFFIXES = ".png", ".svg", ".pdf", ".jpg"


@click.command("eval")
@click.argument("dataset_path", metavar="DATA", type=LocalPath(exists=True))
@click.option(
    "--images",
    "image_directory",
    metavar="DIR",
    type=LocalPath(exists=True, file_okay=False),
    help="The image directory, if it is not beside the COCO JSON file.",
)
@click.option(
    "--size",
    "sizes",
    type=click.IntRange(min=1),
    multiple=True,
    metavar="PIXELS",
    help="A model.size to evaluate. Repeatable, as --model is.",
)
@click.option(
    "--plot",
    "plot_path",
    metavar="FILE.png",
    type=LocalPath(dir_okay=False),
    help="Plot the results.",
)
@click.option(
    "--save-errors",
    "error_directory",
    metavar="DIR",
    type=LocalPath(file_okay=False),
    help="Draw the missed and false objects, at the configured thresholds.",
)
@click.option("--json", "as_json", is_flag=True, help="Print a JSON line for each model and size.")
@add_common_options
def command(
    options: CommandOptions,
    dataset_path: Path,
    image_directory: Path | None,
    sizes: Sequence[int],
    plot_path: Path | None,
    error_directory: Path | None,
    as_json: bool,
) -> None:
    """Evaluate models on labelled images, and find the best thresholds.

    DATA is a data.yaml, a COCO JSON file, or a directory with either or with YOLO's images/ and
    labels/. If it has splits, the validation split is used.
    """
    if plot_path and plot_path.suffix.lower() not in _PLOT_SUFFIXES:
        message = f'expected a suffix of {", ".join(_PLOT_SUFFIXES)}; got "{plot_path.suffix}".'
        raise click.BadParameter(message, param_hint="--plot")
    try:
        from edged.offline.evaluation import report, scoring
    except ImportError:
        raise create_missing_extra_error("eval") from None
    from edged.config.loader import Assignment
    from edged.detection.detector import Detector
    from edged.offline.evaluation.loader import read_dataset

    dataset, results = read_dataset(dataset_path, image_directory), []
    click.echo(report.format_dataset(dataset), err=as_json)
    runs = list(product(options.models or [""], sizes or [0]))
    for run_number, (model, size) in enumerate(runs, 1):
        forced = [Assignment(("model", "size"), size, "--size")] if size else []
        config = options.load_config(model=model, forced=forced)
        with Detector.from_config(config) as detector:
            directory = error_directory
            if directory and len(runs) > 1:
                directory /= f"{run_number}-{detector.name}-{detector.long_side}"
            results.append(scoring.evaluate_detector(detector, config.detect, dataset, directory))
    if as_json:
        print_json_lines((report.serialize_result(result, dataset) for result in results), "model")
    else:
        click.echo(report.format_results(results))
    if plot_path:
        report.save_plot(results, plot_path)
