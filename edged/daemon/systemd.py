"""The sd_notify protocol: readiness, status and the watchdog."""

import contextlib
import os
import socket
import time
from collections.abc import Callable

_MAX_WATCHDOG_INTERVAL_SECONDS = 5
_NOTIFICATIONS_PER_TIMEOUT = 4


def notify_systemd(**fields: object) -> None:
    """Send `fields`, such as `READY=1`. Does nothing outside systemd."""
    if not (address := os.environ.get("NOTIFY_SOCKET")):
        return
    if address.startswith("@"):  # the abstract namespace
        address = "\0" + address[1:]
    lines = (f"{key}={' '.join(str(value).split())}" for key, value in fields.items())
    with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as client:
        client.sendto("\n".join(lines).encode(errors="replace"), socket.MSG_DONTWAIT, address)


class Watchdog:
    """Notifies systemd's watchdog for as long as the daemon makes progress."""

    def __init__(self, has_progressed_since: Callable[[float], bool]) -> None:
        """`has_progressed_since` takes the monotonic time of the last notification."""
        timeout_seconds = int(os.environ.get("WATCHDOG_USEC") or 0) / 1e6 or float("inf")
        self._interval_seconds = min(
            timeout_seconds / _NOTIFICATIONS_PER_TIMEOUT, _MAX_WATCHDOG_INTERVAL_SECONDS
        )
        self._has_progressed_since = has_progressed_since
        self._last_notification_time = time.monotonic()

    def notify_if_due(self) -> None:
        """Send `WATCHDOG=1` if the interval has passed and there was progress."""
        now, last_time = time.monotonic(), self._last_notification_time
        if now - last_time >= self._interval_seconds and self._has_progressed_since(last_time):
            notify_systemd(WATCHDOG=1)
            self._last_notification_time = now
