"""Infers a model's output layout from its shapes, its metadata and a probe inference.

A matcher is a function that yields each OutputLayout that fits a LayoutContext, most likely first.
"""

from collections.abc import Iterator

from edged.config.model import Layout
from edged.core.errors import ConfigKeyError, ModelError
from edged.inference.specs import OutputLayout
from edged.models.layouts.anchor_grids import match_anchor_grids
from edged.models.layouts.context import LayoutContext
from edged.models.layouts.dense import match_dense
from edged.models.layouts.detection_list import match_end_to_end, match_ssd
from edged.models.layouts.heads import match_raw_heads
from edged.models.layouts.nanodet import match_nanodet
from edged.models.layouts.split import match_split
from edged.models.layouts.ssd_raw import match_declared_ssd, match_ssd_raw
from edged.models.layouts.yolov1 import match_yolov1

_MATCHERS = (
    match_ssd,
    match_declared_ssd,
    match_end_to_end,
    match_ssd_raw,
    match_split,
    match_nanodet,
    match_raw_heads,
    match_yolov1,
    match_anchor_grids,
    match_dense,
)


def match_layouts(context: LayoutContext) -> Iterator[OutputLayout]:
    """Yield each layout that fits the outputs and `model.layout`, most likely first."""
    for matcher in _MATCHERS:
        yield from (layout for layout in matcher(context) if context.is_allowed(layout.name))


def infer_layout(context: LayoutContext) -> OutputLayout:
    """Return the most likely layout. Raises ModelError or ConfigKeyError if none fits."""
    if layout := next(match_layouts(context), None):
        return layout
    shapes = " and ".join(str(list(output.shape)) for output in context.outputs)
    if context.hints.layout is not Layout.AUTO:
        problem = f"{context.hints.layout} does not fit the output shapes {shapes}."
        raise ConfigKeyError(("model", "layout"), problem)
    if len(context.outputs) == 1 and context.count_values(0) == max(context.get_dims(0), default=1):
        raise ModelError(f"it is a classifier (output shape {shapes}); expected a detector.")
    raise ModelError(f"the output shapes {shapes} match no supported detector layout.")
