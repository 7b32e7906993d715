"""The web UI in Chromium, against a running daemon."""

import json
import re
import signal

import pytest
from playwright.sync_api import expect

from tests.support.waiting import wait_until

TOKEN = "0123456789abcdef"
SQUARE = [[0.2, 0.2], [0.6, 0.2], [0.6, 0.6], [0.2, 0.6]]
CORNER = [[0, 0], [0.1, 0], [0, 0.1]]


def format_zones(**points_by_name):
    zones = {name: {"points": points} for name, points in points_by_name.items()}
    return f"cameras.front.zones={json.dumps(zones)}"


def get_screen_point(page, x, y):
    expect(page.locator("#frame")).to_be_visible()
    stage = page.locator("#overlay").bounding_box()
    return stage["x"] + x * stage["width"], stage["y"] + y * stage["height"]


def click_button(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def swipe_screen(page, start, end, step_count=10):
    session = page.context.new_cdp_session(page)
    for step in range(step_count + 1):
        x, y = (a + (b - a) * step / step_count for a, b in zip(start, end, strict=True))
        event = {"type": "touchMove" if step else "touchStart", "touchPoints": [{"x": x, "y": y}]}
        session.send("Input.dispatchTouchEvent", event)
    session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})


def add_latency(page, milliseconds):
    session = page.context.new_cdp_session(page)
    session.send("Network.enable")
    limits = {"downloadThroughput": -1, "uploadThroughput": -1, "latency": milliseconds}
    session.send("Network.emulateNetworkConditions", {"offline": False, **limits})


def record_commands(page):
    commands = []
    page.on("request", lambda sent: sent.method == "POST" and commands.append(sent.post_data_json))
    return commands


def test_drawing_a_zone_and_moving_a_slider_change_published_messages(
    start_server, open_page, subscriber
):
    page = open_page(start_server().url)
    expect(page.locator("#detections .object").first).to_be_visible()
    click_button(page, "Add zone")
    for point in [(0.05, 0.3), (0.95, 0.3), (0.95, 0.99), (0.05, 0.99)]:
        page.mouse.click(*get_screen_point(page, *point))
    name = "<img src=x onerror=alert(1)>"
    page.get_by_label("Name", exact=True).fill(name)
    click_button(page, "Save")
    event = subscriber.wait_for_payload("front/events", lambda event: event["type"] == "entered")
    assert event["zone"] == name
    expect(page.locator("#events")).to_contain_text(f"entered {name}")
    expect(page.locator("#yaml")).to_contain_text(re.compile(r"\[0\.0[45]\d?, 0\.(3|29)"))
    assert page.locator("img").count() == 1  # the frame

    page.get_by_label("Minimum area").fill("0.05")
    subscriber.wait_for_payload("front/detections", lambda payload: not payload["detections"])
    expect(page.locator("#yaml")).to_contain_text("min_area: 0.05")
    page.get_by_label("Rejected boxes").check()
    page.get_by_label("Class map").check()
    expect(page.locator("#detections")).to_contain_text(re.compile("person: .*min_area"))
    click_button(page, f"Delete {name}")
    wait_until(lambda: subscriber.get_payloads("front/state")[-1]["zones"] == {})


def test_sign_in_and_sign_out_on_a_phone(start_server, open_page):
    page = open_page(start_server(f"web.token={TOKEN}").url, is_phone=True)
    for token, error in [("it\u2019s-0123456789abcdef", "ASCII"), ("wrong", "does not match")]:
        page.get_by_label("Token").fill(token)
        click_button(page, "Sign in")
        expect(page.locator("#login-error")).to_contain_text(error)
    page.get_by_label("Token").fill(f"  {TOKEN} ")
    click_button(page, "Sign in")
    expect(page.locator("#frame")).to_be_visible()
    expect(page.locator("#health")).to_contain_text("demo_model on cpu")
    assert page.locator("html").evaluate("page => page.scrollWidth") == 375
    click_button(page, "Sign out")
    expect(page.get_by_label("Token")).to_be_visible()
    expect(page.locator("#frame")).to_be_hidden()


