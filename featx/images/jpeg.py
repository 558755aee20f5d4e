"""Decode an intact JPEG quickly, and tell one that lacks only its end marker from a cut one."""

import io
import re
from typing import BinaryIO

import simplejpeg
from PIL import Image

from featx.arrays import Pixels

_COLOUR_SPACES = {"RGB": "RGB", "L": "GRAY"}
_END = b"\xff\xd9"
_ZEROS = bytes(256)
_PROGRESSIVE_FRAME = b"\xff\xc2\x00"
_SCAN = re.compile(rb"\xff\xda\x00[\x08\x0a\x0c\x0e]([\x01-\x04])")
_RESTART_INTERVAL = b"\xff\xdd\x00\x04"


def decode_intact(content: bytes, header: Image.Image) -> Pixels | None:
    """Return the (height, width, 1 or 3) pixels that Pillow would load for the drafted `header`.

    This takes 0.6 of Pillow's time for a small photo. Returns None for any other format or mode,
    and for a file at which libjpeg warns.
    """
    if header.format not in ("JPEG", "MPO") or header.mode not in _COLOUR_SPACES:
        return None
    try:
        pixels = simplejpeg.decode_jpeg(
            content,
            _COLOUR_SPACES[header.mode],
            min_height=header.height,
            min_width=header.width,
            strict=True,
        )
    except ValueError:
        return None
    return pixels if pixels.shape[:2] == (header.height, header.width) else None


def ends_in_zeros(stream: BinaryIO) -> bool:
    """As a download may that has stopped. A decoder takes them for part of the picture."""
    stream.seek(max(0, stream.seek(0, io.SEEK_END) - len(_ZEROS)))
    return stream.read() == _ZEROS


def completed(stream: BinaryIO) -> Image.Image:
    """The picture, if all of it is there.

    A decoder makes up what is missing. So it gets different fillers, and if it needs none of them,
    the pixels are the same with each.
    """
    stream.seek(0)
    data = stream.read()
    written = data.rstrip(b"\0")
    if not written.endswith(_END):
        data = data[: len(written) + 1].removesuffix(b"\xff")
        if not _is_whole(data):
            raise OSError("the file is truncated")
    return Image.open(io.BytesIO(data + _END))


def _is_whole(data: bytes) -> bool:
    fillers = [b"", b"\x12\x94" * 64, b"\xa7\x3c" * 64]
    if _RESTART_INTERVAL in data:  # after a whole interval, only the next marker is heeded
        fillers.append(b"".join(bytes([0xFF, 0xD0 + n]) + fillers[1] for n in range(8)))
    whole, *others = (Image.open(io.BytesIO(data + filler + _END)) for filler in fillers)
    if whole.info.get("progressive") and not _has_every_scan(data, len(whole.getbands())):
        return False
    pixels = whole.tobytes()
    while others:
        if others.pop().tobytes() != pixels:
            return False
    return True


def _has_every_scan(data: bytes, channels: int) -> bool:
    """Each channel's 64 coefficients must have come down to their last bit."""
    finished = 0
    for scan in _SCAN.finditer(data, data.rfind(_PROGRESSIVE_FRAME)):
        count = scan[1][0]
        first, last, bits = data[scan.end() + 2 * count :][:3].ljust(3, b"\xff")
        finished += 0 if bits % 16 else count * (last - first + 1)
    return finished == 64 * channels
