from types import SimpleNamespace

import pytest

from edged.sinks import mqtt_limits
from edged.sinks.mqtt_connection import ConnectionLostError, ReasonCode, Rejection, Request
from edged.sinks.mqtt_limits import BrokerLimits

CLOSED = ConnectionLostError("closed", None)


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(seconds=1000.0)
    monkeypatch.setattr(mqtt_limits, "time", SimpleNamespace(monotonic=lambda: clock.seconds))
    return clock


def test_quota_rejections_halve_the_accepted_rate_once_and_it_recovers(clock):
    limits, request = BrokerLimits(), Request("a/events", b"{}")
    for rejection in [None] * 200 + [Rejection(ReasonCode.QUOTA_EXCEEDED, "quota exceeded")] * 20:
        limits.record_result(request, rejection)
    assert limits.rate_limiter.rate == 100
    clock.seconds += 1e6
    assert limits.rate_limiter.rate == 1000


def test_size_limit_is_inferred_only_from_repeated_failures_and_expires(clock):
    limits, request = BrokerLimits(), Request("a/snapshot", bytes(5000))
    for is_isolated in (False, True, True):
        assert limits.check_request(request) is None
        assert limits.requires_isolation(request) == is_isolated
        limits.record_failure(CLOSED, [request], is_isolated)
    assert limits.check_request(request).code == ReasonCode.PACKET_TOO_LARGE
    assert limits.check_request(Request("a/snapshot", bytes(3000))) is None
    clock.seconds += 1000
    assert limits.check_request(request) is None


def test_repeated_outages_between_accepted_messages_infer_no_limit(clock):
    limits, request = BrokerLimits(), Request("a/snapshot", bytes(5000))
    for _ in range(10):
        limits.record_failure(CLOSED, [request], is_isolated=False)
        limits.record_failure(CLOSED, [request], is_isolated=True)
        limits.record_result(request, None)
        assert limits.check_request(request) is None
        assert not limits.requires_isolation(request)
