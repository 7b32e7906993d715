"""`edged doctor`."""

import logging
import sys

import click

from edged.cli.common import CommandOptions, add_common_options
from edged.core.errors import EdgedError


@click.command("doctor")
@add_common_options
def command(options: CommandOptions) -> None:
    """Check the runtime, TPU, cameras, broker and board, and give the fix for each failure."""
    config = options.load_config()

    from edged.doctor import iterate_checks
    from edged.models import loader

    logging.getLogger(loader.__name__).setLevel(logging.ERROR)  # the checks report the same facts
    failure_count = 0
    for title, run_check in iterate_checks(config):
        try:
            click.echo(f"ok    {title}: {run_check()}")
        except EdgedError as error:
            failure_count += 1
            click.echo(f"FAIL  {title}: {options.format_error(error)}")
    sys.exit(1 if failure_count else 0)
