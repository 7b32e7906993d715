"""The interface of a device that runs a model."""

from dataclasses import dataclass
from typing import Protocol

from edged.core.detections import DecodeThresholds, Detections
from edged.core.types import Array, Size
from edged.inference.decoder import decode_outputs
from edged.inference.nms import apply_nms
from edged.inference.preprocess import write_input
from edged.inference.specs import ModelSpec
from edged.inference.tensors import OutputTensor


class BackendError(Exception):
    """An inference failed, and the backend has set its `fault`. Another backend may succeed."""


@dataclass(frozen=True)
class BackendCapabilities:
    """What a pool needs to know to choose between backends."""

    is_accelerator: bool  # takes all the work from the CPU while it has no fault
    has_dynamic_shape: bool  # accepts any multiple of `spec.input.size_multiple`
    thread_count: int = 1  # the CPU cores that one inference occupies


class InferenceBackend(Protocol):
    """Runs one inference at a time. A BackendPool gives each thread exclusive access."""

    @property
    def spec(self) -> ModelSpec: ...

    @property
    def name(self) -> str:
        """The device's name in logs and stats."""

    @property
    def capabilities(self) -> BackendCapabilities: ...

    @property
    def fault(self) -> str | None:
        """Why the backend is unavailable now, if it is."""

    def get_input_tensor(self, input_size: Size, /) -> Array:
        """Return a writable view of the input. Release it before calling `invoke`."""

    def invoke(self) -> list[OutputTensor]:
        """Return views of the outputs. Release them before the backend returns to the pool."""

    def close(self) -> None:
        """Release the device."""


def run_inference(
    backend: InferenceBackend,
    rgb: Array,
    input_size: Size,
    padding_offset: tuple[int, int],
    thresholds: DecodeThresholds,
    *,
    as_cells: bool = False,
) -> Detections:
    """Preprocess, invoke, decode and apply NMS. Returns boxes in input pixels.

    `rgb` is (height, width, 3) uint8, and is written at `padding_offset` in an input of
    `input_size`. With `as_cells`, each box is its candidate's grid cell, and NMS is skipped.
    """
    layout = backend.spec.layout
    write_input(backend.get_input_tensor(input_size), rgb, padding_offset, backend.spec.input)
    detections = decode_outputs(
        layout.decoders, backend.invoke(), input_size, thresholds, as_cells=as_cells
    )
    if as_cells:
        return detections
    return apply_nms(detections, min(thresholds.nms_iou, layout.max_iou))