def test_touch_drags_a_point_and_scrolls_over_a_slider(start_server, open_page):
    client = start_server(format_zones(a=SQUARE))
    page = open_page(client.url, is_phone=True)
    commands = record_commands(page)
    swipe_screen(page, get_screen_point(page, 0.6, 0.6), get_screen_point(page, 0.8, 0.9))
    expect(page.locator("#yaml")).to_contain_text("points")
    assert client.get_setting("zones")["a"]["points"][2] == pytest.approx([0.8, 0.9], abs=0.01)

    slider = page.get_by_label("Minimum score")
    slider.scroll_into_view_if_needed()
    box, scroll_y = slider.bounding_box(), page.evaluate("scrollY")
    x, y = box["x"] + 0.9 * box["width"], box["y"] + box["height"] / 2
    swipe_screen(page, (x, y), (x, y - 150))
    wait_until(lambda: page.evaluate("scrollY") > scroll_y)
    expect(slider).to_have_value("0.5")
    page.get_by_label("NMS IoU threshold").tap()  # a later edit: commands are sent in order
    expect(page.locator("#yaml")).to_contain_text("iou")
    assert [key.rpartition(".")[2] for command in commands for key in command] == ["points", "iou"]


def test_handles_are_reachable_and_a_click_changes_nothing(start_server, open_page):
    client = start_server(format_zones(a=SQUARE, cover=[[0, 0], [1, 0], [1, 1], [0, 1]]))
    page = open_page(client.url)
    commands = record_commands(page)
    x, y = get_screen_point(page, 0.2, 0.2)
    page.mouse.click(x, y)
    page.mouse.move(x + 6, y)
    page.mouse.down()
    page.mouse.move(*get_screen_point(page, 0.1, 0.3), steps=3)
    page.mouse.up()
    expect(page.locator("#yaml")).to_contain_text("points")
    assert client.get_setting("zones")["a"]["points"][0] == pytest.approx([0.1, 0.3], abs=0.01)
    assert len(commands) == 1
    click_button(page, "Undo")
    wait_until(lambda: client.get_setting("zones")["a"]["points"] == SQUARE)


def test_keyboard_adds_a_line_and_repeats_on_a_slider(start_server, open_page):
    client = start_server()
    page = open_page(client.url)
    expect(page.locator("#frame")).to_be_visible()
    page.get_by_role("button", name="Add line").press("Enter")
    for _ in range(2):
        page.get_by_role("button", name="Add point").press("Enter")
    page.keyboard.press("ArrowDown")
    page.get_by_label("Name", exact=True).fill("gate")
    page.keyboard.press("Enter")
    click_button(page, "Edit gate")
    page.get_by_label("Labels, separated by commas", exact=True).fill("person, car")
    page.get_by_label("Two direction names").fill("in, out")
    page.keyboard.press("Enter")
    expect(page.locator("#yaml")).to_contain_text("directions")
    assert client.get_setting("lines")["gate"] == {
        "points": [[0.4, 0.4], [0.6, 0.42]],
        "labels": ["person", "car"],
        "directions": ["in", "out"],
    }

    slider = page.get_by_label("Minimum area")
    slider.focus()
    for _ in range(60):
        page.keyboard.press("ArrowRight")
    wait_until(lambda: client.get_setting("detect.min_area") == 0.03)


def test_quick_deletions_on_a_slow_link_each_remove_one_shape(start_server, open_page):
    masks = f"cameras.front.masks={json.dumps([CORNER, SQUARE])}"
    client = start_server(format_zones(a=SQUARE, b=SQUARE, c=SQUARE), masks)
    page = open_page(client.url)
    expect(page.locator("#shape-list li")).to_have_count(5)
    add_latency(page, 400)
    page.get_by_role("button", name="Delete mask 1").dblclick(delay=100)
    expect(page.locator("#shape-list li")).to_have_count(4)
    click_button(page, "Delete a")
    click_button(page, "Delete b")
    expect(page.locator("#shape-list li")).to_have_count(2)
    assert (list(client.get_setting("zones")), client.get_setting("masks")) == (["c"], [SQUARE])
    for _ in range(3):
        click_button(page, "Undo")
    expect(page.locator("#shape-list li")).to_have_count(5)
    assert sorted(client.get_setting("masks")) == [CORNER, SQUARE]


def test_edit_from_an_outdated_page_keeps_the_other_browsers_edit(start_server, open_page):
    masks = f"cameras.front.masks={json.dumps([CORNER, SQUARE])}"
    client = start_server(format_zones(a=SQUARE, b=SQUARE), masks)
    first_page, second_page = open_page(client.url), open_page(client.url)
    expect(second_page.locator("#shape-list li")).to_have_count(4)
    outdated = client.send_request("/api/overview")[1]
    second_page.route("**/api/overview", lambda route: route.fulfill(body=outdated))
    for name in ("Delete a", "Delete mask 1"):
        click_button(first_page, name)
    expect(first_page.locator("#shape-list li")).to_have_count(2)
    for name in ("Delete b", "Delete mask 2"):
        click_button(second_page, name)
    expect(first_page.locator("#shape-list li")).to_have_count(0)


