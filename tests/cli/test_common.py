import pytest

from tests.support.commands import DEMO_MODEL, run_cli

URL = "rtsp://user:hunter2'\\ x@127.0.0.1:1/stream"


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        (["detect", URL], 2),
        (["detect", ".", "--save", URL], 2),
        (["replay", URL], 2),
        (["eval", URL], 2),
        (["check", f"--config={URL}"], 2),
        (["run", URL], 2),
        (["bench", "--size", URL], 2),
        ([URL], 2),
        (["inspect", URL], 78),
    ],
)
def test_url_in_place_of_a_path_is_rejected_without_its_password(arguments, code, tmp_path):
    result = run_cli(*arguments, "--model", DEMO_MODEL, code=code, cwd=tmp_path)
    assert "hunter2" not in result.stdout + result.stderr
    assert "rtsp://" in result.stderr or "URL" in result.stderr
    assert not list(tmp_path.iterdir())
