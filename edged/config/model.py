"""The `model` section."""

import re
from enum import StrEnum
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from edged.config.values import (
    FileOrName,
    FilePath,
    Positive,
    Section,
    parse_file_or_name,
    to_lower_case,
    wrap_in_list,
)

Runtime = Literal["auto", "litert", "tflite-runtime"]
AnyCase = BeforeValidator(to_lower_case)
PerChannel = Annotated[
    list[float], Field(min_length=1, max_length=3), BeforeValidator(wrap_in_list)
]


class Precision(StrEnum):
    """The number format in which a model runs on the CPU."""

    AUTO = "auto"
    EXPORTED = "exported"
    FP32 = "fp32"
    FP16 = "fp16"


class Layout(StrEnum):
    """The format of a model's output tensors."""

    AUTO = "auto"
    YOLOV8 = "yolov8"
    YOLOV5 = "yolov5"
    YOLOX = "yolox"
    END_TO_END = "end-to-end"
    SPLIT = "split"
    DISTRIBUTION = "distribution"
    YOLOV1 = "yolov1"
    YOLOV1_PLAIN = "yolov1-plain"
    YOLOV2 = "yolov2"
    YOLOV3 = "yolov3"
    YOLOV4 = "yolov4"
    YOLOV5_GRID = "yolov5-grid"
    SSD = "ssd"
    SSD_RAW = "ssd-raw"
    NANODET = "nanodet"


def _validate_devices(devices: list[str]) -> list[str]:
    devices = [device.lower() for device in devices]
    if not all(re.fullmatch(r"auto|cpu|(usb|pci)(:\d{1,2})?", device) for device in devices):
        raise ValueError("expected auto, cpu, usb, usb:N, pci or pci:N.")
    if len(set(devices)) < len(devices) or ("auto" in devices and len(devices) > 1):
        raise ValueError("expected each device at most once, or auto alone.")
    return devices


def _parse_anchors(anchors: Any) -> Any:
    """Accept Darknet's `10,14, 23,27`, a flat list, a list of pairs, or a preset name."""
    if isinstance(anchors, str) and "," in anchors:
        anchors = anchors.split(",")
    if isinstance(anchors, list) and not any(isinstance(item, list | tuple) for item in anchors):
        return [anchors[start : start + 2] for start in range(0, len(anchors), 2)]
    return to_lower_case(anchors)


class ModelHints(Section):
    """Properties of a model that its file may not declare."""

    layout: Annotated[Layout, AnyCase] = Field(
        Layout.AUTO, description="The output format, if it cannot be inferred from the file."
    )
    anchors: Annotated[
        list[tuple[Positive, Positive]] | str | None, BeforeValidator(_parse_anchors)
    ] = Field(None, description="A preset name, or [width, height] pairs, finest grid first.")
    order: Annotated[Literal["auto", "planes", "box-first", "score-first"], AnyCase] = Field(
        "auto", description="YOLOv1: the order of the output values."
    )
    class_from: Annotated[Literal["cell", "box"], AnyCase] = Field(
        "cell", description="YOLOv1: take the class from the box's cell, or the mean over the box."
    )
    color: Annotated[Literal["auto", "rgb", "bgr"], AnyCase] = Field(
        "auto", description="The channel order of the input."
    )
    fit: Annotated[Literal["auto", "letterbox", "stretch"], AnyCase] = Field(
        "auto", description="How a frame is resized to the input."
    )
    mean: PerChannel | None = Field(
        None, description="The input is (pixel - mean) / std. One number, or one per channel."
    )
    std: PerChannel | None = Field(None, description="See `mean`.")


class ModelConfig(ModelHints):
    """The model file, its labels, and how it is run."""

    path: FileOrName | None = Field(
        None,
        description="A .tflite file, or a name from the catalog. "
        "Default: `mobiledet` with a TPU, else `yolov8n`.",
    )
    edgetpu_path: FilePath | None = Field(
        None, description="The model's Edge TPU variant, used whenever a TPU is available."
    )
    edgetpu_python: FilePath | None = Field(
        None,
        description="A Python with NumPy and a TFLite runtime, for the TPU's child process. "
        "Default: the one that the installer set up, else edged's own.",
    )
    labels: Annotated[list[str] | str | None, BeforeValidator(parse_file_or_name)] = Field(
        None,
        description="A list; a text, YAML, JSON or .pbtxt file; or `coco`, `coco90` or `voc`. "
        "Default: the model's metadata.",
    )
    tree: FilePath | None = Field(None, description="YOLO9000's hierarchy: a Darknet .tree file.")
    device: Annotated[
        list[str],
        Field(min_length=1),
        BeforeValidator(wrap_in_list),
        AfterValidator(_validate_devices),
    ] = Field(["auto"], description="auto, cpu, usb, usb:N, pci, pci:N, or a list of these.")
    runtime: Annotated[Runtime, AnyCase] = Field("auto", description="The TFLite runtime package.")
    size: int | None = Field(
        None, ge=32, le=4096, description="The input's long side in pixels. Default: as exported."
    )
    threads: int | None = Field(None, ge=1, le=256, description="Default: all cores.")
    optimize: bool = Field(True, description="false runs the file exactly as exported.")
    precision: Annotated[Precision, AnyCase] = Field(
        Precision.AUTO,
        description="The number format on the CPU. auto measures each on this device, once.",
    )

    @property
    def hints(self) -> ModelHints:
        """The keys that affect the analysis of the file."""
        values = {key: getattr(self, key) for key in ModelHints.model_fields}
        return ModelHints.model_construct(**values)
