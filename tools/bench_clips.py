"""Accuracy and cost of detection and tracking on the corpus's clips (default: all of them).

kpx is thousands of model input pixels per processed frame. A unit is the CPU time of one bare
single-threaded inference of the unmodified 640-pixel YOLOv8n, timed in the same run. CPU time
excludes video decoding.
"""

import os
import statistics
import time

os.environ.update(OPENCV_FOR_THREADS_NUM="1", OPENBLAS_NUM_THREADS="1")  # as the command does

import click
import yaml

from edged.analytics.events import EventType
from edged.detection.detector import Detector
from edged.inference.interpreter import LITERT_PACKAGE, TfliteInterpreter
from tests.support import corpus
from tests.support.clips import CORPUS_CLIPS, DEFAULT_MODEL, compute_mot_scores, run_clip
from tests.support.derived_clips import DERIVED_CLIPS

CLIPS = CORPUS_CLIPS | DERIVED_CLIPS
UNIT_MODEL = "yolov8n_640_full_integer_quant"


def measure_unit_seconds(repeat_count=5):
    interpreter = TfliteInterpreter(corpus.get_model_path(UNIT_MODEL).read_bytes(), LITERT_PACKAGE)
    interpreter.get_input_tensor(interpreter.input_specs[0].shape)[...] = 0
    durations = []
    for _ in range(repeat_count):
        start_seconds = time.process_time()
        interpreter.invoke()
        durations.append(time.process_time() - start_seconds)
    return statistics.median(durations)


def format_accuracy(clip, run):
    if clip.read_ground_truth() is not None:
        return (
            "F1 {f1:.3f} P {precision:.3f} R {recall:.3f} MOTA {mota:.3f} IDF1 {idf1:.3f} "
            "switches {num_switches:.0f}"
        ).format(**compute_mot_scores(clip, run))
    appeared_count = sum(event.type == EventType.APPEARED for event in run.events)
    max_visible = max(map(len, run.detections.values()))
    return f"{appeared_count} appeared, at most {max_visible} at once {run.counts.lines or ''}"


def parse_assignments(assignments):
    pairs = (assignment.split("=", 1) for assignment in assignments)
    return {key: yaml.safe_load(value) for key, value in pairs}


@click.command(help=__doc__)
@click.argument("clip_names", nargs=-1, type=click.Choice(list(CLIPS)))
@click.option("--model", default=DEFAULT_MODEL, help="The name of a corpus model.")
@click.option("--model-key", multiple=True, help="KEY=VALUE of the `model` section.")
@click.option("--camera-key", multiple=True, help="KEY=VALUE of the camera's section.")
def main(clip_names, model, model_key, camera_key):
    unit_seconds = measure_unit_seconds()
    click.echo(f"1 unit = {1000 * unit_seconds:.0f} ms")
    model_keys = {"threads": 1} | parse_assignments(model_key)
    for name in clip_names or CORPUS_CLIPS:
        clip = CLIPS[name]
        with Detector.from_file(corpus.get_model_path(model), **model_keys) as detector:
            run = run_clip(detector, clip, **parse_assignments(camera_key))
        units = run.cpu_seconds / len(run.detections) / unit_seconds
        cost = f"{units:.3f} units {run.kilopixels:5.1f} kpx (max {max(run.input_pixels) // 1000})"
        click.echo(f"{name:18} {cost}  {format_accuracy(clip, run)}")


if __name__ == "__main__":
    main()
