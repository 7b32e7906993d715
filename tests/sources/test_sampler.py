import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edged.sources.sampler import FrameSampler


@given(
    source_fps=st.sampled_from([5, 7, 10, 25, 30]), fps=st.floats(0.5, 40), seed=st.integers(0, 99)
)
def test_requested_rate_is_kept_despite_jitter(source_fps, fps, seed):
    frame_count = 60 * source_fps
    jitter = np.random.default_rng(seed).normal(0, 0.002, frame_count)
    timestamps = np.arange(frame_count) / source_fps + jitter
    sampled_count = sum(map(FrameSampler(fps).should_sample, timestamps))
    assert sampled_count == pytest.approx(60 * min(source_fps, fps), rel=0.03, abs=1)
