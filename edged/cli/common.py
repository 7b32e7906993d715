"""The options, logging setup and error reporting that all commands share."""

import functools
import logging
import os
import re
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from edged.core.errors import ConfigKeyError, EdgedError, format_suggestion

if TYPE_CHECKING:
    from edged.config.loader import Assignment, RawConfig
    from edged.config.locations import SourceLocations
    from edged.config.schema import Config

_SYSLOG_PRIORITIES = {logging.DEBUG: 7, logging.INFO: 6, logging.WARNING: 4}
_SYSLOG_ERROR_PRIORITY = 3
_ASSIGNMENT_PATTERN = r"[^=.]+(\.[^=.]+){0,19}="  # a key of at most 20 components
log = logging.getLogger(__name__)


@dataclass
class CommandOptions:
    """The values of `--config`, `--model` and `--set`."""

    config_path: Path | None
    models: Sequence[str]  # only `eval` uses more than the last
    assignments: Sequence[str]
    source_locations: "SourceLocations | None" = field(default=None, init=False)

    def read_raw_config(
        self,
        *,
        model: str | None = None,
        source: str | None = None,
        camera: str | None = None,
        defaults: Sequence["Assignment"] = (),
        forced: Sequence["Assignment"] = (),
    ) -> "RawConfig":
        """Return the unvalidated config.

        In ascending precedence: the file, `defaults`, `--set`, `forced`, then `model` (default:
        `--model`) and `source`, which replaces the source of `camera`.
        """
        from edged.config.loader import Assignment, parse_assignment, read_raw_config

        assignments = [*defaults, *map(parse_assignment, self.assignments), *forced]
        if model or self.models:
            assignments.append(Assignment(("model", "path"), model or self.models[-1], "--model"))
        raw_config = read_raw_config(self.config_path, assignments, source, camera)
        self.source_locations = raw_config.locations
        return raw_config

    def load_config(self, **arguments: Any) -> "Config":
        """Return the validated config. `arguments` are those of `read_raw_config`."""
        from edged.config.loader import validate_config

        return validate_config(self.read_raw_config(**arguments))

    def format_error(self, error: EdgedError) -> str:
        """Return the message of `error`, with the source location of its config key, if any."""
        return self.source_locations.format_error(error) if self.source_locations else str(error)


class LocalPath(click.Path):
    """A path parameter that rejects a URL. `Path` would collapse its `//`, defeating redaction."""

    def __init__(self, **options: Any) -> None:
        super().__init__(path_type=Path, **options)

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if "://" in str(value):
            hint = "For a live stream, use `edged run --source URL`."
            self.fail(f"expected a local path; got {value}. {hint}", param, ctx)
        return super().convert(value, param, ctx)


class RedactingGroup(click.Group):
    """Redacts URL credentials from usage errors, which quote their arguments."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except click.UsageError as error:
            from edged.config.source import redact_url

            message = error.format_message()
            for argument in sys.argv[1:]:
                if match := re.search(r"\w+://.*", argument, re.DOTALL):
                    for text in (match[0], repr(match[0])[1:-1]):
                        message = message.replace(text, redact_url(match[0]))
            if message == error.format_message():
                raise
            raise click.UsageError(message, error.ctx) from None


def _validate_assignments(_context: Any, _option: Any, values: Sequence[str]) -> Sequence[str]:
    if not all(re.match(_ASSIGNMENT_PATTERN, value) for value in values):
        raise click.BadParameter("expected dotted.key=value, such as detect.min_score=0.6")
    return values


def add_common_options(command: Callable[..., None]) -> Callable[..., None]:
    """Decorate `command`, whose first parameter receives a `CommandOptions`.

    An `EdgedError` or a file error is logged without a traceback, and sets the exit status.
    """

    @click.option(
        "-c",
        "--config",
        "config_path",
        type=LocalPath(),
        metavar="FILE",
        help="The YAML config.",
    )
    @click.option(
        "--model",
        "models",
        multiple=True,
        metavar="PATH_OR_NAME",
        help="A .tflite file, or a catalog name.",
    )
    @click.option(
        "--set",
        "assignments",
        multiple=True,
        metavar="KEY=VALUE",
        callback=_validate_assignments,
        help="Override a key, such as detect.min_score=0.6. The value is YAML.",
    )
    @click.option("-v", "--verbose", is_flag=True, help="Enable debug logging.")
    @functools.wraps(command)
    def run_command(
        config_path: Path | None,
        models: Sequence[str],
        assignments: Sequence[str],
        verbose: bool,
        **command_arguments: Any,
    ) -> None:
        _configure_logging(verbose)
        options = CommandOptions(config_path, models, assignments)
        try:
            command(options, **command_arguments)
        except EdgedError as error:
            for line in options.format_error(error).splitlines():
                log.error("%s", line)
            sys.exit(error.exit_code)
        except OSError as error:
            if not error.filename:
                raise
            log.error("%s: %s.", error.filename, error.strerror)
            sys.exit(1)

    return run_command


class _JournalFormatter(logging.Formatter):
    """Prefixes each line with its syslog priority. The journal adds the timestamp."""

    def format(self, record: logging.LogRecord) -> str:
        prefix = f"<{_SYSLOG_PRIORITIES.get(record.levelno, _SYSLOG_ERROR_PRIORITY)}>"
        return "\n".join(prefix + line for line in super().format(record).splitlines())


def _configure_logging(verbose: bool) -> None:
    handler, stderr_stat = logging.StreamHandler(), os.fstat(2)
    if os.environ.get("JOURNAL_STREAM") == f"{stderr_stat.st_dev}:{stderr_stat.st_ino}":
        handler.setFormatter(_JournalFormatter())
    logging.basicConfig(handlers=[handler], format="%(message)s")
    logging.getLogger("edged").setLevel(logging.DEBUG if verbose else logging.INFO)


def validate_camera_name(config: "Config", name: str) -> None:
    """Raise ConfigKeyError if `config` has no camera called `name`."""
    if name not in config.cameras:
        suggestion = format_suggestion(name, config.cameras)
        raise ConfigKeyError(("cameras",), f'there is no camera "{name}".{suggestion}')


def print_json_lines(
    records: Iterable[dict[str, Any]], unit: str, total: int | None = None
) -> None:
    """Print one JSON line per record. If stdout is redirected, a terminal shows a progress bar."""
    import orjson

    if sys.stderr.isatty() and not sys.stdout.isatty():
        from edged.utils.progress import tqdm

        records = tqdm(records, total=total, unit=f" {unit}s", delay=1)
    for record in records:
        sys.stdout.buffer.write(orjson.dumps(record, option=orjson.OPT_APPEND_NEWLINE))
        sys.stdout.buffer.flush()


def create_missing_extra_error(extra: str) -> EdgedError:
    """Return the error for a command whose optional dependencies are not installed."""
    install_command = f"{sys.executable} -m pip install 'edged[{extra}]'"
    return EdgedError(f'This command requires the "{extra}" extra. Run: {install_command}')
