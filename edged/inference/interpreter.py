"""A model loaded into LiteRT or tflite-runtime, on the CPU."""

import importlib
import importlib.metadata
from collections.abc import Sequence
from typing import Any

import numpy as np

from edged.config.model import Runtime
from edged.core.errors import ConfigKeyError
from edged.core.types import Array
from edged.inference.native_log import suppress_delegate_banner
from edged.inference.specs import TensorSpec
from edged.inference.tensors import OutputTensor

LITERT_PACKAGE = "ai_edge_litert"
_TFLITE_RUNTIME_PACKAGE = "tflite_runtime"
_PACKAGES = {"litert": LITERT_PACKAGE, "tflite-runtime": _TFLITE_RUNTIME_PACKAGE}


def get_installed_version(package: str) -> str | None:
    """Return the version of `package` without importing it, or None if it is not installed."""
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return None


def list_runtime_packages(runtime: Runtime) -> list[str]:
    """Return the packages that a value of `model.runtime` allows, in order of preference."""
    return list(_PACKAGES.values()) if runtime == "auto" else [_PACKAGES[runtime]]


def select_runtime(runtime: Runtime) -> str:
    """Return the installed package for `model.runtime`. Raises ConfigKeyError if none works."""
    key = ("model", "runtime")
    package = next(filter(get_installed_version, list_runtime_packages(runtime)), None)
    if package is None:
        requirement = "'edged[tflite-runtime]'" if runtime == "tflite-runtime" else "ai-edge-litert"
        raise ConfigKeyError(
            key, f'the runtime for "{runtime}" is not installed. Run: pip install {requirement}'
        )
    if package == _TFLITE_RUNTIME_PACKAGE and not np.__version__.startswith("1."):
        raise ConfigKeyError(
            key,
            f"tflite-runtime needs NumPy 1, but {np.__version__} is installed. "
            "Run: pip install 'numpy<2'",
        )
    return package


def _parse_tensor_details(details: dict[str, Any]) -> TensorSpec:
    dtype, shape = np.dtype(details["dtype"]), tuple(map(int, details["shape"]))
    scale, zero_point = details["quantization"]
    if dtype.kind == "f" or not scale:
        return TensorSpec(shape, dtype.name)
    return TensorSpec(shape, dtype.name, float(scale), int(zero_point))


class TfliteInterpreter:
    """Not thread-safe. A view of a tensor must be released before the next call."""

    def __init__(self, content: bytes, runtime: str, thread_count: int = 1) -> None:
        # From bytes, because overwriting a memory-mapped file kills the process with SIGBUS.
        module = importlib.import_module(f"{runtime}.interpreter")
        self._interpreter = module.Interpreter(model_content=content, num_threads=thread_count)
        inputs = self._interpreter.get_input_details()
        outputs = self._interpreter.get_output_details()
        self.input_specs = list(map(_parse_tensor_details, inputs))
        self.output_specs = list(map(_parse_tensor_details, outputs))
        self._input_indices = [details["index"] for details in inputs]
        self.output_indices = [details["index"] for details in outputs]  # among all tensors
        self._input_shape: tuple[int, ...] | None = None

    def list_operators(self) -> list[dict[str, Any]]:
        """Return each operator's `op_name` and `outputs`. The runtimes have no public API."""
        return list(self._interpreter._get_ops_details())

    def get_input_tensor(self, shape: tuple[int, ...]) -> Array:
        """Resize the first input to `shape`, and return a writable view of it."""
        if shape != self._input_shape:
            self._interpreter.resize_tensor_input(self._input_indices[0], shape)
            with suppress_delegate_banner():
                self._interpreter.allocate_tensors()
            self._input_shape = shape
        tensor: Array = self._interpreter.tensor(self._input_indices[0])()
        return tensor

    def invoke(self) -> list[OutputTensor]:
        """Run the model, and return views of its outputs."""
        self._interpreter.invoke()
        return self._get_output_views()

    def _get_output_views(self) -> list[OutputTensor]:
        return [
            OutputTensor(self._interpreter.tensor(index)(), spec.scale, spec.zero_point)
            for index, spec in zip(self.output_indices, self.output_specs, strict=True)
        ]

    def compute_first_output(self, *inputs: Array) -> Array:
        """Run on `inputs` of the current shapes, and return a copy of the first output."""
        for index, values in zip(self._input_indices, inputs, strict=True):
            self._interpreter.set_tensor(index, values)
        self._interpreter.invoke()
        output: Array = self._interpreter.get_tensor(self.output_indices[0])
        return output

    def run_inference(self, inputs: Sequence[Array]) -> list[OutputTensor]:
        """Run on `inputs`, and return copies of the outputs. Slower than `invoke`."""
        self.get_input_tensor(inputs[0].shape)
        self.compute_first_output(*inputs)
        return [output._replace(raw=output.raw.copy()) for output in self._get_output_views()]
