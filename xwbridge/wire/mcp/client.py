"""One conversation with an MCP server, whatever carries it."""

import itertools
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, TypeVar

from msgspec import Raw
from twisted.logger import Logger

from xwbridge.wire import json
from xwbridge.wire.channel import MAX_MESSAGE_BYTES
from xwbridge.wire.framing import TooLong
from xwbridge.wire.jsonrpc import INTERNAL_ERROR, Empty, Frame, Handler, RpcError, result_of
from xwbridge.wire.mcp import headers, shapes
from xwbridge.wire.mcp.shapes import LEGACY, MODERN, Progress, Tool
from xwbridge.wire.pending import NoAnswer

T = TypeVar("T")
Watcher = Callable[[dict[str, Any]], object]

PROBE_SECONDS = 10
HANDSHAKE_SECONDS = 45
LIST_SECONDS = 30
MAX_PAGES = 1000
MAX_TOOLS = 10_000
#: How often a server may ask us to repeat a call with the state that it hands back.
MAX_ROUNDS = 16

_MODERN_META = {
    shapes.VERSION_KEY: MODERN,
    shapes.CAPABILITIES_KEY: {},
    shapes.CLIENT_KEY: shapes.IMPLEMENTATION,
}

log = Logger()


class Refused(Exception):
    """The server turned a request down with an HTTP status. Its body is never kept."""

    def __init__(self, status: int, challenge: str = "") -> None:
        super().__init__(f"it answered HTTP {status}")
        self.status, self.challenge = status, challenge


class Unusable(RpcError):
    """An answer that we can do nothing with. The text is ours, so it is safe to show."""

    def __init__(self, why: str) -> None:
        super().__init__(INTERNAL_ERROR, why)


