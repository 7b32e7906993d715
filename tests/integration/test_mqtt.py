import signal
import subprocess

import psutil
import pytest

from edged.sinks.messages import Message
from edged.sinks.mqtt_queue import MAX_QUEUED_BYTES
from tests.support.brokers import TOPIC_ROOT, Mosquitto, Subscriber, create_certificate
from tests.support.commands import run_cli
from tests.support.events import open_mqtt_sink
from tests.support.proxy import FaultInjectingProxy
from tests.support.waiting import wait_until


def test_connects_to_a_late_broker_and_after_its_restart(tmp_path, start_daemon, cleanup):
    broker = Mosquitto(tmp_path)
    cleanup.callback(broker.stop)
    daemon = start_daemon(broker.port, "mqtt.tuning=true")
    daemon.wait_for_log("Connection refused")
    daemon.wait_for_log("front is online")
    for _ in range(2):
        with Subscriber(broker.start().port) as subscriber:
            subscriber.wait_for_status("status", "online")
            subscriber.wait_for_status("front/status", "online")
            subscriber.wait_for_payload("front/detections")
            for payload in (b"", b"\xff", b"{", b"[]"):
                for topic in ("set", "stats"):
                    subscriber.client.publish(TOPIC_ROOT + topic, payload, qos=1).wait_for_publish()
            wait_until(lambda: len(subscriber.get_messages("set/result")) == 4)
            assert not any(result["ok"] for result in subscriber.get_payloads("set/result"))
        broker.stop()
    daemon.terminate()


def test_will_publishes_offline_and_a_stale_will_is_corrected(broker, subscriber, start_daemon):
    daemon = start_daemon(broker.port)
    subscriber.wait_for_payload("stats")
    subscriber.client.publish(TOPIC_ROOT + "status", "offline", qos=1, retain=True)
    wait_until(lambda: subscriber.get_texts("status") == ["online", "offline", "online"])
    daemon.process.kill()
    subscriber.wait_for_status("status", "offline")


def test_memory_is_bounded_while_the_broker_does_not_read(tmp_path, broker, subscriber, cleanup):
    sink, _ = cleanup.enter_context(open_mqtt_sink(broker.port, tmp_path))
    subscriber.wait_for_status("status", "online")
    broker.process.send_signal(signal.SIGSTOP)
    for index in range(2000):
        sink.publish_message(Message("image", b"%50000d" % index))
        sink.publish_message(Message("count", str(index), retain=True))
    broker.process.send_signal(signal.SIGCONT)
    subscriber.wait_for_status("count", "1999")
    wait_until(
        lambda: len(subscriber.get_messages("image")) + sink.get_status().dropped_count == 2000
    )
    assert int(subscriber.get_texts("image")[-1]) == 1999
    assert (
        len(subscriber.get_messages("image")) * 50_000 < 10 * MAX_QUEUED_BYTES
    )  # + socket buffers


def test_rejected_login_is_reported_and_the_password_file_is_read_again(
    tmp_path, start_daemon, cleanup
):
    subprocess.run(
        ["mosquitto_passwd", "-b", "-c", tmp_path / "users", "pi", "hunter2 #"], check=True
    )
    broker = Mosquitto(tmp_path, f"password_file {tmp_path / 'users'}").start()
    cleanup.callback(broker.stop)
    (password_path := tmp_path / "password_path").write_text("hunter2")
    daemon = start_daemon(broker.port, "mqtt.username=pi", f"mqtt.password_file={password_path}")
    daemon.wait_for_log("rejected the connection: not authorized")
    password_path.write_bytes(b"\xef\xbb\xbfhunter2 #\r\n")
    daemon.wait_for_log("Connected to the broker")
    assert "hunter2" not in daemon.log


