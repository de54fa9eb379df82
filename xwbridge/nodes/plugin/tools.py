"""The `tool` node: a plugin's tools/v1 export."""

from collections.abc import Callable, Sequence
from functools import partial

import msgspec
from msgspec import Raw

from xwbridge.access.keys import Key
from xwbridge.nodes.declared import DeclaredTool
from xwbridge.nodes.oauth.client import OAuthClient
from xwbridge.nodes.oauth.grants import Grant, Grants
from xwbridge.nodes.plugin.binding import Binding, credential_fields
from xwbridge.nodes.plugin.contract import OAuth
from xwbridge.nodes.plugin.registry import Plugins
from xwbridge.tree.commands import Arguments, Call, Command
from xwbridge.tree.errors import HtbpError, denied, invalid, unavailable
from xwbridge.tree.node import Handler, Kind, Node
from xwbridge.tree.results import McpResult
from xwbridge.wire import json
from xwbridge.wire.shapes import Shape, Strict


class Config(Strict, frozen=True):
    provider: str
    export: str | None = None
    auth_ref: str | None = None
    provider_config: dict[str, Raw] | None = None


class _Result(Shape, frozen=True):
    content: Raw
    is_error: bool | None = None
    content_blocks: list[Raw] | None = None
    structured_content: Raw = Raw()


def tool_kind(plugins: Plugins, grants: Grants) -> Kind[Config]:
    return Kind("tool", Config, partial(PluginTools, plugins, grants))


class PluginTools(Handler):
    holds_tools = True

    def __init__(self, plugins: Plugins, grants: Grants, node: Node, config: Config) -> None:
        self._binding = Binding(plugins, node, config, "tools/v1")
        self._check_url = partial(plugins.upstreams.check_url, node)
        self._grant = Grant(
            grants, node, plugins.upstreams.client(node), lambda: self._client("clientSecret")
        )

    def commands(self) -> None:
        return None

    async def fetch_commands(self) -> Sequence[Command]:
        return [
            tool.command(partial(self._run, tool.name, tool.effect == "read")) for tool in await self._tools()
        ]

    async def check(self) -> None:
        export = self._binding.check()
        if oauth := export.oauth:
            for url in filter(None, (oauth.authorization_url, oauth.token_url, oauth.refresh_url)):
                self._check_url("oauth", url)
        if export.credential_probe:
            await self._try_credential(export.credential_probe)

    def start(self, commands_changed: Callable[[], None]) -> None:
        self._binding.start(commands_changed)
        self._grant.start(commands_changed)

    async def authorize(self, redirect_uri: str | None, call: Call) -> object:
        oauth = self._binding.resolve()[1].oauth
        if oauth is None:
            return await super().authorize(redirect_uri, call)
        return await self._grant.authorize(redirect_uri, call, partial(self._oauth_client, oauth))

    async def close(self) -> None:
        self._binding.close()
        self._grant.close()

    async def retire(self, removed: bool) -> None:
        await self._grant.retire()

    async def _tools(self) -> list[DeclaredTool]:
        listed = await self._call("list", {}, None, reads=True)
        try:
            return json.decode(listed, list[DeclaredTool])
        except ValueError as error:
            raise unavailable(f"The plugin's list of tools is not valid: {error}") from None

    async def _run(self, name: str, reads: bool, arguments: Arguments, call: Call) -> object:
        answer = await self._call("call", {"name": name, "args": arguments}, call.key, reads=reads)
        result = _unwrapped(answer)
        return answer if result is None else McpResult(Raw(json.encode(_for_mcp(result))), result.content)

    async def _call(self, method: str, arguments: object, caller: Key | None, *, reads: bool) -> Raw:
        export = self._binding.resolve()[1]
        send = partial(self._binding.call, method, arguments, caller, reads=reads)
        if export.oauth is None:
            return await send(self._binding.credential(export))
        token = await self._grant.token()
        try:
            return await send(token)
        except HtbpError as error:
            if error.code != "permission_denied":
                raise
            refusal = error.message
        try:
            token = await self._grant.token(rejected=token)
        except HtbpError as error:
            raise denied(f"The plugin refused: {refusal}. {error.message}") from None
        return await send(token)

    async def _try_credential(self, name: str) -> None:
        try:
            tool = next((tool for tool in await self._tools() if tool.name == name), None)
            if tool is None or tool.effect != "read":
                raise invalid(f"`credentialProbe` is `{name}`, which is not a tool that only reads")
            result = _unwrapped(await self._call("call", {"name": name, "args": {}}, None, reads=True))
        except HtbpError as error:
            if error.code != "permission_denied":
                raise
            raise invalid(f"The credential was tried, and refused: {error.message}") from None
        if result and result.is_error:
            raise invalid(f"The credential was tried, and the tool `{name}` reported an error")

    def _client(self, field: str) -> str:
        return credential_fields(self._binding.credential(self._binding.resolve()[1]) or "").get(field, "")

    async def _oauth_client(self, oauth: OAuth, redirect_uri: str) -> OAuthClient:
        fields = msgspec.structs.asdict(oauth)
        scope = fields.pop("scope_separator").join(fields.pop("scopes") or ())
        return OAuthClient(client_id=self._client("clientId"), scope=scope or None, **fields)


def _unwrapped(answer: Raw) -> _Result | None:
    """None for a bare value."""
    try:
        return json.decode(answer, _Result)
    except ValueError:
        return None


def _for_mcp(result: _Result) -> dict[str, object]:
    content = bytes(result.content)
    text = result.content if content.startswith(b'"') else content.decode()
    blocks = [{"type": "text", "text": text}] if result.content_blocks is None else result.content_blocks
    structured = result.structured_content or result.content
    whole: dict[str, object] = {"content": blocks, "isError": bool(result.is_error)}
    return whole | ({"structuredContent": structured} if bytes(structured).startswith(b"{") else {})
