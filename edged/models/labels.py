"""Combines `model.labels`, `model.tree` and a file's metadata into a LabelMap."""

from pathlib import Path

from edged.config.model import ModelConfig
from edged.core.errors import ConfigKeyError, format_suggestion
from edged.core.labels import LabelMap
from edged.inference.specs import ModelSpec
from edged.models.label_files import (
    UNUSED_LABEL,
    has_background_label,
    read_label_names,
    read_label_tree,
)

_LABELS_KEY = ("model", "labels")
_COCO_90 = (
    "person,bicycle,car,motorcycle,airplane,bus,train,truck,boat,traffic light,fire hydrant,???,"
    "stop sign,parking meter,bench,bird,cat,dog,horse,sheep,cow,elephant,bear,zebra,giraffe,???,"
    "backpack,umbrella,???,???,handbag,tie,suitcase,frisbee,skis,snowboard,sports ball,kite,"
    "baseball bat,baseball glove,skateboard,surfboard,tennis racket,bottle,???,wine glass,cup,"
    "fork,knife,spoon,bowl,banana,apple,sandwich,orange,broccoli,carrot,hot dog,pizza,donut,cake,"
    "chair,couch,potted plant,bed,???,dining table,???,???,toilet,???,tv,laptop,mouse,remote,"
    "keyboard,cell phone,microwave,oven,toaster,sink,refrigerator,???,book,clock,vase,scissors,"
    "teddy bear,hair drier,toothbrush"
)
_VOC = (
    "aeroplane,bicycle,bird,boat,bottle,bus,car,cat,chair,cow,diningtable,dog,horse,motorbike,"
    "person,pottedplant,sheep,sofa,train,tvmonitor"
)
LABEL_PRESETS = {
    "coco": tuple(name for name in _COCO_90.split(",") if name != UNUSED_LABEL),
    "coco90": tuple(_COCO_90.split(",")),
    "voc": tuple(_VOC.split(",")),
}
_PRESET_HINTS = {80: " COCO's 80 are `coco`.", 90: " COCO's 90 are `coco90`."}


def load_configured_labels(config: ModelConfig, default_preset: str | None = None) -> LabelMap:
    """Return the names and hierarchy from `config` alone, without reading the model."""
    tree = read_label_tree(config.tree) if config.tree else LabelMap()
    labels = config.labels or default_preset
    if not labels:
        names = tree.names
    elif isinstance(labels, list):
        names = tuple(labels)
    elif Path(labels).is_absolute():
        names = read_label_names(Path(labels))
    elif labels in LABEL_PRESETS:
        names = LABEL_PRESETS[labels]
    else:
        hint = format_suggestion(labels, LABEL_PRESETS)
        raise ConfigKeyError(_LABELS_KEY, f'"{labels}" is neither a file nor a preset.{hint}')
    return LabelMap(names, parents=tree.parents)


def resolve_label_map(spec: ModelSpec, configured: LabelMap) -> LabelMap:
    """Return the configured labels, else the file's. Raises ConfigKeyError on a count mismatch."""
    class_count = spec.layout.class_count
    if configured.parents and len(configured.parents) != class_count:
        problem = f"it has {len(configured.parents)} classes, but the model has {class_count}."
        raise ConfigKeyError(("model", "tree"), problem)
    embedded_names = _remove_background(spec.class_names, class_count)
    class_count = class_count or len(embedded_names) or None
    names = _remove_background(configured.names, class_count)
    used_names = tuple(name for name in names if name != UNUSED_LABEL)
    if len(used_names) == class_count:  # the model skips unused ids, as with COCO's 80 of 90
        names = used_names
    if names and class_count and len(names) != class_count:
        problem = f"there are {len(names)} labels, but the model has {class_count} classes."
        raise ConfigKeyError(_LABELS_KEY, problem + _PRESET_HINTS.get(class_count, ""))
    if not names and len(embedded_names) == class_count:
        names = embedded_names
    return LabelMap(names, class_count, configured.parents)


def _remove_background(names: tuple[str, ...], class_count: int | None) -> tuple[str, ...]:
    """SSD label files often start with a background entry, which has no class id."""
    return names[1:] if has_background_label(names) and len(names) != class_count else names
