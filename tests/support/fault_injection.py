"""Runs edged with faults that environment variables select.

CLOCK_OFFSET_FILE: a file with the seconds that are added to the wall clock.
FAULT_TARGET (module:Class.method): while the file FAULT_TRIGGER_FILE exists, the method raises
an exception, or with FAULT_DELAY_SECONDS it is delayed instead.
"""

import importlib
import os
import sys
import time
from pathlib import Path

FAULT_INJECTION_PROGRAM = [sys.executable, "-P", __file__]


def inject_fault(module_name, qualified_name):
    class_name, method_name = qualified_name.split(".")
    owner = getattr(importlib.import_module(module_name), class_name)
    original_method = getattr(owner, method_name)

    def faulty_method(*arguments, **keywords):
        if (trigger_path := Path(os.environ["FAULT_TRIGGER_FILE"])).exists():
            if "FAULT_DELAY_SECONDS" not in os.environ:
                raise RuntimeError("injected by a test")
            trigger_path.write_text("delayed")
            time.sleep(float(os.environ["FAULT_DELAY_SECONDS"]))
        return original_method(*arguments, **keywords)

    setattr(owner, method_name, faulty_method)


def offset_wall_clock(offset_path):
    get_real_time = time.time
    time.time = lambda: get_real_time() + float(offset_path.read_text() or 0)


if __name__ == "__main__":
    from edged.cli import main

    if offset_file := os.environ.get("CLOCK_OFFSET_FILE"):
        offset_wall_clock(Path(offset_file))
    if target := os.environ.get("FAULT_TARGET"):
        inject_fault(*target.split(":"))
    main()
