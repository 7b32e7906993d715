"""Access control: the bearer token, and defenses against cross-site requests and DNS rebinding."""

import hmac
from urllib.parse import urlsplit

from flask import Response, abort, g, request

from edged.config.web import WebConfig
from edged.web.media import compute_media_key

_SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
_PUBLIC_ENDPOINTS = ("get_index", "static", "get_health")  # these expose no camera data
_LOOPBACK_NAMES = ("localhost", "127.0.0.1", "::1")
_CROSS_SITE_ERROR = "Cross-site requests are not allowed."


def authorize_request(config: WebConfig) -> None:
    """Abort the current request with 401 or 403 unless it is allowed."""
    g.has_media_key = _has_media_key(config)
    if g.has_media_key:
        return
    # With DNS rebinding, a foreign site becomes same-origin. It cannot know the token; without
    # a token, only this machine's own host names are served.
    if config.token is None and _get_host_name() not in (*_LOOPBACK_NAMES, str(config.host)):
        abort(403, "Use the host name localhost, or set web.token.")
    origin = request.headers.get("Origin")
    if origin is not None and origin.partition("://")[2] != request.host:
        abort(403, _CROSS_SITE_ERROR)
    if request.endpoint in _PUBLIC_ENDPOINTS:
        return
    if request.headers.get("Sec-Fetch-Site", "none") not in ("same-origin", "none"):
        abort(403, _CROSS_SITE_ERROR)
    if config.token is not None:
        actual = request.headers.get("Authorization", "").encode()
        if not hmac.compare_digest(actual, f"Bearer {config.token.get_secret_value()}".encode()):
            abort(401, "The bearer token is missing, or does not match web.token.")


def _has_media_key(config: WebConfig) -> bool:
    """A notification or a <video> element cannot send a header, so its URL contains a key."""
    if request.endpoint != "get_media_file" or request.view_args is None:
        return False
    expected = compute_media_key(request.view_args["name"], config)
    actual = request.args.get("key", "")
    return expected is not None and hmac.compare_digest(actual.encode(), expected.encode())


def _get_host_name() -> str | None:
    try:
        return urlsplit(f"//{request.host}").hostname
    except ValueError:
        return None


def add_security_headers(response: Response) -> Response:
    """Forbid framing, caching, and content from other origins."""
    response.headers.update(_SECURITY_HEADERS)
    if g.get("has_media_key"):
        response.headers["Cross-Origin-Resource-Policy"] = "cross-origin"  # as in a dashboard
    return response
