"""Labelled images, independent of their file format."""

from dataclasses import dataclass
from pathlib import Path

from edged.core.types import Array
from edged.offline.evaluation.paths import Split


@dataclass(frozen=True)
class Sample:
    """One image and its labelled objects."""

    image_path: Path
    boxes: Array  # (n, 4) xyxy; see Dataset.has_normalized_boxes
    class_ids: list[int]  # keys of Dataset.names
    is_crowd: list[bool]


@dataclass(frozen=True)
class Dataset:
    """The labelled images of one split."""

    samples: list[Sample]
    names: dict[int, str]  # empty if the class ids are the model's
    has_normalized_boxes: bool  # fractions of the image rather than pixels
    label_source: Path  # the COCO file, the YAML file or the directory that was read
    split: Split | None  # None if the data set is not split
    unlabelled_count: int = 0  # images without a label file, which count as having no objects

    @property
    def object_count(self) -> int:
        """The number of labelled objects, without crowd regions."""
        return sum(sample.is_crowd.count(False) for sample in self.samples)
