"""The CPU backend."""

import os
from functools import cached_property

from edged.core.types import Array, Size
from edged.inference.backends.base import BackendCapabilities
from edged.inference.backends.branches import DeferredBranch
from edged.inference.interpreter import TfliteInterpreter
from edged.inference.specs import LoadedModel
from edged.inference.tensors import OutputTensor


def get_core_count() -> int:
    """Return the number of cores that this process may use."""
    return len(os.sched_getaffinity(0))


class CpuBackend:
    """One interpreter, resized for each input: that takes far less time than a small inference."""

    name = "cpu"
    fault: str | None = None

    def __init__(self, model: LoadedModel, thread_count: int) -> None:
        self.spec = model.spec
        self.capabilities = BackendCapabilities(
            is_accelerator=False,
            has_dynamic_shape=bool(model.spec.input.size_multiple),
            thread_count=thread_count,
        )
        self._model = model

    @cached_property
    def _interpreter(self) -> TfliteInterpreter:
        model = self._model
        return TfliteInterpreter(model.content, model.runtime, self.capabilities.thread_count)

    @cached_property
    def _branches(self) -> dict[int, DeferredBranch]:
        model, thread_count = self._model, self.capabilities.thread_count
        return {
            spec.output_index: DeferredBranch(
                spec, model.branch_models[spec.output_index], model.runtime, thread_count
            )
            for spec in model.spec.branches
        }

    def get_input_tensor(self, input_size: Size) -> Array:
        return self._interpreter.get_input_tensor(self.spec.input.get_shape(input_size))

    def invoke(self) -> list[OutputTensor]:
        outputs = self._interpreter.invoke()
        for output_index, branch in self._branches.items():
            outputs[output_index] = branch.make_lazy_output(outputs[output_index])
        return outputs

    def close(self) -> None:
        """Do nothing: an inference may be running, and garbage collection frees the memory."""


def create_cpu_backends(model: LoadedModel, thread_count: int) -> list[CpuBackend]:
    """Return a single-threaded backend for each core, and one that uses all of them.

    One frame on all cores has the lowest latency; one frame per core has the highest throughput.
    A backend allocates nothing until its first inference.
    """
    backends = [CpuBackend(model, 1) for _ in range(thread_count)]
    return [*backends, CpuBackend(model, thread_count)] if thread_count > 1 else backends
