"""An `http` node turns the routes of a plain HTTP API into tools."""

import re
from functools import partial
from typing import Annotated, Literal

from msgspec import Meta, Raw

from xwbridge.nodes.http_arguments import (
    PLACEHOLDER,
    Styles,
    as_body,
    as_headers,
    check_length,
    fill,
    is_structured,
    split,
    with_query,
)
from xwbridge.tree.commands import NO_SCHEMA, Arguments, Call, Command, Effect
from xwbridge.tree.errors import invalid
from xwbridge.tree.node import Handler, Kind, Node
from xwbridge.tree.upstreams import (
    CALL_SECONDS,
    MAX_RESULT_BYTES,
    Authenticated,
    HeaderName,
    Upstreams,
    check_header,
    status_failure,
    transport_failure,
)
from xwbridge.wire import json
from xwbridge.wire.channel import Disconnected
from xwbridge.wire.framing import TooLong
from xwbridge.wire.http import Response, header
from xwbridge.wire.shapes import Strict

PROBE_SECONDS = 10

_NO_PATH = re.compile(r"[{}#\x00-\x1f]|^\w+://")
# Python has other codecs, such as punycode, that take quadratic time or make text which JSON cannot hold.
_CHARSET = re.compile(r'charset="?((?:iso|windows|latin|koi8|gb|big5|euc|shift|utf-16)[\w-]{0,8})')
_BINARY = re.compile(r"(?!text/|.*(json|xml|charset=))")
_HEADERS = {"Accept": "application/json, */*;q=0.8"}


class HttpTool(Strict, frozen=True, gc=False):
    name: str
    description: str
    method: Literal["GET", "POST", "PUT", "PATCH", "DELETE"]
    path_template: str
    input_schema: Raw = NO_SCHEMA
    effect: Effect | None = None
    #: The arguments that go into the query though there is a body, and those that are headers.
    query: tuple[str, ...] = ()
    headers: tuple[HeaderName, ...] = ()
    #: Of the body. Empty for none, and None to leave that to the method.
    content_type: Annotated[str, Meta(pattern=r"(?a)^([\w.+-]+/[\w.+-]+(;[ -~]*)?)?\Z")] | None = None
    #: The argument that is the whole body. Otherwise all that are left make it up.
    body_argument: str | None = None
    styles: Styles | None = None

    def __post_init__(self) -> None:
        for name in self.headers:
            check_header(name, "")
        if self.content_type and self.method == "GET":
            raise ValueError("a GET has no body, so it takes no `contentType`")
        if self.body_argument is not None and not self.body_type:
            raise ValueError("`bodyArgument` needs a `contentType`")
        if self.content_type and self.body_argument is None and not is_structured(self.body_type):
            raise ValueError("a `contentType` that is neither JSON nor a form needs a `bodyArgument`")
        if _NO_PATH.search(PLACEHOLDER.sub("", self.path_template)):
            raise ValueError("`pathTemplate` is a path such as /users/{id}, with no host or fragment")
        if self.input_schema and not bytes(self.input_schema).startswith(b"{"):
            raise ValueError("`inputSchema` must be an object")

    @property
    def body_type(self) -> str:
        if self.content_type is None:
            return "" if self.method in ("GET", "DELETE") else "application/json"
        return self.content_type.partition(";")[0].lower()


class HttpConfig(Authenticated, frozen=True):
    endpoint: str
    tools: Annotated[tuple[HttpTool, ...], Meta(min_length=1)]
    #: The query parameter that carries the secret, instead of a header.
    auth_query: Annotated[str, Meta(min_length=1)] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        own = {"content-type", self.auth_header.lower() if self.auth_ref else ""}
        if taken := [name for tool in self.tools for name in tool.headers if name.lower() in own]:
            raise ValueError(f"the header {taken[0]!r} is the node's own, so no argument can set it")


def http_kind(upstreams: Upstreams) -> Kind[HttpConfig]:
    return Kind("http", HttpConfig, partial(HttpNode, upstreams))


class HttpNode(Handler):
    holds_tools = has_probe = True

    def __init__(self, upstreams: Upstreams, node: Node, config: HttpConfig) -> None:
        upstreams.check_url(node, "endpoint", config.endpoint)
        if "?" in config.endpoint or "#" in config.endpoint:
            raise invalid("Bad config: `endpoint` takes no query; put it in each `pathTemplate`")
        self._upstreams, self._client, self._config = upstreams, upstreams.client(node), config

    def commands(self) -> list[Command]:
        invoke = self._invoke
        return [
            Command(
                name=tool.name,
                run=partial(invoke, tool),
                description=tool.description,
                input_schema=tool.input_schema,
                effect=_effect(tool),
            )
            for tool in self._config.tools
        ]

    async def probe(self) -> None:
        """Any answer will do: the endpoint itself need not be a route. The credential is not sent."""
        self._upstreams.credentials(self._config)
        try:
            await self._client.request("HEAD", self._config.endpoint, _HEADERS, timeout=PROBE_SECONDS)
        except (Disconnected, TooLong) as error:
            raise transport_failure(error, repeatable=True) from None

    async def _invoke(self, tool: HttpTool, arguments: Arguments, call: Call) -> object:
        styles = tool.styles or {}
        target, rest = fill(tool.path_template, arguments, styles)
        headers, config = dict(_HEADERS), self._config
        if tool.headers:
            given, rest = split(rest, tool.headers)
            headers |= as_headers(given, styles)
        if config.auth_query and config.auth_ref:
            secret = self._upstreams.secret(config.auth_ref).strip()
            target = with_query(target, {config.auth_query: Raw(json.encode(secret))}, {})
        else:
            headers |= self._upstreams.credentials(config)
        body = None
        if body_type := tool.body_type:
            rest, in_body = split(rest, tool.query) if tool.query else ({}, rest)
            if (body := as_body(body_type, tool.body_argument, in_body, styles)) is not None:
                headers["Content-Type"] = tool.content_type or body_type
        url = _join(config.endpoint, with_query(target, rest, styles) if rest else target)
        check_length(len(url))
        try:
            response = await self._client.request(
                tool.method, url, headers, body, timeout=CALL_SECONDS, limit=MAX_RESULT_BYTES
            )
        except (Disconnected, TooLong) as error:
            raise transport_failure(error, repeatable=_effect(tool) == "read") from None
        if not 200 <= response.status < 300:
            raise status_failure(response.status, repeatable=_effect(tool) == "read")
        return _value(response)


def _effect(tool: HttpTool) -> Effect:
    return tool.effect or ("read" if tool.method == "GET" else "write")


def _join(endpoint: str, target: str) -> str:
    # The slash is what keeps a template from adding to the host's name.
    return endpoint + target if target[:1] in ("", "?") else f"{endpoint.rstrip('/')}/{target.lstrip('/')}"


def _value(response: Response) -> object:
    if not response.body:
        return None
    content_type = header(response.headers, "Content-Type").lower()
    try:
        if "json" in content_type and (response.body.isascii() or response.body.decode()):
            return json.decode(response.body, Raw)
    except ValueError:
        pass  # It is not what it claims to be, and the caller is better served by its text.
    if _BINARY.match(content_type):
        try:
            return response.body.decode()
        except UnicodeDecodeError:
            return {"contentType": content_type, "base64": response.body}
    try:
        return response.body.decode(
            found[1] if (found := _CHARSET.search(content_type)) else "utf-8", "replace"
        )
    except (LookupError, UnicodeError):
        return response.body.decode(errors="replace")
