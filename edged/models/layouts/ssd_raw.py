"""The SSD family without its post-processing operator: offsets from anchors, and scores."""

from collections.abc import Iterator

import numpy as np

from edged.config.model import Layout
from edged.core.errors import ConfigKeyError
from edged.inference.anchors import PriorBoxes
from edged.inference.box_coders import BoxEncoding
from edged.inference.decoder import HeadDecoder
from edged.inference.scores import Activation, DenseScores
from edged.inference.specs import OutputLayout
from edged.inference.tensors import TensorView
from edged.models.label_files import has_background_label
from edged.models.layouts.context import LayoutContext
from edged.models.layouts.detection_list import SSD_PREPROCESS
from edged.models.layouts.split import create_candidate_views, rank_box_class_pairs
from edged.models.layouts.ssd_anchors import SSD_PRESETS


def match_declared_ssd(context: LayoutContext) -> Iterator[OutputLayout]:
    """Match a MediaPipe model, whose metadata contains its anchors and box decoding."""
    row_count, views = create_candidate_views(context)
    options = context.ssd_options
    if not options or len(views) != 2 or row_count != len(options.anchors):
        return
    priors = np.array(options.anchors) * [*context.input_size, *context.input_size]
    for boxes, classes in rank_box_class_pairs(context, views, (options.coordinate_count,))[:1]:
        names = context.metadata.class_names
        if has_background_label(names) and len(names) == len(classes) > 1:
            classes = classes.slice_columns(1)
        decoder = HeadDecoder(
            DenseScores(
                classes, None, Activation.SIGMOID if options.has_logits else Activation.NONE
            ),
            boxes.slice_columns(0, 4),
            BoxEncoding.SSD if options.has_log_sizes else BoxEncoding.SSD_LINEAR,
            PriorBoxes(tuple(map(tuple, priors.tolist()))),
            options.box_divisors,
        )
        yield OutputLayout(Layout.SSD_RAW, (decoder,), len(classes), SSD_PREPROCESS)


def match_ssd_raw(context: LayoutContext) -> Iterator[OutputLayout]:
    """Match a box output and a score output whose row count equals a preset's anchor count."""
    row_count, views = create_candidate_views(context)
    if len(views) != 2 or 4 not in map(len, views) or not context.is_allowed(Layout.SSD_RAW):
        return
    names = [
        name
        for name, preset in SSD_PRESETS.items()
        if len(preset.generate_anchors(context.input_size)) == row_count
    ]
    boxes, classes = rank_box_class_pairs(context, views, (4,))[0]
    values = context.get_probe_values(boxes)
    has_decoded_corners = values is not None and (values[:, 2:] > values[:, :2]).all()
    if not names or has_decoded_corners:
        return
    name = context.hints.anchors or (names[0] if len(names) == 1 else None)
    if not isinstance(name, str) or name not in names:
        raise ConfigKeyError(
            ("model", "anchors"),
            f"the boxes are offsets from {row_count} anchors; expected {' or '.join(names)}.",
        )
    preset = SSD_PRESETS[name]
    scores = _infer_scores(context, classes, preset.has_background)
    anchors = preset.generate_anchors(context.input_size)[:, [0, 1, 4, 5]]
    priors = PriorBoxes(tuple(map(tuple, anchors.tolist())))
    decoder = HeadDecoder(scores, boxes, BoxEncoding.SSD, priors, preset.box_divisors)
    class_count = len(scores.classes) - (scores.activation is Activation.SOFTMAX)
    yield OutputLayout(Layout.SSD_RAW, (decoder,), class_count, SSD_PREPROCESS)


def _infer_scores(context: LayoutContext, classes: TensorView, has_background: bool) -> DenseScores:
    foreground = classes.slice_columns(1) if has_background and len(classes) > 1 else classes
    if not context.has_logits(classes):
        return DenseScores(foreground)
    # Logits trained for a sigmoid are far below 0 on the background; softmax logits need not be.
    values = context.get_probe_values(foreground)
    if has_background and values is not None and np.median(values.max(axis=1)) > 0:
        return DenseScores(classes, activation=Activation.SOFTMAX)
    return DenseScores(foreground, activation=Activation.SIGMOID)
