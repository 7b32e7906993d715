"""Publishes numbered events: `python -m tests.support.event_source PORT DIRECTORY COUNT`.

The numbers continue from the persisted line total, so that a lost or repeated count is visible.
Prints a line for each 100 events, closes stdout after the last, and runs until it is killed.
"""

import os
import signal
import sys
import time
from pathlib import Path

from edged.storage.camera_state import get_persisted_counters
from tests.support.events import open_mqtt_sink, publish_event


def main(port, directory, event_count):
    with open_mqtt_sink(int(port), Path(directory)) as (sink, outbox):
        totals = get_persisted_counters(outbox, "front").line_totals
        for index in range(totals.get("gate", {}).get("in", 0), int(event_count)):
            publish_event(sink, 1, "crossed", event_id=str(index), line="gate", direction="in")
            if index % 100 == 0:
                print(flush=True)
            time.sleep(0.0005)
        os.close(sys.stdout.fileno())
        signal.pause()


if __name__ == "__main__":
    main(*sys.argv[1:])
