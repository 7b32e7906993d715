"""Tiled detection of real objects in a 4K frame."""

import json

import numpy as np

from edged.core.boxes import compute_iou
from edged.sources.images import read_image
from tests.support.commands import run_json_lines
from tests.support.images import make_solid_image, write_image


def get_cell_offset(index):
    return index % 6 * 640, index // 6 * 540


def create_mosaic(corpus):
    """Return a 4K frame of unscaled COCO images, its (label, box) pairs, and the image paths."""
    coco = json.loads((corpus.COCO / "instances.json").read_text())
    names = {category["id"]: category["name"] for category in coco["categories"]}
    entries = [entry for entry in coco["images"] if entry["height"] <= 540][:24]
    paths = [corpus.COCO / "images" / entry["file_name"] for entry in entries]
    rgb, ground_truth = make_solid_image(3840, 2160, 114), []
    for index, (entry, path) in enumerate(zip(entries, paths, strict=True)):
        (left, top), image = get_cell_offset(index), read_image(path)
        rgb[top : top + image.size.height, left : left + image.size.width] = image.to_rgb(
            image.size
        )
        for annotation in coco["annotations"]:
            if annotation["image_id"] == entry["id"]:
                x, y, width, height = annotation["bbox"]
                box = np.add([x, y, x + width, y + height], [left, top] * 2)
                ground_truth.append((names[annotation["category_id"]], box))
    return rgb, ground_truth, paths


def test_tiles_recover_most_missed_objects_without_duplicates(corpus, tmp_path):
    rgb, ground_truth, paths = create_mosaic(corpus)
    model_path = corpus.get_model_path("yolov8n_640_full_integer_quant")
    mosaic_path = write_image(tmp_path / "mosaic.png", rgb)

    def run_detect(*arguments):
        settings = ["detect.min_score=0.3"]
        payloads = run_json_lines("detect", *arguments, "--model", model_path, settings=settings)
        return [payload["detections"] for payload in payloads]

    def count_boxes_per_object(detections):
        return np.array(
            [
                sum(
                    entry["label"] == label and compute_iou(box, np.array(entry["box"])) >= 0.5
                    for entry in detections
                )
                for label, box in ground_truth
            ]
        )

    separate_counts = count_boxes_per_object(
        [
            entry | {"box": np.add(entry["box"], get_cell_offset(index) * 2)}
            for index, detections in enumerate(run_detect(*paths))
            for entry in detections
        ]
    )
    untiled_counts, tiled_counts = (
        count_boxes_per_object(run_detect(mosaic_path, "--set", f"detect.tiles={tiles}")[0])
        for tiles in ("false", "true")
    )
    is_missed = (separate_counts > 0) & (untiled_counts == 0)  # of the detectable objects
    assert (tiled_counts[is_missed] > 0).mean() > 0.7
    assert (tiled_counts > 1).sum() <= (separate_counts > 1).sum()
