from edged.offline.evaluation.loader import read_dataset
from tests.support.waiting import wait_until


def test_daemon_collects_into_the_state_directory(tmp_path, broker, start_daemon):
    daemon = start_daemon(broker.port, "dataset=true")
    wait_until(lambda: list(tmp_path.glob("state/dataset/images/val/*-front-*.jpg")))
    daemon.terminate()
    dataset = read_dataset(tmp_path / "state/dataset/data.yaml")
    assert dataset.names == {0: "person", 1: "car", 2: "dog"}
    assert dataset.object_count > 0
