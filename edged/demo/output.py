"""What `edged demo` prints on standard output."""

import contextlib
import logging
import time
from collections.abc import Iterator

import click

from edged.config.schema import Config
from edged.daemon import event_log

_HEADER_INTERVAL_LINES = 18  # so that one header is always visible in a terminal of 24 rows


def print_message(topic: str, payload: bytes) -> None:
    """Print one MQTT message."""
    text = f"({len(payload)} bytes of JPEG)" if topic.endswith("/snapshot") else payload.decode()
    click.echo(f"{topic} {text}")


@contextlib.contextmanager
def print_events(config: Config) -> Iterator[None]:
    """Print the daemon's event log, under a repeated header with the web UI's address."""
    web = config.web
    host = f"[{web.host}]" if web.host.version == 6 else web.host
    address = f"Web UI: http://{host}:{web.port}/   " if web.enabled and web.port else ""
    handler = _EventPrinter(f"{address}MQTT messages: edged demo --json")
    event_log.log.addHandler(handler)
    event_log.log.propagate = False
    try:
        yield
    finally:
        event_log.log.propagate = True
        event_log.log.removeHandler(handler)


class _EventPrinter(logging.Handler):
    def __init__(self, header: str) -> None:
        super().__init__()
        self._header, self._line_count = header, 0

    def emit(self, record: logging.LogRecord) -> None:
        if self._line_count % _HEADER_INTERVAL_LINES == 0:
            click.secho(f"\n{self._header}", bold=True)
        self._line_count += 1
        local_time = time.strftime("%H:%M:%S", time.localtime(record.created))
        click.echo(f"{local_time}  {record.getMessage()}")