@pytest.mark.parametrize(
    ("tls", "expected_log"),
    [
        ("{{ca: {ca}, cert: {cert}, key: {key}}}", "Connected to the broker"),
        ("true", "certificate verify failed"),
        ("{{ca: {ca}}}", "client certificate"),
        ("false", "does it require TLS"),
    ],
)
def test_tls_with_client_certificates(tmp_path, start_daemon, cleanup, tls, expected_log):
    ca, ca_key = create_certificate(tmp_path, "ca")
    cert, key = create_certificate(tmp_path, "endpoint", "-CA", ca, "-CAkey", ca_key)
    lines = [f"cafile {ca}", f"certfile {cert}", f"keyfile {key}", "require_certificate true"]
    broker = Mosquitto(tmp_path, *lines, "allow_anonymous true").start()
    cleanup.callback(broker.stop)
    daemon = start_daemon(broker.port, "mqtt.tls=" + tls.format(ca=ca, cert=cert, key=key))
    daemon.wait_for_log(expected_log)
    daemon.terminate()


def test_missing_certificate_is_a_config_error():
    log = run_cli("check", settings=["mqtt.tls.ca=/no/such.pem"], code=78).stderr
    assert "--set: mqtt.tls.ca: the file cannot be read" in log


def test_half_open_connection_times_out_and_loses_no_event(
    broker, subscriber, start_daemon, cleanup
):
    proxy = cleanup.enter_context(FaultInjectingProxy(broker.port))
    daemon = start_daemon(proxy.port)
    subscriber.wait_for_payload("front/events")
    proxy.blackhole_connections()
    wait_until(lambda: subscriber.get_texts("status") == ["online", "offline", "online"], 90)
    assert "timed out" in daemon.log
    wait_until(lambda: len(subscriber.get_messages("front/events")) > 10)
    wait_until(lambda: not subscriber.get_payloads("stats")[-1]["outbox"]["depth"])
    daemon.terminate()
    subscriber.wait_for_status("status", "offline")
    ids = dict.fromkeys(event["event_id"] for event in subscriber.get_payloads("front/events"))
    assert [int(event_id.rpartition("-")[2]) for event_id in ids] == list(range(1, len(ids) + 1))
    assert len(ids) > 10


def test_reconnects_and_reports_a_duplicate_client_id(broker, subscriber, start_daemon):
    daemon = start_daemon(broker.port, "mqtt.client_id=porch")
    subscriber.wait_for_status("status", "online")
    with Subscriber(broker.port, session="porch"):
        wait_until(lambda: subscriber.get_texts("status").count("online") >= 3)
    daemon.wait_for_log("another client uses the same mqtt.client_id")
    subscriber.messages.clear()
    subscriber.wait_for_payload("front/detections")
    with Subscriber(broker.port) as new_subscriber:
        new_subscriber.wait_for_status("status", "online")


@pytest.mark.parametrize("protocol", ["auto", "3.1.1"])
def test_oversized_command_is_not_buffered(broker, subscriber, start_daemon, protocol):
    daemon = start_daemon(broker.port, "mqtt.tuning=true", f"mqtt.protocol={protocol}")
    subscriber.wait_for_payload("front/detections")
    process = psutil.Process(daemon.process.pid)
    process.rlimit(psutil.RLIMIT_DATA, [process.memory_info().data + (100 << 20)] * 2)
    command = f"mosquitto_pub -h 127.0.0.1 -p {broker.port} -t {TOPIC_ROOT}set -q 1 -s".split()
    for payload in (bytes(120 << 20), bytes(100_000), b'{"reset": true}'):
        subprocess.run(command, input=payload, check=True)
    subscriber.wait_for_payload("set/result", lambda result: result["ok"])
    errors = [result["error"] for result in subscriber.get_payloads("set/result")[:-1]]
    # Under MQTT 5 the broker discards the largest, as it exceeds the client's packet limit.
    assert len(errors) == (1 if protocol == "auto" else 2)
    assert all("65536" in error for error in errors)
    assert "offline" not in subscriber.get_texts("status")
    daemon.terminate()
