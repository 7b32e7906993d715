"""The HTTP endpoints of the web UI and of monitoring."""

from functools import partial

from flask import Flask, Response, abort, request
from prometheus_client import CONTENT_TYPE_LATEST

from edged.config.web import WebConfig
from edged.core.types import Json
from edged.daemon.app import Daemon
from edged.daemon.status import serialize_stats
from edged.sinks.history import MAX_EVENT_COUNT, EventQuery
from edged.sinks.messages import encode_payload
from edged.web.access import add_security_headers, authorize_request
from edged.web.media import MediaKind, get_media_urls, send_media_file
from edged.web.metrics import format_metrics
from edged.web.views import Layer, ViewRenderer


def _create_json_response(payload: Json, status: int = 200) -> Response:
    return Response(encode_payload(payload), status, mimetype="application/json")


def create_app(daemon: Daemon, config: WebConfig) -> Flask:
    """Return the WSGI application that serves `daemon`."""
    app, renderer = Flask(__name__), ViewRenderer(daemon)
    app.before_request(partial(authorize_request, config))
    app.after_request(add_security_headers)

    @app.get("/")
    def get_index() -> Response:
        return app.send_static_file("index.html")

    @app.get("/healthz")
    def get_health() -> Response:
        status = daemon.get_status()
        payload = {"ok": status.is_healthy, **status.health_checks}
        return _create_json_response(payload, 200 if status.is_healthy else 503)

    @app.get("/metrics")
    def get_metrics() -> Response:
        return Response(format_metrics(daemon.get_status()), content_type=CONTENT_TYPE_LATEST)

    @app.get("/api/overview")
    def get_overview() -> Response:
        status, effective_config = daemon.get_status(), daemon.get_config()
        return _create_json_response(
            {
                "name": effective_config.config.name,
                "model": status.model_name,
                "broker": status.is_broker_connected,
                "stats": serialize_stats(status),
                "settings": effective_config.get_tunable_values(),
                "yaml": effective_config.format_yaml(),
            }
        )

    @app.get("/api/events")
    def list_events() -> Response:
        filters = (request.args.get(name, "").strip() for name in ("camera", "label", "zone"))
        camera, label, zone = filters
        limit = max(request.args.get("limit", EventQuery.limit, int), 0)
        events = daemon.list_events(EventQuery(camera, label, zone, min(limit, MAX_EVENT_COUNT)))
        current_config = daemon.get_config().config
        return _create_json_response(
            {"events": [event | get_media_urls(event, current_config) for event in events]}
        )

    @app.get("/<any(snapshot, clip):kind>s/<name>")
    def get_media_file(kind: str, name: str) -> Response:
        return send_media_file(MediaKind(kind), name, daemon.get_config().config)

    @app.get("/api/view")
    def get_view() -> Response:
        camera = request.args.get("camera", "")
        if camera not in daemon.get_config().config.cameras:
            abort(404)
        result = daemon.get_latest_result(camera)
        if result is None or str(result.frame.index) == request.args.get("last_frame"):
            return _create_json_response({})
        layers = frozenset(layer for layer in Layer if layer in request.args.getlist("layer"))
        return _create_json_response(renderer.render_view(result, layers))

    @app.post("/api/set")
    def submit_command() -> Response:
        if not request.is_json:  # a cross-site HTML form cannot send this content type
            abort(415)
        result = daemon.submit_command(request.get_data())
        return _create_json_response(result.to_json(), 200 if result.is_ok else 400)

    return app
