from concurrent.futures import ThreadPoolExecutor

import pytest

from edged.core.errors import UnavailableError
from edged.inference.backends.base import BackendCapabilities
from edged.inference.backends.cpu import create_cpu_backends
from edged.inference.backends.pool import BackendPool
from edged.models.cache import load_analyzed_model
from tests.support.commands import DEMO_MODEL
from tests.support.graphs import ANALYSIS_REQUEST
from tests.support.waiting import wait_until


class FakeAccelerator:
    name, fault = "npu", None
    capabilities = BackendCapabilities(is_accelerator=True, has_dynamic_shape=False)


@pytest.fixture
def cpu_backends():
    return create_cpu_backends(load_analyzed_model(DEMO_MODEL, ANALYSIS_REQUEST), 2)


def get_thread_count(pool, **options):
    with pool.acquire_backend(**options) as backend:
        return backend.capabilities.thread_count


def test_single_frame_gets_all_cores_unless_throughput_is_preferred(cpu_backends):
    pool = BackendPool(cpu_backends)
    assert (get_thread_count(pool), get_thread_count(pool, prefer_throughput=True)) == (2, 1)
    with pool.acquire_backend(prefer_throughput=True):
        assert get_thread_count(pool) == 1


def test_frame_waits_while_all_cores_are_busy_and_then_takes_one(cpu_backends):
    pool = BackendPool(cpu_backends)
    with ThreadPoolExecutor() as executor:
        with pool.acquire_backend():
            future = executor.submit(get_thread_count, pool)
            wait_until(lambda: pool._waiters)
            assert not future.done()
        assert future.result() == 1


def test_cpu_takes_over_while_the_accelerator_has_a_fault(cpu_backends):
    pool = BackendPool([accelerator := FakeAccelerator(), *cpu_backends])
    for fault, device in [(None, "npu"), ("unplugged", "cpu"), (None, "npu")]:
        accelerator.fault = fault
        with pool.acquire_backend() as backend:
            assert (backend.name, pool.device) == (device, device)
        assert pool.has_dynamic_shape == (device == "cpu")


def test_error_names_the_faults_when_no_backend_works():
    pool = BackendPool([accelerator := FakeAccelerator()], "No device: {faults}.")
    accelerator.fault = "unplugged"
    with pytest.raises(UnavailableError, match="No device: unplugged"), pool.acquire_backend():
        pass
