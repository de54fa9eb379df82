"""Byte streams cut into messages: lines, and server-sent events."""

from codecs import BOM_UTF8


class TooLong(Exception):
    def __init__(self, limit: int) -> None:
        super().__init__(f"a message is over the limit of {limit / (1 << 20):g} MiB")


class LineFramer:
    """Lines that end in LF or CRLF. Each byte is searched once, however a line is split."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._unfinished = bytearray()

    def feed(self, data: bytes) -> list[bytes]:
        """The lines that `data` completes. Raises `TooLong`, after which the stream is useless."""
        *lines, rest = data.split(b"\n")
        if lines and self._unfinished:
            lines[0] = b"".join((self._unfinished, lines[0]))
            self._unfinished.clear()
        self._unfinished += rest
        if len(self._unfinished) > self._limit or max(map(len, lines), default=0) > self._limit:
            self._unfinished.clear()
            raise TooLong(self._limit)
        return [line.removesuffix(b"\r") for line in lines]


class EventFramer:
    """The `data` of each server-sent event. Comments and empty events are dropped."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._lines = LineFramer(limit)
        self._data = bytearray()
        self._after_cr = False
        #: The latest `id` and `retry` fields, by name, with which a broken stream can be resumed.
        self.fields: dict[bytes, bytes] = {}
        self._unfinished_fields: dict[bytes, bytes] = {}

    def feed(self, data: bytes) -> list[bytes]:
        events = []
        for line in self._lines.feed(self._with_lf_only(data)):
            line = line.removeprefix(BOM_UTF8)
            if line.startswith(b"data:") or line == b"data":
                self._data += line[5:].removeprefix(b" ") + b"\n"
                if len(self._data) > self._limit:
                    raise TooLong(self._limit)
            elif line.startswith((b"id:", b"retry:")):
                name, _, value = line.partition(b":")
                self._unfinished_fields[name] = value.strip()
            elif not line:
                self.fields |= self._unfinished_fields
                if self._data.strip():
                    events.append(bytes(self._data[:-1]))
                self._data.clear()
        return events

    def _with_lf_only(self, data: bytes) -> bytes:
        """Here a lone CR ends a line too."""
        rest = data.removeprefix(b"\n") if self._after_cr else data
        self._after_cr = data.endswith(b"\r") if data else self._after_cr
        return rest.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in rest else rest
