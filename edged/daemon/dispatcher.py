"""Owns the outbox and the sinks, and passes each frame result to all of them."""

from collections.abc import Callable
from typing import Any, TypeVar

from edged.config.clips import ClipsConfig
from edged.config.dataset import DatasetConfig
from edged.config.effective import EffectiveConfig
from edged.config.schema import Config
from edged.core.labels import LabelMap
from edged.core.types import Json
from edged.daemon.clip_slot import RecorderFactory, create_recorder_factory
from edged.daemon.event_log import EventLog
from edged.pipeline import FrameResult
from edged.sinks.base import Sink
from edged.sinks.history import HISTORY_FILE_NAME, EventHistory, EventQuery
from edged.sinks.messages import serialize_recovery_events
from edged.sinks.mqtt import MqttSink
from edged.sinks.snapshots import SnapshotWriter
from edged.storage.outbox import Outbox

_HISTORY_KEY = "history"
SectionT = TypeVar("SectionT")


class Dispatcher:
    """`mqtt` and `event_log` always exist. The other sinks follow their config sections."""

    def __init__(self, config: Config, on_command: Callable[[bytes], None]) -> None:
        self.outbox = Outbox(
            config.state_dir, config.mqtt.outbox_megabytes, serialize_recovery_events
        )
        self.mqtt = MqttSink(config, self.outbox, on_command)
        self.event_log = EventLog()
        self.recorder_factory: RecorderFactory | None = None  # replaced when `clips` changes
        self._clips_config: ClipsConfig | None = None
        # By config key: the section and its sink. Replaced, never mutated: other threads read it.
        self._optional_sinks: dict[str, tuple[Any, Sink]] = {}

    def start(self) -> None:
        """Read the outbox, and make the first attempt to connect."""
        self.outbox.start()
        self.mqtt.start()

    def apply_config(self, effective: EffectiveConfig, label_map: LabelMap | None) -> None:
        """Reconfigure the sinks. `label_map` is None until a model is loaded."""
        config, snapshots = effective.config, effective.config.snapshots
        tunable_values = effective.get_tunable_values() if config.mqtt.tuning else None
        self.mqtt.apply_config(config, label_map, tunable_values)
        directory = config.snapshot_directory
        self._apply_section(
            "snapshots",
            (directory, snapshots.megabytes) if snapshots and directory else None,
            lambda arguments: SnapshotWriter(*arguments),
        )
        # Without media to index, the history is not worth the writes to the SD card.
        history_path = config.state_dir / HISTORY_FILE_NAME if snapshots or config.clips else None
        self._apply_section(
            _HISTORY_KEY,
            (history_path,) if config.web.enabled else None,
            lambda arguments: EventHistory(*arguments),
        )
        if config.clips != self._clips_config:
            clips = self._clips_config = config.clips
            self.recorder_factory = (
                create_recorder_factory(clips, config.state_dir) if clips else None
            )
        self._apply_section(
            "dataset", config.dataset, lambda dataset: _create_dataset_sink(dataset, config)
        )

    def handle_result(self, result: FrameResult) -> None:
        """Pass `result` to every sink. Never blocks on I/O."""
        for _, sink in self._optional_sinks.values():
            sink.handle_result(result)
        self.mqtt.handle_result(result)
        self.event_log.handle_result(result)

    def list_events(self, query: EventQuery) -> list[Json]:
        """Return the payloads that match `query`, newest first; none without the web UI."""
        _, history = self._optional_sinks.get(_HISTORY_KEY, (None, None))
        return history.list_events(query) if isinstance(history, EventHistory) else []

    def get_sink_faults(self) -> dict[str, str]:
        """Return the faults of the optional sinks, by config key."""
        sinks = self._optional_sinks.items()
        return {key: fault for key, (_, sink) in sinks if (fault := getattr(sink, "fault", None))}

    def close(self) -> None:
        """Flush and close every sink, within a bounded time."""
        self.mqtt.close()
        self.outbox.close()
        sinks, self._optional_sinks = self._optional_sinks, {}
        for _, sink in sinks.values():
            sink.close()
        self.event_log.close()

    def _apply_section(
        self, key: str, section: SectionT | None, create_sink: Callable[[SectionT], Sink]
    ) -> None:
        """Replace the sink of `key` if `section` changed. None removes it."""
        sinks = dict(self._optional_sinks)
        previous_section, previous_sink = sinks.pop(key, (None, None))
        if section == previous_section:
            return
        if section is not None:
            sinks[key] = section, create_sink(section)
        self._optional_sinks = sinks
        if previous_sink:
            previous_sink.close()


def _create_dataset_sink(dataset: DatasetConfig, config: Config) -> Sink:
    from edged.sinks.dataset import DatasetSink  # only a daemon that collects pays for the import

    return DatasetSink(dataset, config.state_dir)
