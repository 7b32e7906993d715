"""Removes secrets from a URL's path and query. What is not recognizably a name is redacted."""

import re
from difflib import get_close_matches

REDACTED = "***"
_MAX_WORD_LENGTH = 14
_MAX_DIGIT_COUNT = 4
_MIN_TERM_SIMILARITY = 0.8  # so that a misspelled term is shown too
_SECRET_KEYWORD = re.compile(r"user|login|pass|pwd|token|key|auth|secret", re.IGNORECASE)
# The words that camera vendors combine with digits or capitals, as in h264Preview_01_main.
_PATH_TERMS = (
    "av avc cam camera ch channel channels chn h hevc high img input isapi jpeg jpg live low m "
    "main media mjpeg mjpg mp mpeg onvif p preview profile s sdp smp snap snapshot stream "
    "streaming sub track u v video"
)


def redact_path(path: str) -> str:
    """Redact each segment that could be a token, and all from a word such as `password` on."""
    segments: list[str] = []
    for segment in path.split("/"):
        if _SECRET_KEYWORD.search(segment):
            return "/".join([*segments, REDACTED])
        segments.append(segment if _is_name(segment) else REDACTED)
    return "/".join(segments)


def redact_query(query: str) -> str:
    """Redact every value, and every item that is not `name=value`."""
    items = (item.partition("=") for item in query.split("&"))
    return "&".join(
        f"{key}={REDACTED}" if value and _is_name(key) else REDACTED for key, _, value in items
    )


def _is_name(text: str) -> bool:
    parts = re.split(r"[-_.]", text)
    return all(_is_plain_word(part) or _has_only_camera_terms(part) for part in parts)


def _is_plain_word(text: str) -> bool:
    return len(text) <= _MAX_WORD_LENGTH and bool(re.fullmatch(r"[A-Z]?[a-z]*", text))


def _has_only_camera_terms(text: str) -> bool:
    tokens = re.findall(r"[0-9]+|[A-Z]?[a-z]+|[A-Z]+|.", text)
    return all(
        len(token) <= _MAX_DIGIT_COUNT
        if token.isdigit()
        else get_close_matches(token.lower(), _PATH_TERMS.split(), 1, _MIN_TERM_SIMILARITY)
        for token in tokens
    )
