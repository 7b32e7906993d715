import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from edged.config.source import SourceConfig, redact_url


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("0", "/dev/video0"),
        (2, "/dev/video2"),
        ("TCP://pi.lan:8888", "tcp://pi.lan:8888"),
        ("udp://@:5000", "udp://@:5000"),
        ("rtsp://admin:p@ss@[fe80::1%eth0]:554/1", "rtsp://admin:p@ss@[fe80::1%eth0]:554/1"),
    ],
)
def test_source_is_normalized(source, expected):
    assert SourceConfig(source=source).source == expected


def test_existing_path_takes_precedence_over_camera_index(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "0").mkdir()
    assert SourceConfig(source="0").source == str(tmp_path / "0")


@pytest.mark.parametrize("value", ["16:9", "16/9", " 1920 x 1080", "1.7778", 16 / 9])
def test_aspect_ratio_forms(value):
    assert SourceConfig(source="0", aspect_ratio=value).aspect_ratio == pytest.approx(16 / 9, 1e-3)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"aspect_ratio": "16:0"}, "width:height"),
        ({"aspect_ratio": "wide"}, "width:height"),
        ({"aspect_ratio": "100:1"}, "less than or equal to 10"),
        ({"rtsp_transport": "http"}, "'auto', 'tcp' or 'udp'"),
        ({"substream": "sub.mp4"}, "expected a URL"),
        ({"source": "ftp://camera/hunter2"}, "unsupported URL scheme"),
        ({"password_file": "password"}, "a user name and no password"),
        ({"password_file": "password", "source": "rtsp://camera"}, "a user name and no password"),
    ],
)
def test_invalid_value_is_rejected_without_showing_secrets(keys, message):
    with pytest.raises(ValidationError, match=message) as caught:
        SourceConfig(**{"source": "rtsp://admin:hunter2@camera/main"} | keys)
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    "path",
    [
        "/Streaming/Chanels/101",
        "/h264Preview_01_main",
        "/axis-media/media.amp",
        "/ISAPI/Streaming/channels/102/picture",
        "/live/ch00_0",
        "/strem1",
        "/front_door",
    ],
)
def test_ordinary_path_is_shown(path):
    assert redact_url(f"rtsp://admin:hunter2@camera:554{path}") == f"rtsp://camera:554{path}"


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        (
            "rtsp://c/cam/realmonitor?channel=1&pwd=x",
            "rtsp://c/cam/realmonitor?channel=***&pwd=***",
        ),
        ("rtsp://c/user=admin&password=&channel=1", "rtsp://c/***"),
        ("rtsp://c/live/password/letmein/main", "rtsp://c/live/***"),
        ("rtsps://c:7441/aB3dE5gH7jK9mN1p?enableSrtp", "rtsps://c:7441/***?***"),
        ("rtsp://c/hunter2/main", "rtsp://c/***/main"),
        ("rtsp://c/123456/main", "rtsp://c/***/main"),
        ("rtmp://c/live/letmein", "rtmp://c/live/***"),
        ("http://c/video?YWRtaW46MTEK==", "http://c/video?***"),
        ("rtsp://admin:pa/ss@c/main", "rtsp://..."),
    ],
)
def test_possible_secret_is_redacted(url, expected):
    assert redact_url(url) == expected


@given(
    st.sampled_from(["a:{}@c/x", "c/x?pwd={}", "c/user=a_password={}_ch=1", "c/x#{}"]), st.text()
)
def test_password_with_any_prefix_is_redacted(template, prefix):
    assert "hunter2" not in redact_url("rtsp://" + template.format(prefix + "hunter2"))
