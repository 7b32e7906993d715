import http.client
import json
import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from edged.sources.synthetic import render_street
from tests.support.images import write_image
from tests.support.requirements import skip_unless
from tests.support.waiting import get_free_port, is_listening, wait_until

expect.set_options(timeout=60_000)


class WebClient:
    """An HTTP client of a running daemon."""

    def __init__(self, daemon, port):
        self.daemon, self.port, self.url = daemon, port, f"http://127.0.0.1:{port}/"

    def send_request(self, path, body=None, **headers):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=30)
        connection.request("POST" if body else "GET", path, body, headers)
        response = connection.getresponse()
        return response.status, response.read().decode(errors="replace")

    def get_setting(self, key):
        return json.loads(self.send_request("/api/overview")[1])["settings"][f"cameras.front.{key}"]


@pytest.fixture
def start_server(tmp_path, broker, subscriber, start_daemon):
    """Starts a daemon whose camera shows one frame of the synthetic street."""

    def start(*settings, **options):
        options.setdefault("source", write_image(tmp_path / "street.png", render_street(0)))
        port = get_free_port()
        defaults = [f"web={{enabled: true, port: {port}}}", "cameras.front.loop=true"]
        daemon = start_daemon(broker.port, *defaults, *settings, **options)
        subscriber.wait_for_payload("front/detections")
        wait_until(lambda: is_listening(port))
        return WebClient(daemon, port)

    return start


@pytest.fixture(scope="module")
def browser():
    skip_unless(chromium := shutil.which("chromium"), "Chromium is not on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def open_page(browser):
    """Opens pages, and checks that none raises an error or contacts another host."""
    pages, errors, hosts = [], [], set()

    def open_url(url, *, is_phone=False):
        viewport = {"width": 375, "height": 700} if is_phone else {"width": 1280, "height": 1100}
        page = browser.new_page(viewport=viewport, has_touch=is_phone, is_mobile=is_phone)
        page.on("pageerror", lambda error: errors.append(error))
        page.on("request", lambda sent: hosts.update(re.findall(r"^https?://([^:/]+)", sent.url)))
        page.goto(url)
        pages.append(page)
        return page

    yield open_url
    for page in pages:
        page.close()
    assert (errors, hosts) == ([], {"127.0.0.1"})
