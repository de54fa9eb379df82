"""One POST as a channel. It is answered whole, or as server-sent events if the client accepts them."""

from typing import Any

from xwbridge.web.site import Request
from xwbridge.wire.stall import SocketChannel


class Exchange(SocketChannel):
    def __init__(self, clock: Any, request: Request) -> None:
        super().__init__(clock, request.transport)
        self._request = request
        self.notifies = b"text/event-stream" in request.header(b"accept").lower()

    def close(self) -> None:
        self.transport.abortConnection()

    def close_when_client_leaves(self) -> None:
        self._request.notifyFinish().addErrback(lambda _: self.closed.fire("the client left"))

    def _close_when_key_changes(self) -> None:
        self.close_when(self._request.site.keyring.when_changed(self._request.key))

    def _stream(self, events: bytes) -> None:
        if not self._request.startedWriting:
            self._request.setHeader(b"Cache-Control", b"no-cache")
            self._request.begin(200, b"text/event-stream")
        self.written += len(events)
        self._request.write(events)
