"""The HTTP server. Its threads are idle while no client is connected."""

import logging
import threading
from typing import Any, cast

from waitress import wasyncore
from waitress.server import create_server

from edged.config.web import WebConfig
from edged.daemon.app import Daemon
from edged.daemon.commands import MAX_COMMAND_BYTES
from edged.web.routes import create_app

_THREAD_COUNT = 2
_MAX_BUFFERED_RESPONSE_BYTES = 8 << 20  # waitress spills a larger response to the SD card
_IDLE_TIMEOUT_SECONDS = 30
_CLOSE_TIMEOUT_SECONDS = 2
logger = logging.getLogger(__name__)


class WebServer:
    """Serves `daemon` until it is closed. Raises OSError if it cannot listen."""

    def __init__(self, daemon: Daemon, config: WebConfig) -> None:
        logging.getLogger("waitress").setLevel(logging.ERROR)
        self._channels: dict[int, Any] = {}
        try:
            self._server: Any = create_server(
                create_app(daemon, config),
                self._channels,
                host=str(config.host),
                port=config.port,
                threads=_THREAD_COUNT,
                max_request_body_size=2 * MAX_COMMAND_BYTES,
                outbuf_overflow=_MAX_BUFFERED_RESPONSE_BYTES,
                channel_timeout=_IDLE_TIMEOUT_SECONDS,
                ident="edged",
            )
        except OSError:
            self._close_channels()
            raise
        self._thread = threading.Thread(target=self._server.run, name="web", daemon=True)
        self._thread.start()
        host = f"[{config.host}]" if config.host.version == 6 else config.host
        port = cast(Any, self._server).effective_port
        logger.info("The web UI is at http://%s:%s/", host, port)

    def close(self) -> None:
        """Stop listening, and close every connection."""
        self._server.trigger.pull_trigger(self._close_channels)  # runs on the server's thread
        self._thread.join(_CLOSE_TIMEOUT_SECONDS)

    def _close_channels(self) -> None:
        for channel in list(self._channels.values()):
            if dispatcher := getattr(channel, "task_dispatcher", None):
                dispatcher.set_thread_count(0)
        wasyncore.close_all(self._channels)
