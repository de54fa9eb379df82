"""An MCP server's tools as commands, and its failures as the tree's errors."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from functools import partial
from typing import TypeVar

from msgspec import Raw
from twisted.logger import Logger

from xwbridge.tree.commands import NO_SCHEMA, Arguments, Call, Command, Effect
from xwbridge.tree.errors import HtbpError, invalid
from xwbridge.tree.node import Handler
from xwbridge.tree.results import McpResult
from xwbridge.tree.upstreams import CALL_SECONDS, censored, status_failure, transport_failure
from xwbridge.wire import json
from xwbridge.wire.channel import Disconnected
from xwbridge.wire.framing import TooLong
from xwbridge.wire.jsonrpc import INVALID_PARAMS, RpcError
from xwbridge.wire.mcp.client import Client, Refused, Unusable
from xwbridge.wire.mcp.headers import Marks, marks_of
from xwbridge.wire.mcp.sessions import Caller
from xwbridge.wire.mcp.shapes import MODERN, Tool
from xwbridge.wire.pending import NoAnswer

T = TypeVar("T")

MAX_MESSAGE_CHARACTERS = 500

FAILURES = (RpcError, Refused, Disconnected, NoAnswer, TooLong)
_HINTS = ("readOnlyHint", "destructiveHint", "idempotentHint", "openWorldHint")

log = Logger()


class McpHandler(Handler):
    holds_tools = True

    def __init__(self, path: str) -> None:
        self.path = path

    def use(self, caller: Caller | None, work: Callable[[Client], Awaitable[T]]) -> Awaitable[T]:
        """Do `work` with the server on behalf of a key's owner, or with None, of nobody."""
        raise NotImplementedError

    def secrets(self) -> Iterable[str]:
        """What the server knows, and no caller or log may learn from its error messages."""
        raise NotImplementedError

    def commands(self) -> None:
        return None

    async def fetch_commands(self) -> Sequence[Command]:
        try:
            return await self.use(None, self._list)
        except FAILURES as error:
            raise self.explain(error, repeatable=True) from None

    async def _list(self, client: Client) -> list[Command]:
        commands = []
        for tool in await client.list_tools():
            try:
                marks = marks_of(tool.input_schema) if client.version == MODERN else {}
            except ValueError as error:
                log.warn(
                    "{path} has an unusable tool {name!r}: {error}",
                    path=self.path,
                    name=tool.name,
                    error=error,
                )
            else:
                commands.append(self._command(tool, marks))
        return commands

    def _command(self, tool: Tool, marks: Marks) -> Command:
        effect = _effect(tool)
        return Command(
            name=tool.name,
            run=partial(self._call, tool.name, marks, effect == "read"),
            description=tool.description or tool.title or "",
            input_schema=_schema(tool.input_schema),
            output_schema=_schema(tool.output_schema),
            effect=effect,
            hints=_hints(tool),
        )

    async def _call(
        self, name: str, marks: Marks, reads: bool, arguments: Arguments, call: Call
    ) -> McpResult:
        def work(client: Client) -> Awaitable[Raw]:
            return client.call_tool(name, arguments, marks, CALL_SECONDS, call.progress)

        try:
            return McpResult(await self.use(Caller(call.key.account, call.key.owner), work))
        except FAILURES as error:
            if isinstance(error, RpcError) and error.code == INVALID_PARAMS:
                raise invalid(f"The MCP server refused the call: {self._censor(error)}") from None
            raise self.explain(error, repeatable=reads) from None

    def explain(self, error: Exception, *, repeatable: bool) -> HtbpError:
        if isinstance(error, Refused):
            return status_failure(error.status, repeatable=repeatable)
        if isinstance(error, Unusable):
            return HtbpError("internal", f"The MCP server failed: {error}")
        if isinstance(error, RpcError):
            log.warn("{path} answered with an error: {text!r}", path=self.path, text=self._censor(error))
            return HtbpError(
                "internal", f"The MCP server failed with error {error.code}; see the bridge's log"
            )
        cause = error if isinstance(error, Disconnected | TooLong) else Disconnected(str(error))
        return transport_failure(cause, repeatable=repeatable)

    def _censor(self, error: Exception) -> str:
        return censored(str(error), self.secrets())[:MAX_MESSAGE_CHARACTERS]


def _effect(tool: Tool) -> Effect | None:
    hints = tool.annotations or {}
    if hints.get("readOnlyHint") is True:
        return "read"
    return "destructive" if hints.get("destructiveHint") is True else None


def _hints(tool: Tool) -> dict[str, object]:
    """Only what is well formed, or a client would refuse our whole listing."""
    given = tool.annotations or {}
    hints = {name: given[name] for name in _HINTS if isinstance(given.get(name), bool)}
    title = tool.title or given.get("title")
    return hints | {"title": title} if isinstance(title, str) else hints


def _schema(schema: object) -> Raw:
    return NO_SCHEMA if schema is None else Raw(json.encode(schema))
