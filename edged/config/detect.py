"""The `detect` section."""

from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from edged.config.values import (
    FieldValidationError,
    Fraction,
    LabelList,
    Positive,
    Section,
    parse_switch,
    wrap_in_list,
)

ALL_LABELS = "*"  # as a key of `detect.labels`: every label that is not listed


class FilterConfig(Section):
    min_score: Fraction = Field(0.5, description="The lowest score that is reported.")
    min_area: Fraction = Field(0, description="The smallest box, as a fraction of the frame.")
    max_area: Fraction = Field(1, description="The largest box, as a fraction of the frame.")
    min_ratio: Positive | None = Field(None, description="The lowest width / height, in pixels.")
    max_ratio: Positive | None = Field(None, description="The highest width / height, in pixels.")

    @model_validator(mode="after")
    def _validate_ranges(self) -> Self:
        for min_key, max_key in (("min_area", "max_area"), ("min_ratio", "max_ratio")):
            minimum, maximum = getattr(self, min_key), getattr(self, max_key)
            if minimum is not None and maximum is not None and minimum > maximum:
                problem = f"{minimum:g} is above {max_key} ({maximum:g}), so no box could pass."
                raise FieldValidationError(min_key, problem)
        return self

    def merge_overrides(self, other: "FilterConfig") -> Self:
        """Return a copy in which the fields that were set explicitly in `other` take its values."""
        return self.model_copy(update={key: getattr(other, key) for key in other.model_fields_set})


class TilesConfig(Section):
    size: int | None = Field(
        None, ge=64, description="A tile's side in frame pixels. Default: the model's size."
    )
    overlap: float = Field(
        0.2, ge=0, le=0.5, description="The fraction of a tile that overlaps its neighbor."
    )


def _parse_label_filters(labels: Any) -> Any:
    """Convert a list of labels to a mapping from each label to an empty `FilterConfig`."""
    labels = wrap_in_list(labels)
    if not isinstance(labels, list):
        return labels
    if not all(isinstance(label, str) for label in labels):
        raise ValueError("write [person, car], or {person: {min_score: 0.6}, car: {}}.")
    return dict.fromkeys(labels, FilterConfig())


class DetectConfig(FilterConfig):
    iou: Fraction = Field(
        0.7, description="The IoU threshold of non-maximum suppression within a class."
    )
    max_detections: int = Field(
        300, ge=1, le=10_000, description="The maximum number of boxes in a frame."
    )
    labels: Annotated[
        Annotated[dict[str, FilterConfig], Field(min_length=1)] | None,
        BeforeValidator(_parse_label_filters),
    ] = Field(None, description="The labels to report: a list, or each with its own limits.")
    merge_labels: dict[str, LabelList] = Field(
        default_factory=dict,
        description="Labels to report as another, as in {truck: [bus, train]}. Filters, zones and "
        "lines see only the key.",
    )
    tiles: Annotated[TilesConfig | None, BeforeValidator(parse_switch)] = Field(
        None, description="true also runs inference on overlapping tiles, for small objects."
    )

    @field_validator("merge_labels")
    @classmethod
    def _validate_merge_labels(cls, groups: dict[str, list[str]]) -> dict[str, list[str]]:
        targets = {target.strip().casefold(): target for target in groups}
        for target, labels in groups.items():
            for label in labels:
                if (other := targets.setdefault(label.strip().casefold(), target)) != target:
                    raise ValueError(
                        f'"{label}" is in the groups of both "{other}" and "{target}"; '
                        "expected each label in one group."
                    )
        return groups
