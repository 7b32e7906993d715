"""Groups of labels that models confuse with each other, and whose objects behave alike."""

from enum import IntEnum, auto


class Category(IntEnum):
    """A kind of object. Every label that is not listed here is OTHER."""

    OTHER = auto()
    PERSON = auto()
    ANIMAL = auto()
    VEHICLE = auto()
    TWO_WHEELER = auto()

    @property
    def is_animate(self) -> bool:
        """Whether the object can leave without a light or an engine."""
        return self in (Category.PERSON, Category.ANIMAL)


_LABELS_BY_CATEGORY = {
    Category.PERSON: "person persons people pedestrian human man woman boy girl child worker",
    Category.ANIMAL: "animal bird cat dog horse sheep cow elephant bear zebra giraffe deer fox "
    "rabbit raccoon squirrel goat pig boar chicken",
    Category.VEHICLE: "vehicle car truck bus train van lorry pickup suv taxi trailer tractor boat",
    Category.TWO_WHEELER: "bicycle bike motorcycle motorbike moped scooter",
}
_CATEGORIES_BY_LABEL = {
    label: category for category, labels in _LABELS_BY_CATEGORY.items() for label in labels.split()
}


def get_category(label: str) -> Category:
    """Return the category of `label`, in any letter case."""
    return _CATEGORIES_BY_LABEL.get(label.casefold(), Category.OTHER)
