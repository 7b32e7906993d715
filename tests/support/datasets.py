"""Small labelled data sets of the synthetic street."""

import json

import numpy as np

from edged.sources import synthetic
from tests.support.images import write_image

COCO_CATEGORY_OFFSET = 10  # so that matching classes by id would fail
_MIN_SIDE_PX = 20


def list_objects(seconds):
    """Return (class id, top-left, size) in pixels for each object that is large enough."""
    objects = []
    for sprite in synthetic.get_visible_sprites(seconds):
        top_left, bottom_right = np.clip(np.reshape(sprite.box, (2, 2)), 0, synthetic.FRAME_SIZE)
        if (bottom_right - top_left).min() > _MIN_SIDE_PX:
            objects.append((sprite.class_id, top_left, bottom_right - top_left))
    return objects


def write_yolo_split(image_directory, label_directory, indices):
    """Write `<index>.jpg` and `<index>.txt`. Labels have a BOM, CRLF and empty lines."""
    label_directory.mkdir(parents=True, exist_ok=True)
    for index in indices:
        write_image(image_directory / f"{index}.jpg", synthetic.render_street(2 * index))
        lines = []
        for class_id, top_left, size in list_objects(2 * index):
            values = np.divide([top_left + size / 2, size], synthetic.FRAME_SIZE).ravel()
            lines.append(" ".join(map(str, [class_id, *values])))
        (label_directory / f"{index}.txt").write_text("\ufeff" + "\r\n\r\n".join(lines))


def write_coco_split(image_directory, json_path, indices, file_name="{}.jpg"):
    """Write `<index>.jpg` and a COCO file, whose class names are in upper case."""
    categories = enumerate(synthetic.LABELS, COCO_CATEGORY_OFFSET)
    coco = {
        "images": [{"id": index, "file_name": file_name.format(index)} for index in indices],
        "categories": [{"id": class_id, "name": name.upper()} for class_id, name in categories],
        "annotations": [
            {"image_id": index, "category_id": COCO_CATEGORY_OFFSET + class_id, "bbox": [*xy, *wh]}
            for index in indices
            for class_id, xy, wh in list_objects(2 * index)
        ],
    }
    for index in indices:
        write_image(image_directory / f"{index}.jpg", synthetic.render_street(2 * index))
    json_path.parent.mkdir(parents=True, exist_ok=True)
    json_path.write_text(json.dumps(coco))
