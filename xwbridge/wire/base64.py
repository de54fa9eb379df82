"""Reads a JSON string of base64 a slice at a time. A thread would not help: the codec holds the GIL."""

from base64 import b64decode
from collections.abc import Iterator

from msgspec import Raw

from xwbridge.wire import json

#: A few milliseconds' work.
SLICE_BYTES = 3 << 18
_LONGEST_ESCAPE = len(rb"\u0000")


def decoded_slices(quoted: Raw) -> Iterator[bytes]:
    """White space is skipped. Raises `ValueError` at anything else that is not base64."""
    left, part_group = memoryview(quoted), ""
    if left[0] != ord('"'):
        raise ValueError("not a string")
    left = left[1:-1]
    while left:
        piece = bytes(left[:SLICE_BYTES])
        if len(piece) < len(left) and (escape := piece.find(b"\\", -_LONGEST_ESCAPE)) > 0:
            piece = piece[:escape]
        left = left[len(piece) :]
        text = part_group + "".join(json.decode(b'"%b"' % piece, str).split())
        whole = len(text) // 4 * 4 if left else len(text)
        yield b64decode(text[:whole], validate=True)
        part_group = text[whole:]
