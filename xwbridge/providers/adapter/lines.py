"""Connections to an adapter. The existing ones serve one request at a time on a socket."""

from collections.abc import Callable
from typing import Any, TypeVar

from msgspec import Raw

from xwbridge.providers.adapter.shapes import Update
from xwbridge.wire import json, websocket
from xwbridge.wire.channel import Channel
from xwbridge.wire.http import HttpClient
from xwbridge.wire.jsonrpc import Peer
from xwbridge.wire.post import Post

T = TypeVar("T")
Receiver = Callable[[Update, Raw], None]

MAX_IDLE_SOCKETS = 32
#: A turn has its own, shorter limit.
_LONGEST_POST_SECONDS = 7 * 86400
_UPDATE_METHODS = ("session.update", "acp.session.update", "session/update")
_read_update = json.decoder(Update)


class Line(Peer):
    """One connection, and who listens to each session's updates on it."""

    def __init__(self, clock: Any, channel: Channel) -> None:
        super().__init__(clock, channel)
        self.shared = False
        self.listeners: dict[str, Receiver] = {}

    def on_notification(self, method: str, params: Raw) -> None:
        if method in _UPDATE_METHODS:
            try:
                update = _read_update(params)
            except ValueError:
                return
            if listener := self.listeners.get(update.session_id):
                listener(update, params)
            elif not self.shared and (update.update or not update.session_id):
                # An ACP update bears the agent's own session id, but only one request is open here.
                for listener in self.listeners.values():
                    listener(update, params)


class Lines:
    """Hands out a line for one request: the shared one if there is one, else an idle or a new one."""

    def __init__(self, reactor: Any, url: str, token: str, http: HttpClient) -> None:
        self.headers = {"Authorization": f"Bearer {token}"} if token else {}
        self.over_http = url.lower().startswith("http")
        self.shared: Line | None = None
        self._reactor, self._url, self._http = reactor, url, http
        self._idle: list[Line] = []

    async def dial(self) -> Channel:
        if self.over_http:
            return Post(self._http, self._url, self.headers, _LONGEST_POST_SECONDS)
        # No pings: an adapter that is busy with a request reads nothing, pings included.
        return await websocket.connect(
            self._reactor, self._url, self.headers, pings=False, streams_turns=True
        )

    async def call(
        self,
        method: str,
        params: object,
        shape: type[T],
        timeout: float | None,
        session: str = "",
        listener: Receiver | None = None,
    ) -> T:
        line = self._ready() or Line(self._reactor, await self.dial())
        if listener:
            line.listeners[session] = listener
        try:
            result = await line.call(method, params, shape, timeout)
        except BaseException:
            if not line.shared:
                line.channel.close()  # It may still be busy with this request.
            raise
        finally:
            if listener:
                del line.listeners[session]
        if not line.shared and not self.over_http:
            self._idle.append(line) if len(self._idle) < MAX_IDLE_SOCKETS else line.channel.close()
        return result

    def close_idle(self) -> None:
        while self._idle:
            self._idle.pop().channel.close()

    def _ready(self) -> Line | None:
        if self.shared and not self.shared.channel.closed.fired:
            return self.shared
        while self._idle:
            if not (line := self._idle.pop()).channel.closed.fired:
                return line
        return None
