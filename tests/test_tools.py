"""The benchmarks and long runs are too slow for CI, but their imports must stay valid."""

import subprocess
import sys
from pathlib import Path

import pytest

TOOLS = Path(__file__).parents[1] / "tools"
NAMES = [
    "arm",
    "exporter",
    "fleet",
    "soak",
    *sorted(path.stem for path in TOOLS.glob("bench_*.py")),
]


@pytest.mark.parametrize("name", NAMES)
def test_tool_imports(name):
    module = f"tools.{name}.__main__" if (TOOLS / name).is_dir() else f"tools.{name}"
    command = [sys.executable, "-c", f"import {module}"]
    result = subprocess.run(command, cwd=TOOLS.parent, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
