"""Measures the CPU time and memory that clips add to a busy camera, at two bit rates."""

import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from itertools import islice
from pathlib import Path

import av
import click

from edged.config.schema import Config
from edged.detection.detector import Detector
from edged.offline.replay import Replay
from edged.sinks.clips import ClipRecorder, create_clip_directory
from tests.support import corpus

FPS = 25
SOURCE_FRAME_COUNT = 500
LOOP_COUNT = 3
STREAMS = {"usual": (3_000_000, 50), "10x": (30_000_000, 500)}  # bits per second, GOP length


def write_stream(path: Path, bit_rate: int, gop_length: int) -> None:
    """Encode `highway_720p` at a constant bit rate, and concatenate it LOOP_COUNT times."""
    params = f"nal-hrd=cbr:vbv-maxrate={bit_rate // 1000}:vbv-bufsize={bit_rate // 1000}"
    options = {"preset": "ultrafast", "x264-params": params}
    with av.open(corpus.get_video_path("highway_720p.mp4")) as source, av.open(path, "w") as output:
        stream = output.add_stream("libx264", FPS, options=options)
        codec = stream.codec_context
        codec.width, codec.height, codec.bit_rate, codec.gop_size = 1280, 720, bit_rate, gop_length
        for frame in islice(source.decode(video=0), SOURCE_FRAME_COUNT):
            frame.pict_type = av.video.frame.PictureType.NONE
            output.mux(stream.encode(frame))
        output.mux(stream.encode(None))
    path.write_bytes(path.read_bytes() * LOOP_COUNT)


def measure_stream(path: Path) -> str:
    """Replay `path` with clips, and return the recorder's share of the CPU time."""
    model = {"path": str(corpus.get_model_path("yolov8n_320_int8_floatio")), "threads": 1}
    config = Config.model_validate(
        {"model": model, "cameras": {"road": {"source": str(path)}}, "clips": True}
    )
    directory = create_clip_directory(config.clips, path.parent / path.stem)
    recorder = ClipRecorder(config.clips, config.cameras["road"], directory, blocking=True)
    clip_seconds, peak_mebibytes = 0.0, {}
    with Detector.from_config(config) as detector, closing(recorder):
        start_time = time.process_time()
        for result in Replay(config, "road", detector).generate_results(recorder):
            clip_start_time = time.process_time()
            recorder.attach_clip(result)
            clip_seconds += time.process_time() - clip_start_time
            loop_index = result.frame.index // SOURCE_FRAME_COUNT
            peak_mebibytes[loop_index] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
        other_seconds = time.process_time() - start_time - clip_seconds
    megabytes = sum(path.stat().st_size for path in directory.path.iterdir()) / 1e6
    return (
        f"clips add {clip_seconds / other_seconds:.1%} CPU time and write {megabytes:.0f} MB; "
        f"peak MiB after each {SOURCE_FRAME_COUNT // FPS} s: {list(peak_mebibytes.values())}"
    )


@click.command(help=__doc__)
def main() -> None:
    with tempfile.TemporaryDirectory() as directory:
        for name, parameters in STREAMS.items():
            path = Path(directory, f"{name}.ts")
            # A process of its own for each step, so that its peak memory is its own.
            with ProcessPoolExecutor(1, max_tasks_per_child=1) as executor:
                executor.submit(write_stream, path, *parameters).result()
                click.echo(f"{name}: {executor.submit(measure_stream, path).result()}")


if __name__ == "__main__":
    main()
