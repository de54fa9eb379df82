"""JSON with files in it. Each becomes base64 only as the other side makes room for it."""

from base64 import b64encode
from collections.abc import Iterator

import msgspec

from xwbridge.wire import json
from xwbridge.wire.channel import Channel
from xwbridge.wire.outbox import PIECE_BYTES

#: No JSON holds this byte.
_GAP = b"\0"
_SLICE_BYTES = PIECE_BYTES // 4 * 3


class Base64:
    """Stands for a JSON string: the prefix, and then the content."""

    def __init__(self, content: bytes, prefix: str = "") -> None:
        self._content, self._opening = content, json.encode(prefix)[:-1]
        self.size = len(self._opening) + (len(content) + 2) // 3 * 4 + 1

    def __iter__(self) -> Iterator[bytes]:
        yield self._opening
        for start in range(0, len(self._content), _SLICE_BYTES):
            yield b64encode(self._content[start : start + _SLICE_BYTES])
        yield b'"'


class Spliced:
    """A message that may hold `Base64` values. It can be sent more than once."""

    def __init__(self, value: object) -> None:
        self._files: list[Base64] = []
        self._text = msgspec.json.encode(value, enc_hook=self._leave_gap)
        self.size = len(self._text)
        for file in self._files:
            self.size += file.size - len(_GAP)

    def send_to(self, channel: Channel) -> None:
        if self._files:
            channel.send_parts(self._parts(), self.size)
        else:
            channel.send(self._text)

    def _leave_gap(self, file: Base64) -> msgspec.Raw:
        self._files.append(file)
        return msgspec.Raw(_GAP)

    def _parts(self) -> Iterator[bytes]:
        first, *others = self._text.split(_GAP)
        yield first
        for file, text in zip(self._files, others, strict=True):
            yield from file
            yield text
