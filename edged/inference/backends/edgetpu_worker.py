"""Runs a model on an Edge TPU in a separate process, since libedgetpu can abort or hang its host.

Usage: edgetpu_worker.py RUNTIMES DEVICE FD. It uses the first installed package of the
comma-separated RUNTIMES. The file FD initially contains the model, and then the input and output
tensors. Each byte on stdin requests an attempt to open the device or, once it is open, an
inference. Each response is a line of JSON on stdout.

This file imports nothing from edged and is valid Python 3.7, so that it can run under whichever
Python has a runtime that matches the library.
"""

from __future__ import annotations

import contextlib
import ctypes
import errno
import importlib
import importlib.util
import json
import mmap
import os
import re
import signal
import socket
import struct
import sys
import time
from typing import Any

LIBRARY_NAME = "libedgetpu.so.1"
TENSOR_ALIGNMENT_BYTES = 64
DEVICE_TYPES = ("pci", "usb")  # by the value of `enum edgetpu_device_type`
LOCK_POLL_SECONDS = 0.02


class OpenError(Exception):
    """The device cannot be opened now. `fields` is the response."""

    def __init__(self, code: str, **fields: Any) -> None:
        super().__init__(code)
        self.fields = dict(fields, error=code)


class EdgeTpuDevice(ctypes.Structure):
    """`struct edgetpu_device` of edgetpu_c.h."""

    _fields_ = (("type", ctypes.c_int), ("path", ctypes.c_char_p))


def list_devices() -> list[tuple[str, str]]:
    """Return the type and path of each attached device, in the library's order. Opens none."""
    try:
        library = ctypes.CDLL(LIBRARY_NAME)
    except OSError:
        raise OpenError("library") from None
    library.edgetpu_list_devices.restype = ctypes.POINTER(EdgeTpuDevice)
    count = ctypes.c_size_t()
    records = library.edgetpu_list_devices(ctypes.byref(count))
    devices = [(DEVICE_TYPES[entry.type], entry.path.decode()) for entry in records[: count.value]]
    library.edgetpu_free_devices(records)
    return devices


def select_devices(devices: list[tuple[str, str]], selector: str) -> list[tuple[str, str]]:
    """Return the matches of a selector such as `usb` or `usb:1`.

    Indices follow the paths, which name USB ports. The library's order is unstable: it lists
    devices without firmware first, and opening a device uploads its firmware.
    """
    device_type, _, index = selector.partition(":")
    matches = sorted(
        (device for device in devices if device_type in ("", device[0])),
        key=lambda device: (device[0], [int(part) for part in re.findall(r"[0-9]+", device[1])]),
    )
    return matches[int(index) : int(index) + 1] if index else matches


def get_lock_address(name: str) -> str:
    """An abstract socket needs no file that all users and sandboxes can write."""
    return "\0edged:" + name[-100:]


def acquire_lock(name: str) -> socket.socket | None:
    """Return a system-wide lock, held until it is closed, or None if another process holds it."""
    lock = socket.socket(socket.AF_UNIX)
    try:
        lock.bind(get_lock_address(name))
    except OSError as error:
        lock.close()
        if error.errno != errno.EADDRINUSE:
            raise
        return None
    lock.listen(socket.SOMAXCONN)  # for `get_lock_owner`
    return lock


def get_lock_owner(name: str) -> int | None:
    """Return the process id of the edged whose worker holds a lock, if it is visible."""
    with socket.socket(socket.AF_UNIX) as client, contextlib.suppress(OSError):
        client.setblocking(False)
        client.connect(get_lock_address(name))
        pid = struct.unpack("i", client.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 4))[0]
        with open(f"/proc/{pid}/stat") as file:  # noqa: PTH123
            return int(file.read().rpartition(")")[2].split()[1])
    return None


def open_device(runtimes: str, selector: str) -> tuple[Any, Any, socket.socket]:
    """Return the runtime's module, a delegate and the lock of the first free matching device.

    The library resets a USB device whenever it opens it, which aborts any process that uses it.
    """
    importlib.invalidate_caches()
    runtime = next(filter(importlib.util.find_spec, runtimes.split(",")), None)
    if runtime is None:
        raise OpenError("runtime")
    while True:  # one open at a time, since each changes the library's indices
        open_lock = acquire_lock("edgetpu-open")
        if open_lock:
            break
        time.sleep(LOCK_POLL_SECONDS)
    with open_lock:
        failure = OpenError("absent")
        for device_type, path in select_devices(list_devices(), selector):
            device_lock = acquire_lock(path)
            if device_lock is None:
                failure = OpenError("busy", pid=get_lock_owner(path))
                continue
            module = importlib.import_module(f"{runtime}.interpreter")
            try:
                paths = [entry[1] for entry in list_devices() if entry[0] == device_type]
                options = {"device": f"{device_type}:{paths.index(path)}"}
                return module, module.load_delegate(LIBRARY_NAME, options), device_lock
            except ValueError:
                device_lock.close()
                failure = OpenError("open")
        raise failure


def main(runtimes: str, device: str, shared_fd: int) -> None:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # exit silently if the parent has exited
    responses = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # the library may print to stdout

    def send_response(**fields: Any) -> None:
        print(json.dumps(fields), file=responses)

    while True:
        if not os.read(0, 1):
            return
        try:
            module, delegate, device_lock = open_device(runtimes, device)
            break
        except OpenError as error:
            send_response(**error.fields)
    device_lock.detach()  # the kernel releases it when this process exits
    import numpy as np  # a dependency of the runtime

    content = os.pread(shared_fd, os.fstat(shared_fd).st_size, 0)
    if not content:
        send_response(tensors=[])
        return
    try:
        interpreter = module.Interpreter(model_content=content, experimental_delegates=[delegate])
        interpreter.allocate_tensors()
        interpreter.invoke()  # uploads the weights
    except (RuntimeError, ValueError) as error:
        send_response(error="model", reason=str(error).splitlines()[0])
        return

    output_details = interpreter.get_output_details()
    indices = [details["index"] for details in interpreter.get_input_details() + output_details]
    tensors, size_bytes = [], 0
    for values in map(interpreter.get_tensor, indices):
        tensors.append({"shape": values.shape, "dtype": values.dtype.name, "offset": size_bytes})
        size_bytes += values.nbytes + -values.nbytes % TENSOR_ALIGNMENT_BYTES
    os.ftruncate(shared_fd, size_bytes)
    memory = mmap.mmap(shared_fd, size_bytes)
    input_tensor, *outputs = (np.ndarray(buffer=memory, **tensor) for tensor in tensors)
    send_response(tensors=tensors, quantization=[entry["quantization"] for entry in output_details])
    while os.read(0, 1):
        interpreter.set_tensor(indices[0], input_tensor)
        interpreter.invoke()
        for position, output in enumerate(outputs, 1):
            output[...] = interpreter.tensor(indices[position])()
        send_response()


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]))
