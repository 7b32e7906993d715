"""The mapping between class ids and class names."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

from edged.core.errors import format_suggestion

LABELS_HINT = "Name its classes with model.labels: a file, a list, or `coco` for a stock model."
_MAX_CLASS_ID_DIGITS = 5


@dataclass(frozen=True)
class LabelMap:
    """A model's class names. The label of an unnamed class is its id as text."""

    names: tuple[str, ...] = ()
    class_count: int | None = None  # None if the model's outputs do not show it
    parents: tuple[int, ...] = ()  # in a hierarchy, each class's parent id, or -1

    def __getitem__(self, class_id: int) -> str:
        return self.names[class_id] if class_id < len(self.names) else str(class_id)

    def get_class_ids(self, label: str) -> list[int]:
        """Return the ids that match `label` in any letter case, followed by their descendants."""
        class_ids = list(self._class_ids_by_name.get(label.strip().casefold(), ()))
        if not self.names and label.isdecimal() and len(label) <= _MAX_CLASS_ID_DIGITS:
            is_in_range = self.class_count is None or int(label) < self.class_count
            class_ids = [int(label)] if is_in_range else []
        for class_id in class_ids:  # a breadth-first traversal: the list grows during the loop
            class_ids += self._children.get(class_id, ())
        return class_ids

    def get_canonical_label(self, label: str) -> str:
        """Return `label` in the model's own spelling, or unchanged if the model lacks it."""
        return next(map(self.__getitem__, self.get_class_ids(label)), label)

    def format_unknown_label(self, label: str) -> str:
        """Return the error message for a `label` that matches no class."""
        if not self.names:
            return f'this model has no label "{label}", only class ids. {LABELS_HINT}'
        hint = format_suggestion(label, self.names) or " `edged inspect` lists its labels."
        return f'this model has no label "{label}".{hint}'

    @cached_property
    def _class_ids_by_name(self) -> dict[str, list[int]]:
        class_ids = defaultdict(list)
        for class_id, name in enumerate(self.names):
            class_ids[name.casefold()].append(class_id)
        return class_ids

    @cached_property
    def _children(self) -> dict[int, list[int]]:
        return group_children(self.parents)


def group_children(parents: tuple[int, ...]) -> dict[int, list[int]]:
    """Return the child ids of each parent id. The roots are under -1."""
    children = defaultdict(list)
    for child, parent in enumerate(parents):
        children[parent].append(child)
    return children
