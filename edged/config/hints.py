"""Hints for unknown keys and labels, including those of Frigate and Ultralytics."""

from collections.abc import Collection

from edged.core.errors import format_suggestion
from edged.core.labels import LabelMap

# By the unknown key, in any section: the equivalent in edged.
_EQUIVALENT_KEYS = {
    # Ultralytics
    "conf": "detect.min_score",
    "imgsz": "model.size",
    "classes": "detect.labels",
    "max_det": "detect.max_detections",
    "iou": "detect.iou",
    "weights": "model.path",
    "names": "model.labels",
    "device": "model.device",
    "source": "cameras.NAME.source",
    "vid_stride": "cameras.NAME.fps",
    "tracker": "cameras.NAME.track",
    # Frigate
    "objects": "detect.labels",
    "track": "detect.labels, or cameras.NAME.track to switch tracking off",
    "record": "clips",
    "pre_capture": "clips.pre_seconds",
    "post_capture": "clips.post_seconds",
    "filters": "detect.labels.LABEL",
    "threshold": "detect.min_score",
    "confidence": "detect.min_score",
    "fps": "cameras.NAME.fps",
    "ffmpeg": "cameras.NAME.source",
    "inputs": "cameras.NAME.source",
    "url": "cameras.NAME.source",
    "detectors": "model.device",
    "width": "model.size, or cameras.NAME.resolution",
    "height": "model.size, or cameras.NAME.resolution",
    "labelmap": "model.labels",
    "labelmap_path": "model.labels",
    "model_type": "model.layout",
    "input_pixel_format": "model.color",
    "num_threads": "model.threads",
    "motion": "cameras.NAME.skip_unchanged, or cameras.NAME.masks",
    "mask": "cameras.NAME.masks",
    "coordinates": "points, as [[x, y], ...] in fractions of the frame",
    "loitering_time": "loitering",
    "inertia": "hysteresis",
    "user": "mqtt.username",
    "topic_prefix": "mqtt.prefix",
    "tls_ca_certs": "mqtt.tls.ca",
    "tls_client_cert": "mqtt.tls.cert",
    "tls_client_key": "mqtt.tls.key",
}
_REGION_EQUIVALENT_KEYS = {"objects": "labels", "classes": "labels"}  # in a zone or line

# Each group names one class, in everyday English, COCO and Pascal VOC.
_LABEL_SYNONYMS = (
    ("person", "people", "persons", "human", "humans", "pedestrian", "pedestrians"),
    ("car", "vehicle", "vehicles", "automobile"),
    ("truck", "lorry"),
    ("bicycle", "bike", "bikes"),
    ("motorcycle", "motorbike"),
    ("airplane", "aeroplane", "plane"),
    ("couch", "sofa"),
    ("tv", "tvmonitor", "television"),
    ("cell phone", "phone", "mobile phone"),
)


def format_key_hint(name: str, valid_names: Collection[str]) -> str:
    """Return a sentence to append to the error for the unknown key `name`, or ''."""
    lower_name = name.lower()
    equivalents = _EQUIVALENT_KEYS | (_REGION_EQUIVALENT_KEYS if "points" in valid_names else {})
    if lower_name in equivalents and lower_name not in valid_names:
        return f" In edged, use {equivalents[lower_name]}."
    return format_suggestion(name, valid_names)


def format_unknown_label(label: str, label_map: LabelMap) -> str:
    """Return the error for a `label` that the model lacks. A synonym is the best suggestion."""
    synonyms = next((group for group in _LABEL_SYNONYMS if label.strip().casefold() in group), ())
    if synonym := next(filter(label_map.get_class_ids, synonyms), None):
        suggestion = label_map.get_canonical_label(synonym)
        return f'this model has no label "{label}". Did you mean "{suggestion}"?'
    return label_map.format_unknown_label(label)
