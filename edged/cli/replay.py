"""`edged replay`."""

from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import click

from edged.cli.common import CommandOptions, LocalPath, add_common_options, print_json_lines

_START_YEARS = range(1970, 3000)


def _parse_start_time(_context: Any, _option: Any, text: str | None) -> datetime | None:
    if text is None:
        return None
    with suppress(ValueError):
        if (start_time := datetime.fromisoformat(text.strip().upper())).year in _START_YEARS:
            return start_time
    examples = '"2027-03-01 08:00" or 2027-03-01T08:00:00+01:00'
    raise click.BadParameter(
        f'expected an ISO 8601 time after 1970, such as {examples}; got "{text}".'
    )


@click.command("replay")
@click.argument("input_path", metavar="INPUT", type=LocalPath(exists=True))
@click.option(
    "--camera", metavar="NAME", help="The camera whose settings apply, if there are several."
)
@click.option(
    "--source-fps",
    type=click.FloatRange(0.001, 1000),
    metavar="N",
    help="The frame rate of a directory, or of a file whose header is wrong.",
)
@click.option(
    "--save",
    "video_path",
    metavar="FILE.mp4",
    type=LocalPath(dir_okay=False),
    help="Write a video annotated with boxes, ids, zones and lines.",
)
@click.option(
    "--start-time",
    metavar="TIME",
    callback=_parse_start_time,
    help='The time of the first frame, such as "2027-03-01 08:00". Local, unless it has an offset.',
)
@click.option(
    "--csv",
    "csv_path",
    metavar="FILE",
    type=LocalPath(dir_okay=False),
    help="Write one row for each event.",
)
@add_common_options
def command(
    options: CommandOptions,
    input_path: Path,
    camera: str | None,
    source_fps: float | None,
    video_path: Path | None,
    start_time: datetime | None,
    csv_path: Path | None,
) -> None:
    """Run a video or a directory of frames through the pipeline, and print the MQTT messages."""
    for option, path in (("--save", video_path), ("--csv", csv_path)):
        if path and path.exists() and path.samefile(input_path):
            raise click.BadParameter("it would overwrite INPUT.", param_hint=option)
    config = options.load_config(source=str(input_path.absolute()), camera=camera)

    from edged.detection.detector import Detector
    from edged.offline.event_csv import EventCsvSink
    from edged.offline.replay import AnnotatedVideoSink, Replay, create_file_sinks
    from edged.sinks.clips import ClipRecorder, create_clip_directory

    name = camera or next(iter(config.cameras))
    if source_fps:
        config.cameras[name] = config.cameras[name].model_copy(update={"source_fps": source_fps})
    start_unix_time = start_time.timestamp() if start_time else 0
    with Detector.from_config(config) as detector, ExitStack() as stack:
        sinks = create_file_sinks(config)
        if video_path:
            sinks.append(AnnotatedVideoSink(video_path, config.cameras[name]))
        if csv_path:
            time_zone = start_time.tzinfo if start_time else UTC
            sinks.append(EventCsvSink(csv_path, start_unix_time, time_zone))
        for sink in sinks:
            stack.callback(sink.close)
        recorder = None
        if config.clips:
            directory = create_clip_directory(config.clips, config.state_dir)
            recorder = ClipRecorder(config.clips, config.cameras[name], directory, blocking=True)
            stack.callback(recorder.close)
        replay = Replay(config, name, detector, start_unix_time)
        print_json_lines(replay.generate_messages(sinks, recorder), "message")
