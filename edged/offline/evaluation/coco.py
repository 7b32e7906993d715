"""Reads COCO JSON."""

from pathlib import Path

import numpy as np
from pydantic import BaseModel, FiniteFloat, ValidationError

from edged.core.errors import EdgedError
from edged.offline.evaluation.dataset import Dataset, Sample
from edged.offline.evaluation.paths import PathResolver, infer_split
from edged.utils.files import read_text

MAX_COCO_BYTES = 1 << 30


class NotCocoError(EdgedError):
    """A JSON file has none of COCO's top-level lists."""


class _Image(BaseModel):
    id: int | str
    file_name: str


class _Annotation(BaseModel):
    image_id: int | str
    category_id: int
    bbox: tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat]
    iscrowd: bool = False


class _Category(BaseModel):
    id: int
    name: str


class _CocoFile(BaseModel):
    images: list[_Image]
    annotations: list[_Annotation]
    categories: list[_Category]


def read_coco_dataset(path: Path, image_directory: Path | None = None) -> Dataset:
    """Read the file at `path`. Images are in `image_directory`, by default a conventional one."""
    coco = _parse_file(path)
    names = {category.id: category.name for category in coco.categories}
    by_image: dict[int | str, list[_Annotation]] = {image.id: [] for image in coco.images}
    for index, annotation in enumerate(coco.annotations):
        if annotation.image_id not in by_image or annotation.category_id not in names:
            raise EdgedError(f"{path}: annotation {index} has an unknown image_id or category_id.")
        by_image[annotation.image_id].append(annotation)
    resolver = PathResolver()
    directories = [image_directory] if image_directory else _list_image_directories(path, resolver)
    samples = []
    for image in coco.images:
        annotations = by_image[image.id]
        boxes = np.array([annotation.bbox for annotation in annotations]).reshape(-1, 4)
        boxes[:, 2:] += boxes[:, :2]
        class_ids = [annotation.category_id for annotation in annotations]
        is_crowd = [annotation.iscrowd for annotation in annotations]
        image_path = _find_image(image.file_name, directories, resolver)
        samples.append(Sample(image_path, boxes, class_ids, is_crowd))
    split = infer_split(Path(path.name)) or infer_split(Path(path.parent.name))
    return Dataset(samples, names, has_normalized_boxes=False, label_source=path, split=split)


def _parse_file(path: Path) -> _CocoFile:
    try:
        return _CocoFile.model_validate_json(read_text(path, MAX_COCO_BYTES))
    except ValidationError as error:
        first_error = error.errors()[0]
        location = ".".join(map(str, first_error["loc"]))
        error_type = NotCocoError if len(first_error["loc"]) < 2 else EdgedError
        raise error_type(f"{path}: is not COCO JSON: {location} {first_error['msg']}.") from None


def _list_image_directories(path: Path, resolver: PathResolver) -> list[Path]:
    """`annotations/instances_val2017.json` has its images in `val2017` or `images/val2017`."""
    subset = path.stem.rpartition("_")[2]
    candidates = [f"images/{subset}", subset, "images", ".", "data"]
    candidates += [f"../{candidate}" for candidate in candidates]
    return list(filter(None, (resolver.find_path(path.parent, text) for text in candidates)))


def _find_image(file_name: str, directories: list[Path], resolver: PathResolver) -> Path:
    for directory in directories:
        if image_path := resolver.find_path(directory, file_name):
            return image_path
    for directory in directories:
        if image_path := resolver.find_relocated_path(directory, file_name, min_part_count=1):
            return image_path
    raise EdgedError(f"{file_name} is not in {directories[0]}. Pass its directory as --images.")
