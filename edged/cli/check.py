"""`edged check`."""

import click

from edged.cli.common import CommandOptions, add_common_options


@click.command("check")
@add_common_options
def command(options: CommandOptions) -> None:
    """Validate the config and the model, and show each effective value with its origin."""
    from edged.config.effective import ConfigLoader
    from edged.config.listing import format_listing

    effective = ConfigLoader(options.read_raw_config).load()

    from edged.daemon.checks import validate_credentials, validate_source_paths
    from edged.detection.detector import Detector
    from edged.models.loader import load_model

    validate_credentials(effective.config)
    validate_source_paths(effective.config)
    variants = load_model(effective.config.model)
    effective = effective.validate_labels(variants.label_map)
    effective.log_invalid_overrides(None)
    with Detector.from_model(variants, effective.config.model) as detector:
        click.echo("\n".join(format_listing(effective.config, effective.locations)))
        if options.config_path is None:
            click.echo("No config file was read: these are the defaults. Name one with -c FILE.")
        click.echo(f"OK. The model runs on {detector.pool.device}.")
