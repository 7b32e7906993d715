"""`edged run`."""

import os
import signal

import click

from edged.cli.common import CommandOptions, add_common_options
from edged.cli.daemon_support import STOP_SIGNALS, create_web_server, watch_signals


@click.command("run")
@click.option(
    "--source", help="One camera: picamera:0, /dev/video0, rtsp://..., a video or a directory."
)
@add_common_options
def command(options: CommandOptions, source: str | None) -> None:
    """Run the daemon. SIGHUP reloads the config."""
    for signal_number in STOP_SIGNALS:  # the imports take seconds on a Pi, and need no cleanup
        signal.signal(signal_number, lambda *_: os._exit(0))
    should_reload = watch_signals(signal.SIGHUP)

    from edged.config.effective import ConfigLoader
    from edged.daemon.app import Daemon
    from edged.daemon.checks import validate_source_paths

    daemon = Daemon(ConfigLoader(lambda: options.read_raw_config(source=source)), create_web_server)
    if source:  # probably a typo; a path in the config may be on a disk that is mounted late
        validate_source_paths(daemon.get_config().config)
    daemon.run(watch_signals(*STOP_SIGNALS), should_reload)
