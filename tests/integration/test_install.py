"""edged installed outside the checkout, on each supported Python and runtime."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from edged.sources import synthetic
from tests.support.images import count_matches, get_payload_boxes, write_image
from tests.support.requirements import skip_unless

REPOSITORY = Path(__file__).parents[2]
BOOKWORM_NUMPY = "numpy==1.24.2"
pytestmark = pytest.mark.timeout(1200)


def run_command(*command, **options):
    # An inherited PYTHONPATH could import the checkout in place of the installed package.
    environment = os.environ | {"PYTHONPATH": ""}
    result = subprocess.run(command, capture_output=True, text=True, env=environment, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    reason = "downloads packages; set EDGED_TEST_INSTALL=1"
    skip_unless(os.environ.get("EDGED_TEST_INSTALL"), reason)
    directory = tmp_path_factory.mktemp("wheel")
    run_command(sys.executable, "-m", "build", "--wheel", "--outdir", directory, REPOSITORY)
    return next(directory.glob("*.whl"))


def create_venv(directory, version):
    """Return the `bin` directory of a new virtual environment."""
    python = shutil.which(f"python{version}")
    skip_unless(python, f"Python {version} is not on the PATH")
    run_command(python, "-m", "venv", directory / "venv")
    return directory / "venv/bin"


def assert_detects_sprites(bin_directory, directory, *options):
    image = write_image(directory / "street.png", synthetic.render_street(0))
    model = next(bin_directory.parent.glob("lib/*/site-packages/edged/demo/*.tflite"))
    command = [bin_directory / "edged", "detect", image, "--model", model, *options]
    payload = json.loads(run_command(*command, cwd=directory))
    expected = [sprite.box for sprite in synthetic.get_visible_sprites(0)]
    assert count_matches(expected, get_payload_boxes(payload)) >= 2


@pytest.mark.parametrize(("version", "origin"), [("3.12", "git"), ("3.13", "wheel")])
def test_demo_runs_from_wheel_and_git(tmp_path, wheel, version, origin):
    bin_directory = create_venv(tmp_path, version)
    url = {"git": f"git+file://{REPOSITORY}", "wheel": wheel.as_uri()}[origin]
    run_command(bin_directory / "pip", "install", "--no-compile", f"edged[demo] @ {url}")
    assert_detects_sprites(bin_directory, tmp_path)
    output = run_command(bin_directory / "edged", "demo", "--json", "--seconds", "10", cwd=tmp_path)
    assert '"label":"person"' in output


def test_bookworm_numpy_and_tflite_runtime(tmp_path, wheel, corpus):
    bin_directory = create_venv(tmp_path, "3.11")
    pip, edged = bin_directory / "pip", bin_directory / "edged"
    run_command(pip, "install", "--no-compile", f"{wheel}[tflite-runtime]", BOOKWORM_NUMPY)
    assert_detects_sprites(bin_directory, tmp_path)
    assert_detects_sprites(bin_directory, tmp_path, "--set", "model.runtime=tflite-runtime")

    run_command(pip, "uninstall", "-y", "ai-edge-litert")
    assert_detects_sprites(bin_directory, tmp_path)
    for name in ("yolov8n_640_oldcalib_edgetpu", "ssd_mobilenet_v1_tf1_with_metadata"):
        model = corpus.get_model_path(name)
        description = json.loads(run_command(edged, "inspect", model, "--json"))
        assert (description["runtime"], description["rewrites"]) == ("tflite-runtime", [])
    (truncated := tmp_path / "truncated.tflite").write_bytes(model.read_bytes()[:100_000])
    result = subprocess.run([edged, "check", "--model", truncated], capture_output=True, text=True)
    assert (result.returncode, truncated.name in result.stderr) == (78, True)


def test_installer_rejects_32_bit_system(tmp_path):
    # The other fakes stop the installer before it changes anything, should the check fail.
    outputs = {"dpkg": "armhf", "uname": "aarch64", "id": "1000"}
    for name, output in outputs.items():
        (tmp_path / name).write_text(f"#!/bin/sh\necho {output}\n")
        (tmp_path / name).chmod(0o755)
    env = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    installer = REPOSITORY / "systemd/install.sh"
    result = subprocess.run([installer], env=env, capture_output=True, text=True)
    assert result.returncode == 1
    assert "this one is armhf.\nInstall Raspberry Pi OS (64-bit)" in result.stderr


def test_make_demo_and_readme_install_in_clean_clone(tmp_path, wheel):
    run_command("git", "clone", "-q", REPOSITORY, clone := tmp_path / "clone")
    assert '"label":"person"' in run_command("make", "demo", "ARGS=--json --seconds 10", cwd=clone)
    install = re.search(r"^python3 -m venv .*", (clone / "README.md").read_text(), re.M)[0]
    install_eval = re.search(r"^pip install .*", (clone / "docs/datasets.md").read_text(), re.M)[0]
    check = "python -c 'import edged.offline.evaluation.scoring' && cd / && edged --version"
    script = f"{install} && {install_eval} && {check}"
    assert "version" in run_command("bash", "-c", script, cwd=clone)
