import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from edged.inference.tensors import OutputTensor, create_view


@given(seed=st.integers(0, 2**32 - 1), threshold=st.floats(-40, 40), channels_first=st.booleans())
def test_quantized_threshold_selects_each_passing_row_once(seed, threshold, channels_first):
    random = np.random.default_rng(seed)
    raw = random.integers(-128, 128, (1, 7, 7), np.int8)
    outputs = [OutputTensor(raw, random.uniform(0.001, 0.2), int(random.integers(-128, 128)))]
    view = create_view(0, 7, channels_first=channels_first).slice_columns(2, 5)
    maxima = view.get_real_values(outputs).max(axis=1)
    rows = view.find_rows_at_or_above(outputs, threshold).tolist()
    assert set(np.flatnonzero(maxima >= threshold)) <= set(rows)
    assert set(rows) <= set(np.flatnonzero(maxima > threshold - 0.01))
    assert len(set(rows)) == len(rows)


def test_view_steps_compose():
    outputs = [OutputTensor(np.arange(16, dtype=np.float32).reshape(1, 8, 2))]
    view = create_view(0, 8, channels_first=True).slice_columns(2).reshape_rows(3).slice_columns(1)
    assert view.get_real_values(outputs).tolist() == [[6, 8], [12, 14], [7, 9], [13, 15]]
