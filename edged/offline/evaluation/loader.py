"""Identifies a data set's format, and selects the split to evaluate."""

import contextlib
import logging
import os
from pathlib import Path

from edged.core.errors import EdgedError, InputFileError
from edged.offline.evaluation.coco import NotCocoError, read_coco_dataset
from edged.offline.evaluation.dataset import Dataset
from edged.offline.evaluation.paths import Split, infer_split, list_files, select_split
from edged.offline.evaluation.yolo import read_yolo_config, read_yolo_images
from edged.sources.images import is_image_path
from edged.storage.yolo_dataset import DATA_YAML, read_data_yaml

_YAML_SUFFIXES = ".yaml", ".yml"
log = logging.getLogger(__name__)


def read_dataset(path: Path, image_directory: Path | None = None) -> Dataset:
    """Read the validation split of a data.yaml, a COCO JSON file, or a directory with either.

    A directory may also contain just images and YOLO labels. `image_directory` is for COCO.
    """
    path = Path(os.path.abspath(path))  # noqa: PTH100 (`resolve` would follow a linked `images`)
    if path.is_dir():
        dataset = _read_directory(path, image_directory)
    elif path.suffix.lower() in _YAML_SUFFIXES:
        dataset = read_yolo_config(path)
    else:
        dataset = read_coco_dataset(path, image_directory)
    if not dataset.object_count:
        raise EdgedError(
            f"{path}: its {len(dataset.samples)} images to evaluate have no labelled object. "
            "Expected a data.yaml, a COCO JSON file, or a directory with either or with images/ "
            "and labels/ in YOLO's text format."
        )
    if dataset.split is Split.TRAIN:
        log.warning(
            "These images are the training split, so the results overstate the accuracy of a "
            "model that was trained on them."
        )
    return dataset


def _read_directory(directory: Path, image_directory: Path | None) -> Dataset:
    if config_path := _find_yolo_config(directory):
        return read_yolo_config(config_path)
    paths = list_files(directory)

    def get_image_split(path: Path) -> Split | None:
        return infer_split(path.parent.relative_to(directory))

    image_paths = select_split(list(filter(is_image_path, paths)), get_image_split)
    split = next(map(get_image_split, image_paths), None)
    # The directory itself may be a split, as in `train`, `images/train` or `train/images`.
    split_directory = directory.parent if directory.name.lower() == "images" else directory
    split = split or infer_split(Path(split_directory.name))
    yolo_dataset = read_yolo_images(image_paths, directory, split)
    if yolo_dataset.object_count:
        return yolo_dataset
    json_paths = [path for path in paths if path.suffix.lower() == ".json"]
    return _read_only_coco_file(json_paths, directory, image_directory) or yolo_dataset


def _find_yolo_config(directory: Path) -> Path | None:
    """Return the YAML file in `directory` that has a `val` key, preferring data.yaml."""
    paths = [path for path in directory.iterdir() if path.suffix.lower() in _YAML_SUFFIXES]
    for path in sorted(paths, key=lambda path: (path.name.lower() != DATA_YAML, path)):
        with contextlib.suppress(InputFileError):  # an unrelated YAML file
            if read_data_yaml(path).keys() & {"val", "validation"}:
                return path
    return None


def _read_only_coco_file(
    paths: list[Path], directory: Path, image_directory: Path | None
) -> Dataset | None:
    """Read the one COCO file of the preferred split, ignoring unrelated JSON files."""
    # COCO's own download has caption and keypoint files beside `instances_*.json`.
    paths = [path for path in paths if path.name.startswith("instances")] or paths
    first_error = None
    while paths:
        selected = select_split(paths, lambda path: infer_split(path.relative_to(directory)))
        datasets = []
        for path in selected:
            try:
                datasets.append(read_coco_dataset(path, image_directory))
            except (NotCocoError, InputFileError) as error:
                first_error = first_error or error
        if len(datasets) > 1:
            names = ", ".join(str(d.label_source.relative_to(directory)) for d in datasets)
            raise EdgedError(f"{directory}: has several COCO files ({names}). Pass one of them.")
        if datasets:
            return datasets[0]
        paths = sorted(set(paths).difference(selected))
    if first_error:
        raise first_error
    return None
