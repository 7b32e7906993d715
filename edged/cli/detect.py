"""`edged detect`."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import click

from edged.cli.common import (
    CommandOptions,
    LocalPath,
    add_common_options,
    print_json_lines,
    validate_camera_name,
)


@click.command("detect")
@click.argument(
    "inputs",
    metavar="INPUT...",
    nargs=-1,
    required=True,
    type=LocalPath(exists=True),
)
@click.option(
    "--save",
    "output_directory",
    metavar="DIR",
    type=LocalPath(file_okay=False),
    help="Write annotated images and videos to this directory.",
)
@click.option(
    "--save-labels",
    "dataset_directory",
    metavar="DIR",
    type=LocalPath(file_okay=False),
    help="Add the images, and selected video frames, to a YOLO data set in this directory.",
)
@click.option("--class-map", is_flag=True, help="With --save, draw the class probabilities too.")
@click.option("--camera", metavar="NAME", help="Use this camera's filters and masks.")
@add_common_options
def command(
    options: CommandOptions,
    inputs: Sequence[Path],
    output_directory: Path | None,
    dataset_directory: Path | None,
    class_map: bool,
    camera: str | None,
) -> None:
    """Detect objects in images, directories or videos, and print one JSON line per frame."""
    if class_map and not output_directory:
        raise click.UsageError("--class-map requires --save DIR.")
    config = options.load_config()

    from edged.config.camera import CameraConfig
    from edged.config.dataset import DatasetConfig
    from edged.config.loader import DEFAULT_CAMERA
    from edged.detection.detector import Detector
    from edged.offline.batch import AnnotationWriter, BatchDetector, LabelWriter, list_input_files
    from edged.sinks.dataset import DatasetSink
    from edged.sinks.messages import serialize_detections
    from edged.sources.images import is_image_path

    camera_config = CameraConfig(source=str(inputs[0].absolute()), detect=config.detect)
    if camera:
        validate_camera_name(config, camera)
        camera_config = config.cameras[camera]
    paths = list_input_files(inputs, list(filter(None, (output_directory, dataset_directory))))
    with ExitStack() as stack:
        detector = stack.enter_context(Detector.from_config(config))
        if class_map and not detector.has_class_map:
            raise click.UsageError("--class-map requires a model with grid outputs.")
        writers: list[AnnotationWriter | LabelWriter] = []
        if output_directory:
            writers.append(AnnotationWriter(output_directory, paths))
        if dataset_directory:
            dataset_config = config.dataset or DatasetConfig()
            dataset_config = dataset_config.model_copy(update={"directory": dataset_directory})
            writers.append(
                LabelWriter(DatasetSink(dataset_config, config.state_dir, blocking=True))
            )
        for writer in writers:
            stack.callback(writer.close)
        batch = BatchDetector(
            camera or DEFAULT_CAMERA,
            camera_config,
            detector,
            annotate=bool(output_directory),
            class_map=class_map,
        )

        def generate_records() -> Iterator[dict[str, Any]]:
            for batch_result in batch.process_files(paths):
                for writer in writers:
                    writer.write_result(batch_result)
                result = batch_result.frame_result
                record = serialize_detections(result.camera, result.frame, result.detections)
                # A file name need not be valid UTF-8, but JSON must be.
                yield record | {"source": bytes(batch_result.path).decode(errors="replace")}

        frame_count = len(paths) if all(map(is_image_path, paths)) else None
        print_json_lines(generate_records(), "frame", frame_count)
    sys.exit(1 if batch.failure_count else 0)
