"""A real RTSP server on loopback, and a camera that publishes to it."""

import shutil
import subprocess
import threading
import time
from fractions import Fraction

import av

from tests.support.requirements import skip_unless
from tests.support.waiting import get_free_port, is_listening, wait_until

_CONFIG = """
logLevel: error
rtspAddress: 127.0.0.1:{port}
rtspTransports: [{transports}]
rtpAddress: 127.0.0.1:{rtp_port}
rtcpAddress: 127.0.0.1:{rtcp_port}
rtmp: false
hls: false
webrtc: false
srt: false
paths: {{all_others: }}
"""


class MediaMtx:
    def __init__(self, directory, *config_lines, transports="tcp"):
        skip_unless(shutil.which("mediamtx"), "MediaMTX is not on the PATH")
        self.port, config_path = get_free_port(), directory / "mediamtx.yml"
        rtp_port = get_free_port() // 2 * 2  # RTP requires an even port, and RTCP the next
        ports = {"port": self.port, "rtp_port": rtp_port, "rtcp_port": rtp_port + 1}
        config_path.write_text(
            _CONFIG.format(transports=transports, **ports) + "\n".join(config_lines)
        )
        self.process = subprocess.Popen(["mediamtx", config_path], cwd=directory)
        wait_until(lambda: is_listening(self.port))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()

    def get_url(self, path="camera"):
        return f"rtsp://127.0.0.1:{self.port}/{path}"


def _corrupt_slice(data):
    """Overwrite the last three quarters of a large packet. Its headers stay valid for RTP."""
    header_size = max(len(data) // 4, 1000)
    return data[:header_size] + b"\x55" * (len(data) - header_size)


class StreamingCamera:
    """Publishes `render_frame(index)` as H.264 in real time. The frame size may change."""

    def __init__(self, url, render_frame, fps=10, *, gop_length=None, transport="tcp"):
        self._gop_length, self._transport = gop_length or fps, transport
        self.is_stalled = self.is_corrupting = self._is_closed = False
        self._thread = threading.Thread(target=self._publish_frames, args=[url, render_frame, fps])
        self._thread.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._is_closed = True
        self._thread.join()

    def _publish_frames(self, url, render_frame, fps):
        options = {"preset": "ultrafast", "tune": "zerolatency", "crf": "18"}
        options |= {"g": str(self._gop_length), "sc_threshold": "0"}
        with av.open(url, "w", "rtsp", options={"rtsp_transport": self._transport}) as output:
            stream = output.add_stream("libx264", fps, options)
            stream.codec_context.height, stream.codec_context.width = render_frame(0).shape[:2]
            encoder, index, start_time = None, 0, time.monotonic()
            while not self._is_closed:
                if not self.is_stalled:
                    frame = av.VideoFrame.from_ndarray(render_frame(index), "rgb24")
                    frame.pts = index
                    if not encoder or encoder.width != frame.width:
                        encoder = av.CodecContext.create("libx264", "w")
                        encoder.width, encoder.height = frame.width, frame.height
                        encoder.pix_fmt, encoder.time_base = "yuv420p", Fraction(1, fps)
                        encoder.options = dict(options)
                    for packet in encoder.encode(frame):
                        if self.is_corrupting:
                            packet.update(_corrupt_slice(bytes(packet)))
                        packet.stream = stream
                        output.mux(packet)
                index += 1
                time.sleep(max(start_time + index / fps - time.monotonic(), 0))
