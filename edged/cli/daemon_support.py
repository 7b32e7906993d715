"""Signal handling and the web server factory, for the commands that run the daemon."""

import signal
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from edged.config.web import WebConfig
    from edged.daemon.app import Daemon
    from edged.web.server import WebServer

STOP_SIGNALS = signal.SIGTERM, signal.SIGINT


def watch_signals(*signal_numbers: int) -> Callable[[], bool]:
    """Return a function that returns whether one of the signals arrived since its last call."""
    received: deque[int] = deque(maxlen=1)
    for signal_number in signal_numbers:
        signal.signal(signal_number, lambda number, _: received.append(number))
    return lambda: bool(received and received.pop())


def create_web_server(daemon: "Daemon", config: "WebConfig") -> "WebServer":
    """Start the web server. Flask is imported only now, to save memory without it."""
    from edged.web.server import WebServer

    return WebServer(daemon, config)
