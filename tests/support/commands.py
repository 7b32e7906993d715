"""Runs edged as users do: in a subprocess."""

import json
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from edged.config.source import DEMO_SOURCE
from tests.support.waiting import wait_until

EDGED = [sys.executable, "-m", "edged"]
DEMO_MODEL = Path(__file__).parents[2] / "edged/demo/demo_model.tflite"
INJECTED_EXCEPTION_TEXT = "injected by a test"
_STOP_TIMEOUT_SECONDS = 3  # as documented for `systemctl stop`


def _format_set_options(settings):
    return [word for setting in settings for word in ("--set", setting)]


def run_cli(*arguments, code=0, settings=(), env=None, **options):
    """Run a command, and assert that it exits with `code` and prints no traceback or warning."""
    command = [*EDGED, *map(str, arguments), *_format_set_options(settings)]
    environment = os.environ | (env or {})
    result = subprocess.run(command, capture_output=True, text=True, env=environment, **options)
    assert "Traceback" not in result.stderr, result.stderr
    assert "Warning: " not in result.stderr, result.stderr
    assert result.returncode == code, result.stderr
    return result


def run_json_lines(*arguments, **options):
    return [json.loads(line) for line in run_cli(*arguments, **options).stdout.splitlines()]


class RunningDaemon:
    """`edged run`, publishing under edged/test/, with one camera named front."""

    def __init__(
        self,
        directory,
        port,
        *settings,
        source=DEMO_SOURCE,
        model=DEMO_MODEL,
        env=None,
        config=None,
        program=EDGED,
    ):
        """A `config` file must name the source and the model itself."""
        arguments = ["-c", config] if config else ["--model", model]
        defaults = ["name=test", "mqtt.host=127.0.0.1", "mqtt.stats_interval=0.3"]
        defaults += [f"mqtt.port={port}"] if port else []
        defaults += [] if config else [f"cameras.front.source={json.dumps(str(source))}"]
        descriptor, name = tempfile.mkstemp(".log", dir=directory)
        self._log_path = Path(name)
        self.process = subprocess.Popen(
            [*program, "run", *arguments, *_format_set_options([*defaults, *settings])],
            stderr=descriptor,
            env=os.environ | (env or {}),
        )
        os.close(descriptor)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        print(self.log)
        assert "Traceback" not in self.log or INJECTED_EXCEPTION_TEXT in self.log

    @property
    def log(self):
        return self._log_path.read_text()

    def wait_for_log(self, text):
        wait_until(lambda: text in self.log)

    def reload(self):
        self.process.send_signal(signal.SIGHUP)

    def terminate(self):
        self.process.send_signal(signal.SIGTERM)
        assert self.process.wait(_STOP_TIMEOUT_SECONDS) == 0
