import pytest

from edged.offline.event_csv import escape_text


@pytest.mark.parametrize(
    "text", ["=1+1", "+a", "-a", "@SUM(A1)", "\t=1", "007", "1-2", "1e5", "TRUE", "Mar1", "may 5"]
)
def test_text_that_a_spreadsheet_would_parse_is_escaped(text):
    assert escape_text(text) == f"'{text}"


@pytest.mark.parametrize("text", ["car", "traffic light", "lane-2", "Straße", "market1", "may", ""])
def test_plain_text_is_unchanged(text):
    assert escape_text(text) == text
