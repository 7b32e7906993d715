"""Ultralytics at its fastest, for the benchmarks: `python ultralytics_peer.py MODEL VIDEO`.

Runs in a separate virtual environment. Prints a line for each frame, as `edged detect` does.
"""

import os
import sys

os.environ.update(YOLO_OFFLINE="1", YOLO_AUTOINSTALL="false")


def main(model_path: str, video_path: str) -> None:
    import torch
    from ultralytics import YOLO
    from ultralytics.nn.backends import litert

    litert.NUM_THREADS = len(os.sched_getaffinity(0))
    results = YOLO(model_path, task="detect").predict(
        video_path, stream=True, conf=0.5, verbose=False
    )
    for index, result in enumerate(results):
        if index == 0:  # predictor setup resets the thread count
            torch.set_num_threads(1)
        print(f'{{"frame": {index}, "count": {len(result.boxes)}}}', flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
