"""`edged demo`."""

import logging
import shutil
import tempfile
import time

import click

from edged.cli.common import CommandOptions, add_common_options, create_missing_extra_error
from edged.cli.daemon_support import STOP_SIGNALS, create_web_server, watch_signals

_PREFERRED_WEB_PORT = 8080
log = logging.getLogger(__name__)


@click.command("demo")
@click.option(
    "--seconds",
    type=click.FloatRange(min=0),
    default=30,
    show_default=True,
    help="The duration; 0 runs until interrupted.",
)
@click.option("--source", help="A real camera, stream or video in place of the synthetic street.")
@click.option("--json", "as_json", is_flag=True, help="Print every MQTT message, not only events.")
@add_common_options
def command(options: CommandOptions, seconds: float, source: str | None, as_json: bool) -> None:
    """Run the daemon on a built-in scene, model and broker, and print its events."""
    should_stop = watch_signals(*STOP_SIGNALS)
    try:
        from edged.demo import broker
    except ImportError:
        raise create_missing_extra_error("demo") from None
    from edged.config.effective import ConfigLoader
    from edged.config.loader import Assignment
    from edged.daemon.app import Daemon
    from edged.daemon.checks import validate_source_paths
    from edged.demo import DEMO_ORIGIN, STREET_ASSIGNMENTS, output

    broker_port = broker.start_broker()
    state_directory = tempfile.mkdtemp(prefix="edged-demo-")
    click.get_current_context().call_on_close(
        lambda: shutil.rmtree(state_directory, ignore_errors=True)
    )
    is_synthetic = source is None and options.config_path is None
    web = {"enabled": True, "port": broker.find_free_port(_PREFERRED_WEB_PORT)}
    defaults = [
        Assignment(("web",), web, DEMO_ORIGIN),
        *(STREET_ASSIGNMENTS if is_synthetic else ()),
    ]
    # amqtt never answers an MQTT 5 CONNECT, so the fallback would wait for a timeout.
    mqtt = {"host": broker.HOST, "port": broker_port, "protocol": "3.1.1", "tuning": True}
    # The user's own broker and outbox are never touched, whatever the config says.
    forced = [
        Assignment(("mqtt",), mqtt, DEMO_ORIGIN),
        Assignment(("state_dir",), state_directory, DEMO_ORIGIN),
    ]
    loader = ConfigLoader(
        lambda: options.read_raw_config(source=source, defaults=defaults, forced=forced)
    )
    daemon = Daemon(loader, create_web_server)
    config = daemon.get_config().config
    validate_source_paths(config)
    if is_synthetic and not options.models:
        log.info("This is a demo model: it detects only the sprites of the synthetic street.")
    deadline = time.monotonic() + (seconds or float("inf"))
    with (
        broker.subscribe_to_device(broker_port, config.topic_root, output.print_message)
        if as_json
        else output.print_events(config)
    ):
        daemon.run(lambda: should_stop() or time.monotonic() > deadline)