class Client:
    """Methods raise `RpcError`, `Refused`, `Disconnected`, `NoAnswer` or `TooLong`.

    Request ids and progress tokens are our own, so callers who chose the same ones never meet.
    """

    def __init__(self, tools_changed: Callable[[], object]) -> None:
        #: Empty until `negotiate` has settled it.
        self.version = ""
        self.requests = {"ping": Handler(Empty, lambda params, call: {})}
        self.notifications = {
            "notifications/progress": Handler(Progress, self._on_progress),
            "notifications/tools/list_changed": Handler(Raw, lambda _: tools_changed()),
        }
        self._tokens = itertools.count(1)
        self._watchers: dict[str | int, Watcher] = {}

    def send(
        self, method: str, params: object, shape: type[T], timeout: float, routing: Mapping[str, str]
    ) -> Awaitable[T]:
        """Make one request. `routing` holds the headers of a modern one, and is otherwise empty."""
        raise NotImplementedError

    async def notify(self, method: str, params: object) -> None:
        raise NotImplementedError

    async def negotiate(self, *, probe: bool = True) -> None:
        """Settle the era and version. Without `probe`, try the legacy handshake first."""
        if probe and await self._discover():
            return
        try:
            await self._initialize()
        except RpcError as error:
            # A slow starter may have taken up the probe after we stopped waiting for it.
            if error.code != shapes.UNSUPPORTED_VERSION or not await self._discover():
                raise

    async def list_tools(self) -> list[Tool]:
        listed: list[Raw] = []
        params: dict[str, Any] = {}
        size = 0
        for _ in range(MAX_PAGES):
            page = await self._ask(self.version, "tools/list", params, shapes.ToolPage, LIST_SECONDS)
            if listed and page.tools[:1] == listed[:1]:  # It took its own empty cursor for none.
                return _readable(listed)
            if (size := size + sum(map(len, page.tools))) > MAX_MESSAGE_BYTES:
                raise TooLong(MAX_MESSAGE_BYTES)
            if len(listed) + len(page.tools) > MAX_TOOLS:
                raise Unusable(f"it lists more than {MAX_TOOLS} tools")
            listed += page.tools
            # Only in the modern era is an empty cursor one to follow. Older servers end with it.
            if page.next_cursor is None or not (page.next_cursor or self.version == MODERN):
                return _readable(listed)
            params = {"cursor": page.next_cursor}
        raise Unusable(f"its list of tools does not end within {MAX_PAGES} pages")

    async def call_tool(
        self,
        name: str,
        arguments: Mapping[str, Raw],
        marks: headers.Marks,
        timeout: float,
        watcher: Watcher | None = None,
    ) -> Raw:
        """The result as it was sent. `watcher` gets each progress notification, less its token."""
        params: dict[str, Any] = {"name": name, "arguments": arguments}
        token = next(self._tokens)
        if watcher:
            params["_meta"], self._watchers[token] = {"progressToken": token}, watcher
        try:
            if self.version != MODERN:
                return await self.send("tools/call", params, Raw, timeout, {})
            routing = {headers.NAME: name, **headers.marked_values(marks, arguments)}
            return await self._call_in_rounds(params, timeout, routing)
        finally:
            self._watchers.pop(token, None)

    async def _call_in_rounds(self, params: dict[str, Any], timeout: float, routing: dict[str, str]) -> Raw:
        routing = {header: headers.wrap(text) for header, text in routing.items()}
        for _ in range(MAX_ROUNDS):
            result = await self._ask(MODERN, "tools/call", params, Raw, timeout, routing)
            outcome = result_of(Frame(result=result), shapes.Outcome)
            if outcome.result_type != "input_required":
                return result
            if outcome.input_requests or outcome.request_state is None:
                break
            params["requestState"] = outcome.request_state
        raise Unusable("the tool asked its client for input, which is not relayed")

    def _ask(
        self,
        version: str,
        method: str,
        params: dict[str, Any],
        shape: type[T],
        timeout: float,
        routing: Mapping[str, str] | None = None,
    ) -> Awaitable[T]:
        if version != MODERN:
            return self.send(method, params, shape, timeout, {})
        params = {**params, "_meta": {**params.get("_meta", {}), **_MODERN_META}}
        routing = {headers.VERSION: MODERN, headers.METHOD: method, **(routing or {})}
        return self.send(method, params, shape, timeout, routing)

    async def _discover(self, *, again: bool = True) -> bool:
        """Whether the server is modern. A lost connection says nothing of that, and is raised."""
        try:
            found = await self._ask(MODERN, "server/discover", {}, shapes.Discovery, PROBE_SECONDS)
        except RpcError as error:
            offered = error.data.get("supported") if isinstance(error.data, dict) else None
            return (
                again
                and isinstance(offered, list)
                and MODERN in offered
                and await self._discover(again=False)
            )
        except NoAnswer:
            return False
        except Refused as refusal:
            if refusal.status == 401:
                raise
            return False
        if MODERN in found.supported_versions:
            self.version = MODERN
        return self.version == MODERN

    async def _initialize(self) -> None:
        offer = {"protocolVersion": LEGACY[0], "capabilities": {}, "clientInfo": shapes.IMPLEMENTATION}
        agreed = await self.send("initialize", offer, shapes.Handshake, HANDSHAKE_SECONDS, {})
        if agreed.protocol_version not in LEGACY:
            raise Unusable("it speaks no version of MCP that we know")
        self.version = agreed.protocol_version
        await self.notify("notifications/initialized", {})

    def _on_progress(self, progress: Progress) -> None:
        if watcher := self._watchers.get(progress.progress_token):
            fields = {"progress": progress.progress, "total": progress.total, "message": progress.message}
            watcher({name: value for name, value in fields.items() if value is not None})


def _readable(listed: list[Raw]) -> list[Tool]:
    tools, problems = [], []
    for tool in listed:
        try:
            tools.append(json.decode(tool, Tool))
        except ValueError as error:
            problems.append(str(error))
    if problems:
        log.warn("Skipped {count} malformed MCP tools: {first}", count=len(problems), first=problems[0])
    return tools
