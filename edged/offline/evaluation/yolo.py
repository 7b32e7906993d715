"""Reads YOLO text labels, with or without Ultralytics' data.yaml."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from edged.core.errors import EdgedError
from edged.models.label_files import read_label_names
from edged.offline.evaluation.dataset import Dataset, Sample
from edged.offline.evaluation.paths import PathResolver, Split, list_files
from edged.sources.images import is_image_path
from edged.storage.yolo_dataset import DATA_YAML, get_class_names, read_data_yaml
from edged.utils.files import read_text

_MAX_TEXT_BYTES = 64 << 20
_NAME_FILES = DATA_YAML, "classes.txt", "labels/classes.txt", "obj.names", "_darknet.labels"
_COORDINATE_TOLERANCE = 0.1  # labelling tools let a box extend slightly beyond the image


def read_yolo_config(path: Path) -> Dataset:
    """Read the `val` split of the Ultralytics or Roboflow data set that `path` describes."""
    config, resolver = read_data_yaml(path), PathResolver()
    entries = config.get("val") or config.get("validation")
    if not entries:
        raise EdgedError(f"{path}: has no `val` key. Add it, or pass a directory of images.")
    split = Split.TRAIN if entries == config.get("train") else Split.VAL
    image_paths = []
    for entry in entries if isinstance(entries, list) else [entries]:
        source = _find_split(path, str(config.get("path") or "."), str(entry), resolver)
        image_paths += list_files(source) if source.is_dir() else _read_image_list(source, resolver)
    return _read_labels(list(filter(is_image_path, image_paths)), config, path, split, resolver)


def read_yolo_images(image_paths: Sequence[Path], directory: Path, split: Split | None) -> Dataset:
    """Read the labels of `image_paths`. The class names are in a file in or near `directory`."""
    resolver = PathResolver()
    bases = [directory, *(image_path.parent for image_path in image_paths[:1])]
    bases += directory.parents[:2]
    candidates = (resolver.find_path(base, name) for base in bases for name in _NAME_FILES)
    config: dict[str, Any] = {}
    if path := next(filter(None, candidates), None):
        is_yaml = path.name.lower() == DATA_YAML
        config = read_data_yaml(path) if is_yaml else {"names": list(read_label_names(path))}
    return _read_labels(image_paths, config, directory, split, resolver)


def _find_split(config_path: Path, root: str, entry: str, resolver: PathResolver) -> Path:
    """`root`, the `path` key, often names a directory on the machine that trained the model."""
    directory = config_path.parent
    root_path = resolver.find_relocated_path(directory, root, min_part_count=1)
    for base in filter(None, (root_path, directory)):
        if source := resolver.find_relocated_path(base, entry, min_part_count=2):
            return source
    raise EdgedError(f'{config_path}: `val` is "{entry}", which does not exist in {directory}.')


def _read_image_list(path: Path, resolver: PathResolver) -> list[Path]:
    image_paths = []
    for line_number, line in enumerate(read_text(path, _MAX_TEXT_BYTES).splitlines(), 1):
        if text := line.strip():
            if not (image_path := resolver.find_relocated_path(path.parent, text, 2)):
                raise EdgedError(f'{path}:{line_number}: "{text}" does not exist.')
            image_paths.append(image_path)
    return image_paths


def _read_labels(
    image_paths: Sequence[Path],
    config: dict[str, Any],
    label_source: Path,
    split: Split | None,
    resolver: PathResolver,
) -> Dataset:
    names = get_class_names(config)
    samples, unlabelled_count = [], 0
    for image_path in image_paths:
        path = _find_label_file(image_path, resolver)
        rows = _read_label_file(path, names, has_keypoints="kpt_shape" in config) if path else []
        boxes = np.array([box for _, box in rows]).reshape(-1, 4)
        class_ids = [class_id for class_id, _ in rows]
        samples.append(Sample(image_path, boxes, class_ids, [False] * len(rows)))
        unlabelled_count += path is None
    return Dataset(samples, names, True, label_source, split, unlabelled_count)


def _find_label_file(image_path: Path, resolver: PathResolver) -> Path | None:
    """Replace the last `images` directory with `labels`, or else look beside the image."""
    text_path = image_path.with_suffix(".txt")
    root = next((p for p in image_path.parents if p.name.lower() == "images"), None)
    if root and (path := resolver.find_path(root.parent, f"labels/{text_path.relative_to(root)}")):
        return path
    return resolver.find_path(image_path.parent, text_path.name)


def _read_label_file(
    path: Path, names: dict[int, str], *, has_keypoints: bool
) -> list[tuple[int, list[float]]]:
    rows = []
    for line_number, line in enumerate(read_text(path, _MAX_TEXT_BYTES).splitlines(), 1):
        if fields := line.split():
            try:
                class_id, box = _parse_fields(fields[:5] if has_keypoints else fields)
            except ValueError:
                expected = "a class id, then center x, center y, width and height from 0 to 1"
                raise EdgedError(f"{path}:{line_number}: expected {expected}.") from None
            if names and class_id not in names:
                raise EdgedError(f"{path}:{line_number}: the data set has no class {class_id}.")
            rows.append((class_id, box))
    return rows


def _parse_fields(fields: list[str]) -> tuple[int, list[float]]:
    """Return the class id and the normalized xyxy box. Raises ValueError."""
    class_id, *values = map(float, fields)
    is_normalized = all(-_COORDINATE_TOLERANCE <= v <= 1 + _COORDINATE_TOLERANCE for v in values)
    if not class_id.is_integer() or class_id < 0 or not is_normalized:
        raise ValueError
    if len(values) >= 6 and len(values) % 2 == 0:  # a polygon, from a segmentation data set
        xs, ys = values[::2], values[1::2]
        return int(class_id), [min(xs), min(ys), max(xs), max(ys)]
    x, y, width, height = values
    return int(class_id), [x - width / 2, y - height / 2, x + width / 2, y + height / 2]
