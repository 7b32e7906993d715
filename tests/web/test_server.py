import hashlib
import json
import socket
from urllib.parse import quote

from prometheus_client.parser import text_string_to_metric_families

from tests.support.commands import DEMO_MODEL, run_cli
from tests.support.waiting import get_free_port, is_listening, wait_until

TOKEN = "0123456789abcdef"
JSON_HEADERS = {"Content-Type": "application/json"}
VIEW_PATH = "/api/view?camera=front"


def read_metric(client, name, **labels):
    families = text_string_to_metric_families(client.send_request("/metrics")[1])
    samples = (sample for family in families for sample in family.samples)
    return next(
        (s.value for s in samples if s.name == name and labels.items() <= s.labels.items()), None
    )


def test_cross_site_requests_are_rejected(start_server):
    client, command = start_server(), '{"detect.min_score": 0.9}'
    for headers in [
        {"Host": f"evil.example:{client.port}"},
        {"Origin": "http://evil.example"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "same-site"},
    ]:
        assert client.send_request(VIEW_PATH, **headers)[0] == 403
        assert client.send_request("/api/set", command, **headers, **JSON_HEADERS)[0] == 403
    assert client.send_request("/api/set", command, **{"Content-Type": "text/plain"})[0] == 415
    assert client.get_setting("detect.min_score") == 0.5
    origin = client.url.rstrip("/")
    assert client.send_request("/api/set", command, Origin=origin, **JSON_HEADERS)[0] == 200
    assert client.get_setting("detect.min_score") == 0.9


def test_token_is_required_except_for_the_health_check(start_server):
    client = start_server(f"web.token={TOKEN}")
    for path in (VIEW_PATH, "/api/overview", "/metrics"):
        assert client.send_request(path, Authorization="Bearer wrong")[0] == 401
        status, body = client.send_request(path, Authorization=f"Bearer {TOKEN}")
        assert (status, TOKEN in body) == (200, False)
    wait_until(lambda: client.send_request("/healthz")[0] == 200)


def test_non_loopback_host_requires_a_token():
    settings = ["web={enabled: true, host: 0.0.0.0}"]
    log = run_cli("check", "--model", DEMO_MODEL, settings=settings, code=78).stderr
    assert "web.token: expected at least 16 ASCII characters" in log


def test_health_follows_the_broker_and_stalled_clients_do_not_block(start_server, broker, cleanup):
    client = start_server()
    for _ in range(4):
        stalled = cleanup.enter_context(socket.create_connection(("127.0.0.1", client.port)))
        stalled.sendall(f"GET {VIEW_PATH} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode() * 100)
    frame_count = read_metric(client, "edged_frames_examined_total")
    wait_until(lambda: read_metric(client, "edged_frames_examined_total") > frame_count + 3)
    assert read_metric(client, "edged_camera_up") == read_metric(client, "edged_broker_up") == 1
    broker.stop()
    wait_until(lambda: client.send_request("/healthz")[0] == 503)
    assert json.loads(client.send_request("/healthz")[1])["broker"] is False
    assert read_metric(client, "edged_health_check_up", check="broker") == 0


def test_busy_port_is_retried_and_reload_changes_the_port(
    tmp_path, broker, subscriber, start_daemon
):
    def write_config(port):
        sections = {
            "cameras": {"front": {"source": "demo:street"}},
            "model": {"path": str(DEMO_MODEL)},
        }
        config.write_text(json.dumps(sections | {"web": {"enabled": True, "port": port}}))

    config, second_port = tmp_path / "edged.yaml", get_free_port()
    with socket.create_server(("127.0.0.1", 0)) as other_server:
        write_config(first_port := other_server.getsockname()[1])
        daemon = start_daemon(broker.port, config=config)
        subscriber.wait_for_payload(
            "stats", lambda stats: str(first_port) in stats["faults"].get("web", "")
        )
    wait_until(lambda: is_listening(first_port))
    write_config(second_port)
    daemon.reload()
    wait_until(lambda: is_listening(second_port) and not is_listening(first_port))
    daemon.terminate()


def test_media_key_opens_one_file_with_ranges(start_server, subscriber, tmp_path):
    client = start_server("snapshots=true", "clips=true", f"web.token={TOKEN}")
    name = subscriber.wait_for_payload("front/events")["snapshot"]
    key, path = hashlib.sha256(f"{name}:{TOKEN}".encode()).hexdigest(), f"/snapshots/{name}"
    cross_site = {"Sec-Fetch-Site": "cross-site"}
    wait_until(lambda: client.send_request(f"{path}?key={key}", **cross_site)[0] == 200)
    for other_path in (path, f"{path}?key=é", f"/snapshots/a.jpg?key={key}", f"/metrics?key={key}"):
        assert client.send_request(quote(other_path, "/?="))[0] == 401

    bearer = {"Authorization": f"Bearer {TOKEN}"}
    (clips := tmp_path / "state/clips").mkdir(exist_ok=True)
    (clips / "long.mp4").write_bytes(b"0123456789" * 1_000_000)
    assert client.send_request("/clips/long.mp4", Range="bytes=3-5", **bearer) == (206, "345")
    status, body = client.send_request("/clips/long.mp4", Range="bytes=0-", **bearer)
    assert (status, len(body)) == (206, 4 << 20)
    for missing_path in ("/clips/..%2Foutbox.sqlite3", "/clips/a.mp4", "/clips/%00.mp4"):
        assert client.send_request(missing_path, **bearer)[0] == 404


def test_metrics_count_events_zones_and_lines_and_keep_zero_series(start_server):
    client = start_server(
        "cameras.front.zones.all.points=[[0, 0], [1, 0], [1, 1], [0, 1]]",
        "cameras.front.lines.gate.points=[[0.5, 0], [0.5, 1]]",
    )
    wait_until(lambda: read_metric(client, "edged_zone_objects", zone="all", label="dog") == 1)
    wait_until(lambda: read_metric(client, "edged_events_total", type="appeared", label="dog") == 1)
    assert read_metric(client, "edged_line_crossings_total", line="gate", direction="left") == 0
    client.send_request("/api/set", '{"detect.min_area": 0.5}', **JSON_HEADERS)
    wait_until(lambda: read_metric(client, "edged_objects", label="dog") == 0)
    assert read_metric(client, "edged_zone_objects", zone="all", label="dog") == 0
