"""A Debian arm64 system for QEMU. It has no network, so it can reach only its own disks."""

import shutil
import subprocess
import sys
from pathlib import Path

_PACKAGES = "systemd-sysv dbus udev kmod procps curl ca-certificates python3-venv"
_PACKAGES += " mosquitto mosquitto-clients v4l-utils"
# picamera2's requirements that Debian packages. pip sees them through --system-site-packages.
_PACKAGES += " python3-av python3-jsonschema python3-libarchive-c python3-numpy python3-piexif"
_PACKAGES += " python3-pil python3-prctl python3-tqdm"
_DISK_MODULES = "virtio_pci virtio_blk crc32c_generic ext4"
_INIT = """#!/bin/busybox sh
export PATH=/bin
/bin/busybox --install -s /bin
mount -t devtmpfs dev /dev
for module in {modules}; do modprobe $module; done
while [ ! -e /dev/vda ]; do sleep 1; done
mount -t ext4 /dev/vda /root
[ -e /root/first-boot ] && exec switch_root /root /first-boot
exec switch_root /root /sbin/init
"""
_FIRST_BOOT = """#!/bin/sh -e
export PATH=/usr/sbin:/usr/bin:/sbin:/bin
/debootstrap/debootstrap --second-stage
dpkg --remove python3-venv
echo 'deb [trusted=yes] file:/srv/debs ./' > /etc/apt/sources.list
echo guest > /etc/hostname
echo '127.0.0.1 localhost guest' > /etc/hosts
echo '/dev/vdb /payload ext4 ro,X-mount.mkdir 0 0' > /etc/fstab
systemctl enable guest-test
systemctl mask serial-getty@ttyAMA0
rm /first-boot
sync
mount -t proc proc /proc || true
echo o > /proc/sysrq-trigger
sleep 60
"""
_TEST_UNIT = """[Unit]
RequiresMountsFor=/payload
After=mosquitto.service
[Service]
ExecStart=/usr/bin/python3 -u /payload/edged/tools/arm/guest.py
StandardOutput=tty
TTYPath=/dev/console
[Install]
WantedBy=multi-user.target
"""


def run_command(*command: object, **options: object) -> str:
    arguments = [str(argument) for argument in command]
    result = subprocess.run(arguments, check=True, stdout=subprocess.PIPE, text=True, **options)
    return result.stdout


def make_disk(directory: Path, disk: Path, size: str) -> None:
    disk.unlink(missing_ok=True)
    run_command("mkfs.ext4", "-q", "-d", directory, disk, size)


def build_system(work_directory: Path, suite: str) -> None:
    """Write `vmlinuz`, `initrd` and `system.img` to `work_directory`."""
    root = work_directory / "root"
    shutil.rmtree(root, ignore_errors=True)
    include = "--include=" + ",".join(_PACKAGES.split())
    run_command(
        "debootstrap", "--foreign", "--arch=arm64", "--variant=minbase", include, suite, root
    )
    debs = shutil.copytree(root / "var/cache/apt/archives", root / "srv/debs")
    (debs / "Packages").write_text(run_command("apt-ftparchive", "packages", ".", cwd=debs))
    _add_kernel(work_directory, root, suite)
    _write_file(root / "first-boot", _FIRST_BOOT, 0o755)
    _write_file(root / "etc/systemd/system/guest-test.service", _TEST_UNIT)
    _write_file(root / "etc/modules-load.d/vivid.conf", "vivid\n")
    webcam = "options vivid node_types=1 num_inputs=1 input_types=0\n"
    _write_file(root / "etc/modprobe.d/vivid.conf", webcam)
    make_disk(root, partial_image := work_directory / "partial.img", "4G")
    if "Base system installed successfully" not in boot_guest(
        work_directory, "cortex-a72", partial_image
    ):
        sys.exit("The system could not be built.")
    partial_image.rename(work_directory / "system.img")


def boot_guest(work_directory: Path, cpu: str, *disks: Path, memory: str = "3G") -> str:
    """Boot the guest, and print and return its console output until it powers off."""
    command = ["timeout", "7200", "qemu-system-aarch64", "-M", "virt", "-accel", "tcg", "-cpu", cpu]
    command += ["-smp", "2", "-m", memory, "-nic", "none", "-nographic", "-monitor", "none"]
    command += ["-kernel", f"{work_directory}/vmlinuz", "-initrd", f"{work_directory}/initrd"]
    command += ["-append", "console=ttyAMA0 quiet rw systemd.show_status=0"]
    for disk in disks:
        command += ["-drive", f"file={disk},if=virtio,format=raw,cache=unsafe"]
    lines = []
    with subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True, errors="replace"
    ) as qemu:
        for line in qemu.stdout or ():
            print(line, end="", flush=True)
            lines.append(line)
    return "".join(lines)


def _write_file(path: Path, text: str, mode: int = 0o644) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(mode)


def _add_kernel(work_directory: Path, root: Path, suite: str) -> None:
    """Add Debian's kernel, with the smallest initrd that can mount the disk."""
    apt = work_directory / "apt"
    mirror = (root / "debootstrap/deburis").read_text().split()[2].partition("/pool/")[0]
    keys = "[signed-by=/usr/share/keyrings/debian-archive-keyring.gpg]"
    _write_file(apt / "sources.list", f"deb {keys} {mirror} {suite} main\n")
    (apt / "lists/partial").mkdir(parents=True, exist_ok=True)
    options = [
        "-oAPT::Architecture=arm64",
        "-oAPT::Architectures=arm64",
        "-oAPT::Sandbox::User=root",
    ]
    options += [f"-oDir::Etc::SourceList={apt}/sources.list", "-oDir::Etc::SourceParts=-"]
    options += [f"-oDir::State={apt}", f"-oDir::Cache={apt}", "-oDir::State::status=/dev/null"]
    run_command("apt-get", *options, "update")
    kernel = run_command("apt-cache", *options, "depends", "linux-image-arm64").split()[2]
    run_command("apt-get", *options, "download", kernel, "busybox-static", cwd=apt)
    unpacked, initrd = work_directory / "kernel", work_directory / "initrd.d"
    for directory in ("usr/lib", "usr/bin"):
        (unpacked / directory).mkdir(parents=True, exist_ok=True)
    for deb in apt.glob("*.deb"):
        run_command("dpkg-deb", "--extract", deb, unpacked)
    modules = next(unpacked.glob("**/lib/modules/*"))
    version, base = modules.name, modules.parents[2]
    run_command("depmod", "--basedir", base, version)
    shutil.copytree(modules, root / "usr/lib/modules" / version, symlinks=True)
    shutil.copy(next(unpacked.glob("**/vmlinuz*")), work_directory / "vmlinuz")
    for directory in ("bin", "dev", "root"):
        (initrd / directory).mkdir(parents=True, exist_ok=True)
    shutil.copy(next(unpacked.glob("**/bin/busybox")), initrd / "bin")
    needed = run_command(
        "modprobe", "-aD", "-d", base, "-S", version, *_DISK_MODULES.split()
    ).split()
    for module in [*(Path(word) for word in needed if ".ko" in word), modules / "modules.dep"]:
        target = initrd / module.relative_to(base)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(module, target)
    _write_file(initrd / "init", _INIT.format(modules=_DISK_MODULES), 0o755)
    names = "\n".join(str(path.relative_to(initrd)) for path in initrd.rglob("*"))
    run_command(
        "cpio",
        "-o",
        "-H",
        "newc",
        "--quiet",
        "-O",
        work_directory / "initrd",
        input=names,
        cwd=initrd,
    )
