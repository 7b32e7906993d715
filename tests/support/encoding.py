"""H.264 encoding for tests of packets and raw streams."""

from fractions import Fraction

import av


def encode_h264(images, gop_length, fps=25, sample_aspect_ratio=1, **options):
    """Return the Annex B packets of `images`, a list of RGB arrays."""
    encoder = av.CodecContext.create("libx264", "w")
    encoder.height, encoder.width = images[0].shape[:2]
    encoder.pix_fmt, encoder.time_base = "yuv420p", Fraction(1, fps)
    encoder.sample_aspect_ratio = Fraction(sample_aspect_ratio)
    encoder.options = {"preset": "ultrafast", "g": str(gop_length), "sc_threshold": "0"} | options
    packets = []
    for index, rgb in enumerate(images):
        frame = av.VideoFrame.from_ndarray(rgb, "rgb24")
        frame.pts = index
        packets += encoder.encode(frame)
    return packets + encoder.encode(None)
