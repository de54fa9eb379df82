"""Answers one MCP request. Nothing is kept from one to the next, in either era."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from attrs import evolve
from msgspec import Raw, Struct, field

from xwbridge.observe import audit
from xwbridge.storage.database import StorageFailure
from xwbridge.tree.commands import Arguments, Call, Command
from xwbridge.tree.errors import HtbpError, storage_error
from xwbridge.tree.mcp.arguments import marks_in, problem_with
from xwbridge.tree.mcp.control import start
from xwbridge.tree.mcp.projection import Projection, View
from xwbridge.tree.mcp.results import error_result, tool_result
from xwbridge.wire import json, jsonrpc
from xwbridge.wire.channel import Channel
from xwbridge.wire.jsonrpc import INVALID_PARAMS, Handler, RpcError
from xwbridge.wire.mcp import headers, shapes
from xwbridge.wire.mcp.shapes import LEGACY, MODERN

#: How long a modern client may keep a listing. Every call is authorised afresh anyway.
LISTING_MILLISECONDS = 10_000

_CAPABILITIES: dict[str, object] = {"tools": {}}
_CACHING = {"ttlMs": LISTING_MILLISECONDS, "cacheScope": "private"}
_SERVER = Raw(json.encode(shapes.IMPLEMENTATION))


class _Meta(Struct):
    version: Any = field(name=shapes.VERSION_KEY, default=None)
    capabilities: Any = field(name=shapes.CAPABILITIES_KEY, default=None)
    progress_token: str | int | None = field(name="progressToken", default=None)


class _Params(Struct, rename="camel"):
    """All that we read from the params of any method."""

    meta: _Meta | None = field(name="_meta", default=None)
    protocol_version: str = ""
    name: str | None = None
    arguments: Arguments | None = None
    cursor: str | None = None


class McpPeer(jsonrpc.ServingPeer):
    """`header` gives the values of one of the request's HTTP headers."""

    def __init__(
        self,
        clock: Any,
        channel: Channel,
        projection: Projection,
        view: View,
        call: Call,
        header: Callable[[str], list[str]],
    ) -> None:
        self._projection, self._view, self._call, self._header = projection, view, call, header
        self._modern = any(version not in LEGACY for version in header(headers.VERSION))
        self._rejected = False
        #: Whether the message was a notification, which gets no answer.
        self.notified = False
        super().__init__(clock, channel, _MODERN_METHODS if self._modern else _LEGACY_METHODS)

    def on_notification(self, method: str, params: Raw) -> None:
        self.notified = True

    def http_status(self, error_code: int) -> int:
        if self._rejected or error_code in (jsonrpc.PARSE_ERROR, jsonrpc.INVALID_REQUEST):
            return 400
        return 404 if self._modern and error_code == jsonrpc.METHOD_NOT_FOUND else 200

    def initialize(self, params: _Params) -> object:
        version = params.protocol_version if params.protocol_version in LEGACY else LEGACY[0]
        return {"protocolVersion": version, "capabilities": _CAPABILITIES, "serverInfo": _SERVER}

    def ping(self, params: _Params) -> object:
        return {}

    def discover(self, params: _Params) -> object:
        return _completed({"supportedVersions": (MODERN,), "capabilities": _CAPABILITIES, **_CACHING})

    async def list_tools(self, params: _Params) -> object:
        if params.cursor:
            raise RpcError(INVALID_PARAMS, "The list of tools is not paged, so it takes no cursor")
        result = {"tools": await self._projection.tools(self._call.key, self._view)}
        return _completed({**result, **_CACHING}) if self._modern else result

    async def call_tool(self, params: _Params) -> object:
        audit.note(action="call", target=params.name or "")
        try:
            command, arguments = await self._command(params.name or ""), params.arguments or {}
            self._check_arguments(command, arguments)
            result = tool_result(await self._invoke(command, arguments, params.meta), modern=self._modern)
        except HtbpError as error:
            result = error_result(error)
        except StorageFailure as error:
            result = error_result(storage_error(error))
        return _completed(result) if self._modern else result

    def check_envelope(self, method: str, params: _Params) -> None:
        """The modern era's checks, in the order that its specification gives."""
        meta = params.meta
        if meta is None or not isinstance(meta.version, str) or not isinstance(meta.capabilities, dict):
            needed = f"{shapes.VERSION_KEY} and {shapes.CAPABILITIES_KEY}"
            raise self._reject(INVALID_PARAMS, f"`params._meta` must hold {needed}")
        self._check_header(headers.VERSION, meta.version)
        self._check_header(headers.METHOD, method)
        if method == "tools/call":
            self._check_header(headers.NAME, params.name)
        if meta.version != MODERN:
            versions = {"supported": [MODERN], "requested": meta.version}
            raise self._reject(shapes.UNSUPPORTED_VERSION, "Unsupported protocol version", versions)

    async def _command(self, name: str) -> Command:
        try:
            return await self._projection.resolve(self._call.key, self._view, name)
        except HtbpError as error:
            audit.note(outcome=error.code)
            if error.code in ("not_found", "permission_denied", "invalid_argument"):
                raise RpcError(INVALID_PARAMS, f"Unknown tool: {name[:200]}") from None
            raise

    def _check_arguments(self, command: Command, arguments: Arguments) -> None:
        try:
            json.encode(arguments).decode()
        except UnicodeDecodeError:
            raise RpcError(INVALID_PARAMS, "Invalid arguments: they are not UTF-8") from None
        if self._modern and (marks := marks_in(command.input_schema)):
            values = headers.marked_values(marks, arguments)
            for name in marks:
                self._check_header(name, values.get(name))
        if problem := problem_with(arguments, command.input_schema):
            raise RpcError(INVALID_PARAMS, f"Invalid arguments: {problem}")

    def _invoke(self, command: Command, arguments: Arguments, meta: _Meta | None) -> Awaitable[object]:
        call = self._call
        if meta and meta.progress_token is not None and self.channel.notifies:
            call = evolve(call, progress=partial(self._report_progress, meta.progress_token))
        if not self._modern:
            return self._projection.tree.invoke(command, arguments, call)
        running = start(self._projection.tree, command, arguments, call)
        self.channel.closed.listen(lambda _: running.cancel())  # A modern client cancels by hanging up.
        return running

    def _report_progress(self, token: str | int, fields: dict[str, Any]) -> None:
        if not self.channel.congested:
            self.notify("notifications/progress", {"progressToken": token, **fields})

    def _check_header(self, name: str, expected: str | None) -> None:
        if [headers.unwrap(value) for value in self._header(name)] != (
            [] if expected is None else [expected]
        ):
            raise self._reject(shapes.HEADER_MISMATCH, f"The {name} header does not match the body")

    def _reject(self, code: int, message: str, data: object = None) -> RpcError:
        self._rejected = True
        return RpcError(code, message, data)


def _completed(result: dict[str, Any]) -> dict[str, Any]:
    try:
        meta = json.decode(result["_meta"], dict[str, Raw]) if "_meta" in result else {}
    except ValueError:
        meta = {}
    return result | {"resultType": "complete", "_meta": meta | {shapes.SERVER_KEY: _SERVER}}


def _legacy(answer: Callable[[McpPeer, _Params], object]) -> Handler:
    return Handler(_Params, lambda params, call: answer(call.peer, params))


def _modern(method: str, answer: Callable[[McpPeer, _Params], object]) -> Handler:
    def checked(peer: McpPeer, params: _Params) -> object:
        peer.check_envelope(method, params)
        return answer(peer, params)

    return _legacy(checked)


_SHARED: dict[str, Callable[[McpPeer, _Params], object]] = {
    "server/discover": McpPeer.discover,
    "tools/list": McpPeer.list_tools,
    "tools/call": McpPeer.call_tool,
}
_MODERN_METHODS = {method: _modern(method, answer) for method, answer in _SHARED.items()}
_LEGACY_METHODS = {
    method: _legacy(answer)
    for method, answer in {**_SHARED, "initialize": McpPeer.initialize, "ping": McpPeer.ping}.items()
}
