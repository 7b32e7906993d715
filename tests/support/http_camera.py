"""Cameras on loopback that serve JPEGs over HTTP, or an encoded stream over raw TCP."""

import base64
import contextlib
import itertools
import socket
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

_BOUNDARY = b"123456789000000000000987654321"
_FRAME_SECONDS = 0.05


class HttpCamera(ThreadingHTTPServer):
    """Serves `jpeg`: as multipart at /mjpeg and /esp32, and once per request at any other path."""

    def __init__(self, jpeg, login=None):
        super().__init__(("127.0.0.1", 0), _RequestHandler)
        self.jpeg, self.login, self.request_count = jpeg, login, 0
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def get_url(self, path, login=None):
        return f"http://{login + '@' if login else ''}127.0.0.1:{self.server_port}/{path}"


class _RequestHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def do_GET(self):
        camera = self.server
        camera.request_count += 1
        self.close_connection = True
        token = camera.login and base64.b64encode(camera.login.encode()).decode()
        with contextlib.suppress(ConnectionError):
            if token and self.headers["Authorization"] != f"Basic {token}":
                self._send_headers(401, {"WWW-Authenticate": 'Basic realm="camera"'}, 0)
            elif self.path in ("/mjpeg", "/esp32"):
                self._send_multipart(has_first_boundary=self.path == "/mjpeg")
            else:
                jpeg = camera.jpeg
                self._send_headers(200, {"Content-Type": "image/jpeg"}, len(jpeg))
                self.wfile.write(jpeg)

    def _send_headers(self, status, headers, content_length=None):
        self.send_response(status)
        for name, value in (headers | {"Connection": "close"}).items():
            self.send_header(name, value)
        if content_length is not None:
            self.send_header("Content-Length", content_length)
        self.end_headers()

    def _send_multipart(self, has_first_boundary):
        content_type = f"multipart/x-mixed-replace;boundary={_BOUNDARY.decode()}"
        self._send_headers(200, {"Content-Type": content_type, "Transfer-Encoding": "chunked"})
        for index in itertools.count():
            jpeg = self.server.jpeg
            boundary = b"\r\n--%s\r\n" % _BOUNDARY if index or has_first_boundary else b""
            headers = b"Content-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n" % len(jpeg)
            for chunk in filter(None, (boundary, headers, jpeg)):
                self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
            time.sleep(_FRAME_SECONDS)


@contextlib.contextmanager
def serve_raw_stream(frames):
    """Yield a tcp:// URL that sends the encoded `frames` in a loop, as `rpicam-vid --listen`."""

    def send_frames(listener):
        with contextlib.suppress(OSError):
            while client := listener.accept()[0]:
                with client, contextlib.suppress(OSError):
                    for frame in itertools.cycle(frames):
                        client.sendall(frame)
                        time.sleep(_FRAME_SECONDS)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=send_frames, args=[listener], daemon=True).start()
        yield f"tcp://127.0.0.1:{listener.getsockname()[1]}"
        listener.shutdown(socket.SHUT_RDWR)
