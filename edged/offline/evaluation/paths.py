"""Finds the files of a data set, which may have been written on another machine or system."""

import os
import re
from collections.abc import Callable, Sequence
from enum import StrEnum
from pathlib import Path, PureWindowsPath

from edged.sources.images import sort_naturally

ERROR_IMAGE_SUFFIX = ".errors.jpg"  # output of --save-errors, which is never part of a data set


class Split(StrEnum):
    """A part of a data set, in order of preference for evaluation."""

    VAL = "val"
    TEST = "test"
    TRAIN = "train"


_SPLIT_BY_WORD = {
    **dict.fromkeys(("val", "valid", "validation"), Split.VAL),
    **dict.fromkeys(("test", "testing"), Split.TEST),
    **dict.fromkeys(("train", "training", "trainval"), Split.TRAIN),
}
_NEUTRAL_WORDS = {"annotations", "coco", "data", "images", "json", "labels", "set"}


def infer_split(path: Path) -> Split | None:
    """Return the split that ends a name, as in `val2017` or `obj_train_data`, not `test_run`."""
    for name in reversed(path.parts):
        words = [word for word in re.findall("[a-z]+", name.lower()) if word not in _NEUTRAL_WORDS]
        if words and words[-1] in _SPLIT_BY_WORD:
            return _SPLIT_BY_WORD[words[-1]]
    return None


def select_split(paths: Sequence[Path], get_split: Callable[[Path], Split | None]) -> list[Path]:
    """Return the paths of the validation split; else the test split; else those not in training."""
    splits = list(map(get_split, paths))
    for preferred in (Split.VAL, Split.TEST, None, Split.TRAIN):
        if preferred in splits:
            return [path for path, split in zip(paths, splits, strict=True) if split is preferred]
    return []


def list_files(directory: Path) -> list[Path]:
    """Return the files below `directory`, following symbolic links and omitting hidden entries."""
    paths: list[Path] = []
    visited: set[str] = set()
    for parent, directory_names, file_names in os.walk(directory, followlinks=True):
        if (real_path := os.path.realpath(parent)) in visited:
            directory_names.clear()
            continue
        visited.add(real_path)
        directory_names[:] = sorted(name for name in directory_names if not name.startswith("."))
        paths += (Path(parent, name) for name in file_names)
    return sort_naturally(path for path in paths if not path.name.endswith(ERROR_IMAGE_SUFFIX))


class PathResolver:
    """Resolves paths as Windows does: with either separator, and in any letter case."""

    def __init__(self) -> None:
        self._names_by_directory: dict[Path, dict[str, str]] = {}

    def find_path(self, base: Path, text: str) -> Path | None:
        """Return the existing path that `text` names, relative to `base` unless it is absolute."""
        path = base
        for part in Path(text.replace("\\", "/")).parts:
            if not os.path.lexists(path / part):
                if not (name := self._list_names(path).get(part.casefold())):
                    return None
                part = name
            path /= part
        return path

    def find_relocated_path(self, base: Path, text: str, min_part_count: int) -> Path | None:
        """Like `find_path`, but also try the trailing `min_part_count` or more parts of `text`.

        This finds `/content/data/valid/images`, or Roboflow's `../valid/images`, below `base`.
        """
        parts = PureWindowsPath(text).parts
        suffixes = ("/".join(parts[start:]) for start in range(1, len(parts) - min_part_count + 1))
        candidates = [text, *suffixes]
        if parts[:1] == ("..",):  # a sibling of `base` may belong to another data set
            candidates = [*candidates[1:2], *candidates]
        return next(filter(None, (self.find_path(base, text) for text in candidates)), None)

    def _list_names(self, directory: Path) -> dict[str, str]:
        if directory not in self._names_by_directory:
            paths = directory.iterdir() if os.path.isdir(directory) else ()
            self._names_by_directory[directory] = {p.name.casefold(): p.name for p in paths}
        return self._names_by_directory[directory]
