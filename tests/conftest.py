import os
from contextlib import ExitStack

import pytest
from hypothesis import HealthCheck, settings

from tests.support import corpus as corpus_files
from tests.support.brokers import Mosquitto, Subscriber
from tests.support.commands import RunningDaemon
from tests.support.images import write_street_video
from tests.support.requirements import skip_unless

settings.register_profile(
    "quick",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def shared_cache_directory(tmp_path_factory):
    os.environ["CACHE_DIRECTORY"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def isolated_state_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("STATE_DIRECTORY", str(tmp_path / "state"))
    monkeypatch.delenv("NOTIFY_SOCKET", raising=False)


@pytest.fixture(scope="session")
def corpus():
    skip_unless(corpus_files.ROOT.is_dir(), "EDGED_CORPUS does not name the corpus directory")
    return corpus_files


@pytest.fixture(scope="session")
def street_video(tmp_path_factory):
    return write_street_video(tmp_path_factory.mktemp("street") / "street.mp4", seconds=3)


@pytest.fixture
def cleanup():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def broker(tmp_path, cleanup):
    mosquitto = Mosquitto(tmp_path)
    cleanup.callback(mosquitto.stop)
    return mosquitto.start()


@pytest.fixture
def subscriber(broker, cleanup):
    return cleanup.enter_context(Subscriber(broker.port))


@pytest.fixture
def start_daemon(tmp_path, cleanup):
    def start(port, *settings, **options):
        return cleanup.enter_context(RunningDaemon(tmp_path, port, *settings, **options))

    return start
