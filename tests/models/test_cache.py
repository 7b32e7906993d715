import shutil
import sys

import numpy as np
import pytest

from edged.core.errors import UnavailableError
from edged.models import cache
from tests.support.commands import DEMO_MODEL, run_cli
from tests.support.graphs import ANALYSIS_REQUEST
from tests.support.images import make_solid_image, write_image


@pytest.fixture
def analyses(tmp_path, monkeypatch):
    """Use an empty cache, and return a list that grows by one for each analysis."""
    monkeypatch.setenv("CACHE_DIRECTORY", str(tmp_path / "cache"))
    calls, run_child = [], cache._run_child
    monkeypatch.setattr(cache, "_run_child", lambda *args: calls.append(1) or run_child(*args))
    return calls


def load_demo_model():
    return cache.load_analyzed_model(DEMO_MODEL, ANALYSIS_REQUEST)


def test_analysis_is_cached_and_repeated_after_corruption(tmp_path, analyses):
    model = load_demo_model()
    assert (load_demo_model(), len(analyses)) == (model, 1)
    [entry_path] = (tmp_path / "cache").rglob("*.zip")
    corrupt = bytearray(entry_path.read_bytes())
    corrupt[len(corrupt) // 2] ^= 1
    entry_path.write_bytes(corrupt)
    assert (load_demo_model(), len(analyses)) == (model, 2)


def test_corrupt_zip_headers_never_return_another_result(tmp_path, analyses):
    load_demo_model()
    [entry_path] = (tmp_path / "cache").rglob("*.zip")
    content, expected = entry_path.read_bytes(), cache._read_entry(entry_path)
    rng, is_rejected = np.random.default_rng(0), []
    for _ in range(300):
        corrupt = bytearray(content)
        corrupt[rng.integers(-150, 50)] = rng.integers(256)
        entry_path.write_bytes(corrupt)
        result = cache._read_entry(entry_path)
        assert result in (None, expected)
        is_rejected.append(result is None)
    assert any(is_rejected)


def test_unwritable_cache_is_only_a_warning(tmp_path, analyses, caplog):
    (tmp_path / "cache").touch()
    assert load_demo_model().spec.applied_passes
    assert [record.levelname for record in caplog.records] == ["WARNING"]


@pytest.mark.parametrize(
    "source", ["graph/passes/base.py", "inference/specs.py", "models/cache.py"]
)
def test_cache_key_covers_the_source(tmp_path, monkeypatch, source):
    ignore = shutil.ignore_patterns("__pycache__", "*.tflite")
    package_directory = shutil.copytree(cache._PACKAGE_DIRECTORY, tmp_path / "edged", ignore=ignore)
    monkeypatch.setattr(cache, "_PACKAGE_DIRECTORY", package_directory)
    old_key = cache._compute_cache_key("", ANALYSIS_REQUEST)
    (package_directory / source).write_text("")
    assert cache._compute_cache_key("", ANALYSIS_REQUEST) != old_key


def inject_child_fault(monkeypatch, tmp_path, statement, count):
    """Make the first `count` analysis processes execute `statement` at their start."""
    (counter_path := tmp_path / "started").write_text("")
    script = f"""
import os, pathlib, runpy, time
with open({str(counter_path)!r}, "a") as counter:
    if counter.write(".") and counter.tell() <= {count}:
        counter.close()
        {statement}
runpy.run_module("edged.models.analysis", run_name="__main__")
"""
    monkeypatch.setattr(cache, "_CHILD_COMMAND", [sys.executable, "-c", script])


def test_single_crash_is_retried(tmp_path, monkeypatch, analyses):
    inject_child_fault(monkeypatch, tmp_path, "os._exit(1)", count=1)
    assert load_demo_model().spec.applied_passes


def test_fallback_after_repeated_crashes_is_not_cached(tmp_path, monkeypatch, analyses):
    inject_child_fault(monkeypatch, tmp_path, "os._exit(1)", count=2)
    assert not load_demo_model().spec.applied_passes
    assert load_demo_model().spec.applied_passes


def test_timeout_is_a_transient_error(tmp_path, monkeypatch, analyses):
    with monkeypatch.context() as patch:
        inject_child_fault(patch, tmp_path, "time.sleep(60)", count=2)
        patch.setattr(cache, "ANALYSIS_TIMEOUT_SECONDS", 0.1)
        with pytest.raises(UnavailableError, match="timed out"):
            load_demo_model()
    assert load_demo_model().spec.applied_passes


def test_cache_is_private_and_commands_print_no_runtime_banner(tmp_path):
    image_path = write_image(tmp_path / "image.png", make_solid_image(64, 64))
    environment = {"CACHE_DIRECTORY": str(tmp_path / "cache")}
    result = run_cli("detect", image_path, "--model", DEMO_MODEL, env=environment, umask=0o022)
    assert "XNNPACK" not in result.stderr
    paths = [tmp_path / "cache", *(tmp_path / "cache").rglob("*")]
    assert [path.stat().st_mode & 0o077 for path in paths] == [0, 0, 0]
