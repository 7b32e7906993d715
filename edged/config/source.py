"""The camera keys that select a source and control how it is read."""

import os
import re
from enum import StrEnum
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    WithJsonSchema,
    field_validator,
    model_validator,
)

from edged.config.url_redaction import REDACTED, redact_path, redact_query
from edged.config.values import (
    FieldValidationError,
    FilePath,
    Section,
    resolve_path,
    to_lower_case,
)

DEMO_SOURCE = "demo:street"
PICAMERA_PREFIX = "picamera:"
MIN_ASPECT_RATIO, MAX_ASPECT_RATIO = 0.1, 10
# The network protocols of PyAV's FFmpeg that carry video.
_URL_SCHEMES = (
    *("rtsp", "rtsps", "http", "https", "tcp", "tls", "udp", "rtp"),
    *("rtmp", "rtmps", "rtmpe", "rtmpt", "rtmpte", "rtmpts", "mmsh", "mmst"),
)
_DATAGRAM_SCHEMES = ("udp", "rtp")  # these receive on a local port, so the host is optional


class RtspTransport(StrEnum):
    """The transport of an RTSP stream's media."""

    AUTO = "auto"  # TCP, or UDP if that delivers no video
    TCP = "tcp"
    UDP = "udp"


def is_url(source: str) -> bool:
    """Return whether `source` is a network address."""
    return "://" in source


def _parse_source(value: Any) -> Any:
    """Normalize a camera name, a URL or a path. Errors omit the value, which may be secret."""
    if isinstance(value, int) and not isinstance(value, bool):
        value = str(value)
    if not isinstance(value, str) or value == DEMO_SOURCE:
        return value
    if match := re.fullmatch(r"picamera2?(?::(\d{1,2}))?", value, re.IGNORECASE):
        return f"{PICAMERA_PREFIX}{int(match[1] or 0)}"
    if is_url(value) or re.match(r"(rtsps?|rtmps?|https?):|[^/:]*:[^/]*@", value, re.IGNORECASE):
        return _parse_url(value)
    path = resolve_path(value)
    if re.fullmatch(r"[0-9]{1,3}", value) and not os.access(path, os.F_OK):
        return f"/dev/video{int(value)}"  # a camera index, as in OpenCV
    return path


def _parse_url(value: str) -> str:
    scheme, separator, remainder = value.strip().partition("://")
    scheme = scheme.lower()
    if not separator:
        raise ValueError("expected a URL that starts with a scheme such as rtsp:// or http://.")
    if scheme not in _URL_SCHEMES:
        raise ValueError(f"unsupported URL scheme; expected one of {', '.join(_URL_SCHEMES)}.")
    address = _get_authority(remainder).rpartition("@")[2]
    if scheme in _DATAGRAM_SCHEMES and address.startswith(":"):
        address = "localhost" + address
    if not re.fullmatch(r"(\[[\w:.%]+\]|[\w.-]+)(:\d+)?", address) or "\0" in value:
        raise ValueError(
            "the URL has no valid host and port. In a password, write # as %23, "
            "/ as %2F and ? as %3F, or use password_file."
        )
    return f"{scheme}://{remainder}"


def _get_authority(url_without_scheme: str) -> str:
    return re.split(r"[/?#]", url_without_scheme)[0]


def get_url_login(url: str) -> str:
    """Return the `user` or `user:password` before the URL's host, or '' if there is none."""
    return _get_authority(url.partition("://")[2]).rpartition("@")[0]


def redact_url(source: str) -> str:
    """Remove a URL's login, its query values, and the path segments that could be secret."""
    scheme, separator, remainder = source.partition("://")
    if not separator:
        return source
    authority = _get_authority(remainder)
    if remainder.count("@") != authority.count("@"):  # a password may contain / or ?
        return f"{scheme}://..."
    path, _, query = remainder.removeprefix(authority).partition("#")[0].partition("?")
    if scheme.startswith("rtmp") and path.count("/") > 1:  # the last segment is the stream key
        path = f"{path.rpartition('/')[0]}/{REDACTED}"
    redacted = f"{scheme}://{authority.rpartition('@')[2]}{redact_path(path)}"
    return f"{redacted}?{redact_query(query)}" if query else redacted


def _parse_aspect_ratio(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    match = re.fullmatch(r"\s*(\d+(?:\.\d+)?)\s*(?:[:/x]\s*(\d+(?:\.\d+)?)\s*)?", value)
    if not match or float(match[2] or 1) == 0:
        raise ValueError('expected width:height, such as "16:9", or a number.')
    return float(match[1]) / float(match[2] or 1)


Source = Annotated[str, BeforeValidator(_parse_source)]
_AspectRatio = Annotated[
    float,
    Field(ge=MIN_ASPECT_RATIO, le=MAX_ASPECT_RATIO),
    BeforeValidator(_parse_aspect_ratio),
    WithJsonSchema({"type": ["string", "number"]}),
]
_SidePx = Annotated[int, Field(ge=32)]


class SourceConfig(Section):
    """Where a camera's frames come from, and their rate and orientation."""

    source: Source = Field(
        repr=False,
        description="picamera:N, /dev/videoN, a URL such as rtsp://, a video or a directory.",
    )
    substream: Annotated[str, AfterValidator(_parse_url)] | None = Field(
        None,
        repr=False,
        description="The URL of a low-resolution stream, decoded in place of `source` while "
        "nothing moves.",
    )
    password_file: FilePath | None = Field(
        None, description="A file with the password of the user in `source` and `substream`."
    )
    rtsp_transport: Annotated[RtspTransport, BeforeValidator(to_lower_case)] = Field(
        RtspTransport.AUTO, description="auto uses TCP, or UDP if TCP delivers no video."
    )
    aspect_ratio: _AspectRatio | None = Field(
        None, description='Width:height to stretch frames to, such as "16:9", before `rotation`.'
    )
    fps: float = Field(
        5, ge=0, le=1000, description="Frames processed per second; 0 is as many as possible."
    )
    loop: bool = Field(False, description="Restart a file or a directory when it ends.")
    source_fps: float | None = Field(
        None,
        ge=0.001,
        le=1000,
        description="The frame rate of a directory, or of a file whose header is wrong.",
    )
    resolution: tuple[_SidePx, _SidePx] | None = Field(
        None, description="[width, height] to request from a Pi or USB camera."
    )
    hflip: bool = Field(False, description="Flip the frame horizontally.")
    vflip: bool = Field(False, description="Flip the frame vertically.")
    rotation: int = Field(0, description="Then rotate it clockwise: 0, 90, 180 or 270 degrees.")
    autofocus: bool = Field(True, description="Use continuous autofocus, if a Pi camera has it.")
    timeout: float = Field(
        10, ge=0.1, le=600, description="Seconds without a frame before the source is reopened."
    )
    verify_tls: bool = Field(
        True, description="false accepts any certificate from an rtsps:// or https:// camera."
    )

    @field_validator("rotation")
    @classmethod
    def _normalize_rotation(cls, degrees: int) -> int:
        if degrees % 90:
            raise ValueError(f"expected 0, 90, 180 or 270, got {degrees}.")
        return degrees % 360

    @model_validator(mode="after")
    def _validate_logins(self) -> Self:
        for key, url in (("source", self.source), ("substream", self.substream)):
            if self.password_file and url and is_url(url):
                user, _, password = get_url_login(url).partition(":")
                if password or not user:
                    raise FieldValidationError(
                        key,
                        "with password_file, expected a user name and no password, as in "
                        "rtsp://admin@camera.lan/stream.",
                    )
        return self
