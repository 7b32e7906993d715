"""Network cameras, through FFmpeg: RTSP, HTTP streams and snapshots, RTMP, raw TCP and UDP."""

import errno
import ssl
import time
from collections.abc import Generator, Iterator
from contextlib import closing
from functools import partial
from typing import NamedTuple
from urllib.parse import quote

import av
from av.container import InputContainer

from edged.config.source import RtspTransport, SourceConfig, get_url_login, redact_url
from edged.core.errors import InputFileError, SourceError
from edged.sources.base import LazyFrame, ReadContext
from edged.sources.decoder import VideoDecoder, describe_av_error
from edged.sources.live import read_live_frames
from edged.sources.video import read_recorded_frames
from edged.utils.passwords import read_password_file

_TLS_SCHEMES = ("rtsps", "rtmps", "rtmpts", "https", "tls")
_HTTP_SCHEMES = ("http", "https")
_UNREACHABLE_ERRNOS = (errno.ECONNREFUSED, errno.EHOSTUNREACH, errno.ENETUNREACH)
_MAX_SNAPSHOT_FPS = 30  # the polling rate for `fps: 0`
_ANALYZE_MICROSECONDS = 1_000_000  # FFmpeg's default delays the first frame by up to 5 s
_UDP_BUFFER_BYTES = 4 << 20  # a keyframe arrives in one burst


class _Demuxer(NamedTuple):
    """One way to open a URL."""

    format_name: str | None  # None probes the format
    options: dict[str, str]


_SNAPSHOT_DEMUXER = _Demuxer("image2pipe", {})


def read_frames(config: SourceConfig, context: ReadContext) -> Generator[LazyFrame]:
    """Open the URL `config.source` with the first demuxer that delivers a frame."""
    name, first_error = redact_url(config.source), None
    for demuxer in _list_demuxers(config):
        has_frames = False
        try:
            with closing(_read_url(config, demuxer, context)) as lazy_frames:
                for lazy_frame in lazy_frames:
                    has_frames = True
                    yield lazy_frame
            reason, is_final = "the stream ended", has_frames
        except (av.FFmpegError, OSError) as error:
            reason, is_final = _describe_error(error, config), has_frames or _is_final(error)
        if is_final:
            raise SourceError(f"{name}: {reason}.")
        first_error = first_error or SourceError(f"{name}: {reason}.")
        context.sleep_until(time.monotonic())
    assert first_error
    raise first_error


def _get_scheme(config: SourceConfig) -> str:
    return config.source.partition("://")[0]


def _list_demuxers(config: SourceConfig) -> list[_Demuxer]:
    scheme = _get_scheme(config)
    if scheme.startswith("rtsp"):
        options = {"allowed_media_types": "video"}
        tcp = _Demuxer(None, options | {"rtsp_transport": "tcp"})
        udp_options = {"rtsp_transport": "udp+udp_multicast", "buffer_size": str(_UDP_BUFFER_BYTES)}
        udp = _Demuxer(None, options | udp_options)
        # UDP would send the video of an rtsps:// URL outside its TLS connection.
        automatic = [tcp] if scheme in _TLS_SCHEMES else [tcp, udp]
        by_transport = {RtspTransport.TCP: [tcp], RtspTransport.UDP: [udp]}
        return by_transport.get(config.rtsp_transport, automatic)
    if scheme in (*_HTTP_SCHEMES, "tcp"):
        # The raw MJPEG parser finds JPEGs between any headers, so it accepts invalid multipart.
        return [_Demuxer(None, {}), _Demuxer("mjpeg", {"probesize": "32"})]
    return [_Demuxer(None, {})]


def _is_final(error: av.FFmpegError | OSError) -> bool:
    """Return whether no other demuxer can succeed. Repeating a bad login can lock an account."""
    return isinstance(error, av.error.HTTPError) or error.errno in _UNREACHABLE_ERRNOS


def _describe_error(error: av.FFmpegError | OSError, config: SourceConfig) -> str:
    if isinstance(error, av.InvalidDataError):
        return "the response is not video"
    if error.errno == errno.EIO and _get_scheme(config) in _TLS_SCHEMES:
        return "TLS failed; for a camera with a self-signed certificate, set verify_tls: false"
    if isinstance(error, av.error.HTTPUnauthorizedError):
        return "401 Unauthorized; check the user name and the password"
    return describe_av_error(error)


