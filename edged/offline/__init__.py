"""Processing of files: batch detection, replay, benchmarks and evaluation."""