def test_offline_camera_and_frozen_daemon_are_shown(start_server, open_page, tmp_path):
    client = start_server(f"cameras.garage.source={tmp_path / 'missing.mp4'}")
    page = open_page(client.url)
    expect(page.locator("#histogram div")).to_have_count(20)
    page.get_by_role("button", name=re.compile("garage offline: .*missing.mp4")).click()
    expect(page.locator("#camera-fault")).to_contain_text("missing.mp4")
    expect(page.locator("#histogram div")).to_have_count(0)
    expect(page.locator("#frame")).to_be_hidden()

    client.daemon.process.send_signal(signal.SIGSTOP)
    expect(page.locator("#badges")).to_have_text("Unreachable")
    expect(page.locator("#health")).not_to_contain_text("FPS")
    client.daemon.process.send_signal(signal.SIGCONT)
    expect(page.locator("#connection-error")).to_be_hidden()


def test_failed_save_is_shown(start_server, open_page, tmp_path):
    page = open_page(start_server().url)
    expect(page.locator("#frame")).to_be_visible()
    (tmp_path / "state/tuning.json/obstacle").mkdir(parents=True)
    page.get_by_label("Minimum score").fill("0.7")
    expect(page.locator("#save-error")).to_contain_text("tuning.json")
    expect(page.locator("#overrides-saved")).to_be_hidden()


def test_arming_schedule_and_ground_plane_are_edited(start_server, open_page, subscriber):
    client = start_server()
    page = open_page(client.url)
    click_button(page, "Add ground plane")
    for point in SQUARE:
        page.mouse.click(*get_screen_point(page, *point))
    page.get_by_label("Meters from point 1 to 2").fill("7.3")
    page.get_by_label("Meters from point 2 to 3").fill("30")
    click_button(page, "Save")
    expect(page.locator("#shape-list")).to_contain_text("ground plane")
    ground_plane = client.get_setting("ground_plane")
    assert (ground_plane["width_meters"], ground_plane["length_meters"]) == (7.3, 30)

    page.get_by_label("Enabled").uncheck()
    subscriber.wait_for_status("front/status", "disabled")
    expect(page.locator("#cameras")).to_contain_text("disabled: switched off")
    click_button(page, "Undo")
    subscriber.wait_for_status("front/status", "online")

    click_button(page, "Add interval")
    page.get_by_label("sun", exact=True).uncheck()
    page.get_by_label("From", exact=True).fill("21:30")
    click_button(page, "Save schedule")
    (interval,) = wait_until(lambda: client.get_setting("schedule"))
    assert (len(interval["days"]), interval["start"], interval["end"]) == (6, "21:30", "06:00")


def test_line_totals_are_reset(start_server, open_page, subscriber):
    line = "cameras.front.lines.gate.points=[[0.5, 0], [0.5, 1]]"
    client = start_server(line, source="demo:street")
    page = open_page(client.url)
    page.on("dialog", lambda dialog: dialog.accept())
    expect(page.locator("#shape-list")).to_contain_text(re.compile("right [1-9]"))
    page.get_by_label("Enabled").uncheck()
    subscriber.wait_for_status("front/status", "disabled")
    click_button(page, "Reset gate")
    expected = {"right": 0, "left": 0}
    wait_until(lambda: subscriber.get_payloads("front/state")[-1]["lines"]["gate"] == expected)


def test_history_shows_media_after_a_restart(start_server, open_page, subscriber):
    settings = ["snapshots=true", "clips={post_seconds: 0}", f"web.token={TOKEN}"]
    first_run = start_server(*settings, "detect.labels=[person, dog]")
    subscriber.wait_for_payload("front/events", lambda event: event["type"] == "stopped")
    first_run.daemon.terminate()

    page = open_page(start_server(*settings, "detect.labels=[car]").url, is_phone=True)
    page.get_by_label("Token").fill(TOKEN)
    click_button(page, "Sign in")
    expect(page.locator("#events")).to_contain_text("dog")
    page.get_by_label("Label", exact=True).fill("Person")
    expect(page.locator("#events")).not_to_contain_text("dog")
    row = page.locator("#events li", has_text="appeared")
    row.locator("img").scroll_into_view_if_needed()
    wait_until(lambda: row.locator("img").evaluate("image => image.naturalWidth"))
    row.get_by_role("button", name="Play").click()
    wait_until(lambda: page.locator("video").evaluate("video => video.currentTime"))
    assert page.locator("html").evaluate("page => page.scrollWidth") == 375
