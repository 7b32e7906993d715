"""As root: python -m tools.arm DIRECTORY. The directory caches the built system for the next run.

It needs Debian's debootstrap, qemu-system-arm, apt-utils, kmod, cpio and gcc-aarch64-linux-gnu.
"""

import hashlib
import json
import shutil
import sys
import tomllib
from pathlib import Path

import click
import numpy as np

from tests.support import corpus
from tests.support.models import write_color_model, write_edgetpu_model
from tools.arm import system
from tools.arm.system import run_command

CHECKOUT = Path(__file__).parents[2]
PYTHONS = {"bookworm": "3.11", "trixie": "3.13"}
# Together, these exercise every graph pass.
MODELS = (
    "yolov8n_640_full_integer_quant",
    "yolov8n_320_int8_floatio",
    "yolo11n_640_full_integer_quant",
    "yolo26n_640_w8a32_nchw",
    "yolov5n_640_int8_uint8io",
    "ssd_mobilenet_v1_tf1_with_metadata",
)


def download_wheels(directory: Path, python: str, *requirements: str) -> None:
    glibcs = ["2014", *(f"_2_{minor}" for minor in range(17, 37))]
    options = [f"--platform=manylinux{glibc}_aarch64" for glibc in glibcs]
    options += ["--only-binary=:all:", f"--python-version={python}", f"--dest={directory}"]
    run_command(sys.executable, "-m", "pip", "download", "-q", *options, *requirements)


def add_coral(payload: Path) -> None:
    """Replace the installer's two downloads with the fake library and PyPI's runtime."""
    coral, package = payload / "coral", payload.parent / "libedgetpu"
    for directory in (coral, package / "DEBIAN", package / "usr/lib"):
        directory.mkdir(parents=True, exist_ok=True)
    source = CHECKOUT / "tests/support/fakes/libedgetpu.c"
    run_command(
        "aarch64-linux-gnu-gcc",
        "-shared",
        "-fPIC",
        "-o",
        package / "usr/lib/libedgetpu.so.1",
        source,
    )
    fields = {"Package": "libedgetpu1-std", "Version": "0", "Architecture": "arm64"}
    fields |= {"Maintainer": "edged", "Description": "A fake"}
    (package / "DEBIAN/control").write_text(
        "".join(f"{key}: {value}\n" for key, value in fields.items())
    )
    run_command("dpkg-deb", "--build", package, coral / "libedgetpu.deb")
    download_wheels(coral, "3.11", "--no-deps", "tflite-runtime==2.14.0")
    download_wheels(payload / "wheels", "3.11", "numpy==1.26.4")
    pins = (
        f"{hashlib.sha256(file.read_bytes()).hexdigest()} file:///payload/coral/{file.name}\n"
        for file in sorted(coral.iterdir())
    )
    (payload / "edged/systemd/coral-downloads.txt").write_text("".join(pins))


def add_models(payload: Path) -> None:
    """Add the models, and their detections on the host as the guest's expected results."""
    (models := payload / "models").mkdir()
    write_color_model(models / "color.tflite")
    output = np.zeros((1, 7, 84))
    output[0, :, 0] = [0.5, 0.5, 0.2, 0.2, 0, 0, 0.8]
    write_edgetpu_model(models / "blue_edgetpu.tflite", output)
    (images := payload / "images").mkdir()
    for image in sorted((corpus.COCO / "images").iterdir())[:4]:
        shutil.copy(image, images)
    edged, expected = [sys.executable, "-m", "edged"], {}
    for name in MODELS:
        model = shutil.copy(corpus.get_model_path(name), models)
        lines = run_command(
            *edged, "detect", images, "--model", model, "--set", "detect.min_score=0.2"
        )
        expected[name] = {
            "rewrites": json.loads(run_command(*edged, "inspect", model, "--json"))["rewrites"],
            "frames": [json.loads(line)["detections"] for line in lines.splitlines()],
        }
    (payload / "expected.json").write_text(json.dumps(expected))


@click.command(help=__doc__)
@click.argument("work_directory", type=click.Path(path_type=Path, resolve_path=True))
@click.option("--suite", type=click.Choice(list(PYTHONS)), default="bookworm")
@click.option("--cpu", default="cortex-a72", help="A Pi 4's; a Pi 5 has a cortex-a76.")
def main(work_directory: Path, suite: str, cpu: str) -> None:
    (work_directory := work_directory / suite).mkdir(parents=True, exist_ok=True)
    if not (work_directory / "system.img").exists():
        system.build_system(work_directory, suite)
    shutil.rmtree(payload := work_directory / "payload", ignore_errors=True)
    for name in run_command(
        "git", "ls-files", "-co", "--exclude-standard", cwd=CHECKOUT
    ).splitlines():
        (payload / "edged" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(CHECKOUT / name, payload / "edged" / name)
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())
    numpy_deb = next(work_directory.glob("root/srv/debs/python3-numpy_*"))
    numpy = run_command("dpkg-deb", "--field", numpy_deb, "Version").partition(":")[2]
    numpy = numpy.replace("+", "-").partition("-")[0]
    requirements = [*project["project"]["dependencies"], *project["build-system"]["requires"]]
    download_wheels(payload / "wheels", PYTHONS[suite], *requirements, f"numpy=={numpy}")
    add_coral(payload)
    add_models(payload)
    system.make_disk(payload, work_directory / "payload.img", "1G")
    run_command("cp", "--sparse=always", work_directory / "system.img", work_directory / "used.img")
    disks = work_directory / "used.img", work_directory / "payload.img"
    console = system.boot_guest(work_directory, cpu, *disks)
    console += system.boot_guest(work_directory, cpu, *disks, memory="512M")  # as a Pi Zero 2 W
    sys.exit(0 if "FINISHED" in console and "FAILED:" not in console else 1)


if __name__ == "__main__":
    main()
