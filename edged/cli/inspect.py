"""The `inspect` command."""

import json

import click

from edged.cli.common import CommandOptions, add_common_options


@click.command("inspect")
@click.argument("path", metavar="[MODEL]", required=False)
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@add_common_options
def command(options: CommandOptions, path: str | None, as_json: bool) -> None:
    """Show a model's tensors, output layout, preprocessing and optimizations."""
    config = options.load_config(model=path)

    from edged.models.description import format_model, serialize_model
    from edged.models.loader import load_model

    variants = load_model(config.model)
    if as_json:
        click.echo(json.dumps(serialize_model(variants, config.model), indent=2))
    else:
        click.echo(format_model(variants, config.model))
