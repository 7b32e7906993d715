"""Downloads from the catalog, against a local server."""

import functools
import hashlib
import http.server
import os
import threading
from dataclasses import replace
from pathlib import Path

import pytest

from edged.core.errors import UnavailableError
from edged.models.catalog import CATALOG, CatalogEntry, fetch_model
from tests.support.commands import DEMO_MODEL, run_cli
from tests.support.models import open_detector
from tests.support.waiting import get_free_port


@pytest.fixture
def served_path(tmp_path, monkeypatch, cleanup):
    """Point the entry `yolov8n` at this path on a local server, with the demo model's hash."""
    (directory := tmp_path / "served").mkdir()
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=directory)
    server = cleanup.enter_context(http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    cleanup.callback(server.shutdown)
    url = f"http://127.0.0.1:{server.server_port}/m.tflite"
    entry = CatalogEntry(url, hashlib.sha256(DEMO_MODEL.read_bytes()).hexdigest(), "Test-License")
    monkeypatch.setitem(CATALOG, "yolov8n", entry)
    monkeypatch.setenv("CACHE_DIRECTORY", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    return directory / "m.tflite"


def test_model_is_downloaded_once_and_its_license_logged(served_path, caplog):
    caplog.set_level("INFO")
    served_path.write_bytes(DEMO_MODEL.read_bytes())
    assert open_detector("YOLOv8n").label_map[0] == "person"
    assert "Test-License" in caplog.text
    served_path.unlink()
    assert open_detector("yolov8n").label_map[0] == "person"


def test_download_with_wrong_hash_is_discarded(served_path):
    served_path.write_bytes(DEMO_MODEL.read_bytes()[:-1])
    with pytest.raises(UnavailableError, match=f"expected {CATALOG['yolov8n'].sha256}"):
        fetch_model("yolov8n")
    assert not list(Path(os.environ["CACHE_DIRECTORY"]).rglob("*.tflite"))


@pytest.mark.usefixtures("served_path")
def test_download_error_names_the_path_for_a_manual_copy(monkeypatch):
    unreachable = replace(CATALOG["yolov8n"], url=f"http://127.0.0.1:{get_free_port()}/")
    monkeypatch.setitem(CATALOG, "yolov8n", unreachable)
    with pytest.raises(UnavailableError) as caught:
        fetch_model("yolov8n")
    path = Path(str(caught.value).partition("save it as ")[2].partition(", or")[0])
    path.parent.mkdir(parents=True)
    path.write_bytes(DEMO_MODEL.read_bytes())
    assert fetch_model("yolov8n") == path


def test_misspelled_name_gets_a_suggestion():
    assert 'Did you mean "yolov8n"?' in run_cli("inspect", "yolo8n", code=78).stderr
