import threading
from functools import partial
from pathlib import Path

import pytest

from edged.core.errors import EdgedError
from edged.storage.write_queue import WriteQueue
from tests.support.waiting import wait_until

write_to_full_disk = partial(Path("/dev/full").write_bytes, b"x")


def test_stalled_disk_drops_writes_without_blocking_and_recovers():
    started, release, written = threading.Event(), threading.Event(), []
    writes = WriteQueue("files", 2)
    writes.submit(lambda: started.set() or release.wait())
    started.wait()
    for index in range(5):
        writes.submit(partial(written.append, index))
    assert "too slow" in writes.fault
    release.set()
    wait_until(lambda: written == [0, 1] and writes.fault is None)
    writes.close()


def test_write_error_is_a_fault_in_the_background_and_an_exception_when_blocking():
    writes = WriteQueue("files", 2)
    writes.submit(write_to_full_disk)
    assert "No space left" in wait_until(lambda: writes.fault)
    writes.close()
    with pytest.raises(EdgedError, match="Cannot write files: No space left"):
        WriteQueue("files", 2, blocking=True).submit(write_to_full_disk)
