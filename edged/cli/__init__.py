"""The command line. Each command defers its heavy imports until it runs."""

import contextlib
import logging
import os
import sys

import click

from edged import __version__
from edged.cli import bench, check, demo, detect, doctor, evaluate, inspect, replay, run
from edged.cli.common import RedactingGroup

# These libraries read their settings at import time.
_ENVIRONMENT_DEFAULTS = {
    "OPENBLAS_NUM_THREADS": "1",  # library thread pools would compete with inference for cores
    "OPENCV_FOR_THREADS_NUM": "1",
    "OPENCV_IO_MAX_IMAGE_PIXELS": str(1 << 27),
    "OPENCV_LOG_LEVEL": "OFF",
    "LIBCAMERA_LOG_LEVELS": "WARN",
}


@click.group(
    "edged",
    cls=RedactingGroup,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__)
def command_group() -> None:
    """Object detection for Raspberry Pi and Coral: camera frames in, MQTT out."""


for module in (run, demo, detect, replay, inspect, check, doctor, evaluate, bench):
    command_group.add_command(module.command)


def main() -> None:
    """Run the command in `sys.argv`, and exit the process with its status."""
    for name, value in _ENVIRONMENT_DEFAULTS.items():
        os.environ.setdefault(name, value)
    try:
        command_group(prog_name="edged")
    except SystemExit as exit_request:
        exit_code = exit_request.code if isinstance(exit_request.code, int) else 1
    except Exception:
        logging.exception("Internal error: this is a bug in edged. Please report it.")
        exit_code = 1
    with contextlib.suppress(OSError):
        sys.stdout.flush()
    # A normal exit runs picamera2's atexit handler, which blocks forever on a stalled camera.
    os._exit(exit_code)
