"""The result of analyzing a model file: how to preprocess its input and decode its outputs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from edged.config.model import Layout, Precision
from edged.core.types import Size
from edged.graph.pass_id import PassId
from edged.inference.decoder import HeadDecoder


@dataclass(frozen=True)
class TensorSpec:
    """The shape and encoding of a tensor: real value = (raw value - zero_point) * scale."""

    shape: tuple[int, ...]
    dtype: str
    scale: float = 1.0
    zero_point: int = 0

    @property
    def is_quantized(self) -> bool:
        return np.dtype(self.dtype).kind != "f"

    @property
    def bounds(self) -> tuple[float, float]:
        """The lowest and highest real values that the tensor can represent."""
        if not self.is_quantized:
            return -np.inf, np.inf
        limits = np.iinfo(self.dtype)
        low, high = ((raw - self.zero_point) * self.scale for raw in (limits.min, limits.max))
        return low, high

    def __str__(self) -> str:
        quantization = f", scale {self.scale:.6g}, zero point {self.zero_point}"
        return f"{list(self.shape)} {self.dtype}{quantization if self.is_quantized else ''}"


@dataclass(frozen=True)
class PreprocessSpec:
    """The preprocessing that the model was trained with: (pixel - mean) / std."""

    mean: tuple[float, ...] = (0.0,)  # one value, or one for each channel
    std: tuple[float, ...] = (255.0,)
    bgr: bool = False
    stretch: bool = False  # resize without keeping the aspect ratio, instead of letterboxing


@dataclass(frozen=True)
class InputSpec:
    """The image input of a model."""

    tensor: TensorSpec  # at the exported size
    preprocess: PreprocessSpec = PreprocessSpec()
    size_multiple: int = 0  # each side may be any multiple of this; 0 if the shape is fixed
    has_attention: bool = False  # each cell depends on the whole input, padding included

    @property
    def is_channels_first(self) -> bool:
        return self.tensor.shape[3] not in (1, 3)

    @property
    def channel_count(self) -> int:
        return self.tensor.shape[1 if self.is_channels_first else 3]

    @property
    def size(self) -> Size:
        """The exported size."""
        shape = self.tensor.shape
        height, width = shape[2:4] if self.is_channels_first else shape[1:3]
        return Size(width, height)

    def get_shape(self, size: Size) -> tuple[int, ...]:
        """Return the tensor's shape for an input of `size`, which a fixed shape ignores."""
        if not self.size_multiple:
            return self.tensor.shape
        return 1, size.height, size.width, self.channel_count


@dataclass(frozen=True)
class OutputLayout:
    """One interpretation of a model's outputs."""

    name: Layout
    decoders: tuple[HeadDecoder, ...]
    class_count: int | None  # None if the outputs contain class indices
    preprocess: PreprocessSpec = PreprocessSpec()  # the model family's convention
    max_iou: float = 1.0  # the threshold of the NMS that the file itself specifies


@dataclass(frozen=True)
class ClassGate:
    """A linear estimate of a cell's highest class logit: raw features @ weights + bias."""

    weights: tuple[float, ...]
    bias: float
    margin: float  # logits; a cell passes if its estimate is at most this far below the threshold


@dataclass(frozen=True)
class BranchSpec:
    """A part of the head that runs on demand. The main graph outputs the branch's input instead."""

    output_index: int
    stage_multiplications: tuple[int, ...]  # for one cell
    gate: ClassGate | None = None  # selects the cells of a class branch


@dataclass(frozen=True)
class PrecisionCandidate:
    """One numeric form of a model, as measured on this device."""

    precision: Precision
    has_int8_weights: bool
    milliseconds: float | None = None  # CPU time for a 16:9 frame on one core, with a dense head
    error: float | None = None  # mean difference from float32, in standard deviations of the output
    rejection_reason: str | None = None


@dataclass(frozen=True)
class ModelSpec:
    """All that inference needs to know about a model. It is cached as JSON."""

    input: InputSpec
    layout: OutputLayout
    exported_input: TensorSpec
    exported_outputs: tuple[TensorSpec, ...]
    layout_reason: str  # how the layout was determined
    is_edgetpu: bool
    class_names: tuple[str, ...] = ()  # from the file's metadata
    applied_passes: tuple[PassId, ...] = ()
    skip_reason: str | None = None  # why some or all optimizations were skipped
    ignored_output: Literal["keypoints", "masks"] | None = None  # predicted, but not decoded
    branches: tuple[BranchSpec, ...] = ()
    precision: Precision = Precision.EXPORTED  # the form that runs
    precision_candidates: tuple[PrecisionCandidate, ...] = ()  # the form that runs is the first


@dataclass(frozen=True)
class LoadedModel:
    """An analyzed model, from which backends are created."""

    path: Path
    sha256: str  # of the file at `path`
    spec: ModelSpec
    content: bytes  # the TFLite model that runs: the file, or its optimized graph
    branch_models: Mapping[int, Sequence[bytes]]  # by output index: the dense branch, its stages
    runtime: str  # the name of the runtime's package
