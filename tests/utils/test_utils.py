import itertools
import logging
import time

import pytest

from edged.core.errors import InputFileError
from edged.utils.files import read_text, write_atomically
from edged.utils.parallel import map_parallel
from edged.utils.retry import Backoff, FaultLogger


def test_map_parallel_keeps_order_and_bounds_read_ahead():
    def square_slowly(value):
        time.sleep(0.002 * (value % 3))
        return value**2

    counter = itertools.count()
    results = map_parallel(square_slowly, counter, worker_count=3)
    assert list(itertools.islice(results, 50)) == [value**2 for value in range(50)]
    results.close()
    assert next(counter) < 80


def test_backoff_doubles_up_to_the_maximum():
    backoff = Backoff(max_delay_seconds=3)
    for expected in (0.5, 1, 2, 3, 3):
        assert expected / 2 <= backoff.get_next_delay() <= expected
    backoff.reset()
    assert backoff.get_next_delay() <= 0.5


def test_fault_is_logged_once_until_it_changes_or_clears(caplog):
    fault_logger = FaultLogger(logging.getLogger("test"))
    for fault in ("a", "a", "b"):
        fault_logger.report_fault(fault)
    fault_logger.clear_fault()
    fault_logger.report_fault("b")
    assert caplog.messages == ["a", "b", "b"]


def test_text_round_trip_drops_the_bom_and_enforces_the_limit(tmp_path):
    write_atomically(path := tmp_path / "new/file", "\ufeffé".encode())
    assert read_text(path, 5) == "é"
    assert list(path.parent.iterdir()) == [path]
    assert [entry.stat().st_mode & 0o777 for entry in (path, path.parent)] == [0o600, 0o700]
    with pytest.raises(InputFileError, match="limit"):
        read_text(path, 4)