def _insert_password(config: SourceConfig) -> str:
    """The file is read at each connection, so that a new password needs no reload."""
    if config.password_file is None:
        return config.source
    try:
        password = read_password_file(config.password_file)
    except InputFileError as error:
        raise SourceError(str(error)) from None
    login = get_url_login(config.source)
    new_login = f"{login.partition(':')[0]}:{quote(password, safe='')}"
    return config.source.replace(f"://{login}@", f"://{new_login}@", 1)


def _open_url(config: SourceConfig, demuxer: _Demuxer) -> InputContainer:
    options = {"fpsprobesize": "0", "analyzeduration": str(_ANALYZE_MICROSECONDS)} | demuxer.options
    if _get_scheme(config) in _TLS_SCHEMES:  # FFmpeg's default differs between versions
        options["tls_verify"] = str(int(config.verify_tls))
        if ca_file := ssl.get_default_verify_paths().cafile:
            options["ca_file"] = ca_file
    url = _insert_password(config)
    return av.open(url, "r", demuxer.format_name, container_options=options, timeout=config.timeout)


def _read_url(
    config: SourceConfig, demuxer: _Demuxer, context: ReadContext
) -> Generator[LazyFrame]:
    frame_count, request_time = 0, time.monotonic()
    with _open_url(config, demuxer) as container:
        decoder = VideoDecoder(container, redact_url(config.source))
        is_multipart = container.format.name in ("mpjpeg", "mjpeg")
        # A file on a web server, or HLS, arrives in bursts and must be paced.
        if container.duration or container.format.name == "hls":
            lazy_frames = read_recorded_frames(container, decoder, config)
        else:
            packets = container.demux(decoder.stream)
            lazy_frames = read_live_frames(packets, decoder, config.timeout, context)
        with closing(lazy_frames):
            for lazy_frame in lazy_frames:
                frame_count += 1 + lazy_frame.skipped_count
                yield lazy_frame
    if frame_count == 1 and decoder.is_intra_only and _get_scheme(config) in _HTTP_SCHEMES:
        yield from _poll_snapshots(
            config, demuxer if is_multipart else _SNAPSHOT_DEMUXER, context, request_time
        )


def _poll_snapshots(
    config: SourceConfig, demuxer: _Demuxer, context: ReadContext, request_time: float
) -> Iterator[LazyFrame]:
    """Request an image at `context.fps`. Failed requests are retried until the timeout."""
    failure_start_time = None
    while True:
        fps = min(context.fps or _MAX_SNAPSHOT_FPS, _MAX_SNAPSHOT_FPS)
        # The scheduled time has no jitter, so the sampler accepts every frame.
        request_time = max(request_time + 1 / fps, time.monotonic())
        if failure_start_time is None:
            context.sleep_until(request_time)
        else:  # not a heartbeat: the camera is offline from `timeout` after its last image
            request_time = min(request_time, time.monotonic() + config.timeout / 2)
            time.sleep(max(request_time - time.monotonic(), 0))
        try:
            lazy_frame = _fetch_snapshot(config, demuxer)
        except (av.FFmpegError, OSError, SourceError) as error:
            failure_start_time = failure_start_time or request_time
            is_rejected = isinstance(error, av.error.HTTPUnauthorizedError)
            if is_rejected or time.monotonic() - failure_start_time >= config.timeout:
                raise
        else:
            failure_start_time = None
            yield lazy_frame._replace(capture_time=request_time)


def _fetch_snapshot(config: SourceConfig, demuxer: _Demuxer) -> LazyFrame:
    with _open_url(config, demuxer) as container:
        decoder = VideoDecoder(container, redact_url(config.source))
        for packet in container.demux(decoder.stream):
            for frame in decoder.decode_packet(packet):
                return LazyFrame(partial(decoder.wrap_frame, frame))
    raise SourceError(f"{decoder.name}: its image cannot be decoded.")
