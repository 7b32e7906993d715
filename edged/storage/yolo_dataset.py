"""A data set in Ultralytics' layout: `data.yaml`, `images/<split>/` and `labels/<split>/`."""

import errno
import hashlib
import re
import time
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from edged.config.yaml_parser import YamlError, parse_yaml
from edged.core.boxes import clip_boxes, compute_areas, get_centers, get_sizes
from edged.core.detections import Detections
from edged.core.errors import InputFileError
from edged.core.image import Image, encode_jpeg
from edged.storage.media_directory import check_free_space
from edged.utils.files import create_private_directory, read_text, write_atomically

DATA_YAML = "data.yaml"
_SPLITS = "train", "val"
_VALIDATION_INTERVAL = 5  # one sample in five, starting with the first
_MAX_YAML_BYTES = 1 << 20
_JPEG_QUALITY = 95
_RESCAN_INTERVAL_SECONDS = 60
_MAX_NAME_LENGTH = 60


def read_data_yaml(path: Path) -> dict[str, Any]:
    """Return the keys of an Ultralytics data set file. Raises InputFileError without `names`."""
    try:
        config = parse_yaml(read_text(path, _MAX_YAML_BYTES), path.parent).value
        if get_class_names(config):
            return dict(config)
    except YamlError as error:
        raise InputFileError(f"{path}:{error.line_number}: {error}") from None
    except (AttributeError, ValueError):  # a value of the wrong type
        pass
    raise InputFileError(f"{path}: expected `names`: a list of classes, or a map from class ids.")


def get_class_names(config: dict[str, Any]) -> dict[int, str]:
    """Return the `names` of a data set file by class id."""
    names = config.get("names", {})
    pairs = enumerate(names) if isinstance(names, list) else names.items()
    return {int(class_id): name.strip() for class_id, name in pairs}


class YoloDatasetWriter:
    """Adds samples to a directory. It never deletes or replaces one, as it may be corrected."""

    def __init__(self, directory: Path, max_megabytes: float) -> None:
        self.directory, self._max_megabytes = directory, max_megabytes
        self._sample_count = self._total_bytes = 0
        self._scan_time = -np.inf  # monotonic

    def write_sample(self, name: str, image: Image, detections: Detections) -> None:
        """Write `image` and its labels as `<name>-<hash>`, unless that exists. Raises OSError."""
        jpeg = encode_jpeg(image.to_rgb(image.size), _JPEG_QUALITY)
        safe_name = re.sub(r"[^\w-]", "_", name)[:_MAX_NAME_LENGTH]
        stem = f"{safe_name}-{hashlib.sha256(jpeg).hexdigest()[:8]}"
        if any((self.directory / f"images/{split}/{stem}.jpg").exists() for split in _SPLITS):
            return
        self._check_capacity(len(jpeg))
        create_private_directory(self.directory)
        check_free_space(self.directory, len(jpeg))
        labels = self._format_labels(image, detections).encode()
        split = "train" if self._sample_count % _VALIDATION_INTERVAL else "val"
        # Labels first: after a crash, an image without them would train as background.
        write_atomically(self.directory / f"labels/{split}/{stem}.txt", labels)
        write_atomically(self.directory / f"images/{split}/{stem}.jpg", jpeg)
        self._sample_count += 1
        self._total_bytes += len(jpeg) + len(labels)

    def _check_capacity(self, size_bytes: int) -> None:
        def is_full() -> bool:
            return self._total_bytes + size_bytes > self._max_megabytes * 1e6

        # The user may have moved samples away since the directory became full.
        is_scan_due = time.monotonic() - self._scan_time > _RESCAN_INTERVAL_SECONDS
        if self._scan_time == -np.inf or (is_full() and is_scan_due):
            image_sizes, label_sizes = (
                [path.stat().st_size for path in self.directory.glob(pattern)]
                for pattern in ("images/*/*.jpg", "labels/*/*.txt")
            )
            self._sample_count, self._total_bytes = len(image_sizes), sum(image_sizes + label_sizes)
            self._scan_time = time.monotonic()
        if is_full():
            message = (
                f"it has reached dataset.megabytes ({self._max_megabytes:g}). "
                "Move its images and labels away, or raise the limit"
            )
            raise OSError(errno.EDQUOT, message)

    def _format_labels(self, image: Image, detections: Detections) -> str:
        boxes = clip_boxes(detections.boxes, image.size) / ([*image.size] * 2)
        rows = np.hstack([get_centers(boxes), get_sizes(boxes)])
        class_ids = self._register_classes(detections)
        return "".join(
            f"{class_ids[label.casefold()]} {x:.6f} {y:.6f} {width:.6f} {height:.6f}\n"
            for label, (x, y, width, height), area in zip(
                detections.labels, rows, compute_areas(boxes), strict=True
            )
            if area > 0
        )

    def _register_classes(self, detections: Detections) -> dict[str, int]:
        """Return the data set's class id for each name, and extend data.yaml if it lacks one.

        A new data set has the model's ids. Ids never change, even if the model does.
        """
        path, label_map = self.directory / DATA_YAML, detections.label_map
        config = read_data_yaml(path) if path.exists() else {}
        names = get_class_names(config)
        known = {name.casefold() for name in names.values()}
        if not names or not known.issuperset(label.casefold() for label in detections.labels):
            class_count = max(
                len(label_map.names),
                label_map.class_count or 0,
                int(detections.class_ids.max(initial=0)) + 1,
            )
            model_names = map(label_map.__getitem__, range(class_count))
            new_names = [name for name in model_names if name.casefold() not in known]
            names |= enumerate(new_names, max(names, default=-1) + 1)
            self._write_data_yaml(path, names)
        return {name.casefold(): class_id for class_id, name in reversed(names.items())}

    def _write_data_yaml(self, path: Path, names: dict[int, str]) -> None:
        config = yaml.safe_load(read_text(path, _MAX_YAML_BYTES)) if path.exists() else {}
        config = {split: f"images/{split}" for split in _SPLITS} | config | {"names": names}
        config.pop("nc", None)  # optional, and now outdated
        text = yaml.safe_dump(config, sort_keys=False, allow_unicode=True)
        header = "# The labels are model-labelled. Correct them before training.\n"
        write_atomically(path, (header + text).encode())
        for split in _SPLITS:
            (self.directory / "images" / split).mkdir(parents=True, exist_ok=True)
