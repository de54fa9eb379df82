"""An `http` node turns the routes of a plain HTTP API into tools."""

import re
from functools import partial
from typing import Annotated, Literal
from urllib.parse import parse_qs, quote, unquote, urlencode

from msgspec import Meta, Raw

from xwbridge.tree.commands import NO_SCHEMA, Arguments, Call, Command, Effect
from xwbridge.tree.errors import invalid, parse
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
MAX_URL_BYTES = 32 << 10
MAX_FORM_BYTES = 256 << 10
#: More JSON than this is refused before it is encoded. An escape is up to six times as long as its text.
_MAX_URL_JSON_BYTES = 6 * MAX_URL_BYTES

_PLACEHOLDER = re.compile(r"\{([^{}]+)\}")
_NO_PATH = re.compile(r"[{}#\x00-\x1f]|^\w+://")
# Python has other codecs, such as punycode, that take quadratic time or make text which JSON cannot hold.
_CHARSET = re.compile(r'charset="?((?:iso|windows|latin|koi8|gb|big5|euc|shift|utf-16)[\w-]{0,8})')
_HEADERS = {"Accept": "application/json, */*;q=0.8"}
_FORM = "application/x-www-form-urlencoded"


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
    content_type: Annotated[str, Meta(pattern=r"^([\w.+-]+/[\w.+-]+)?\Z")] | None = None
    #: The argument that is the whole body. Otherwise all that are left make it up.
    body_argument: str | None = None

    def __post_init__(self) -> None:
        for name in self.headers:
            check_header(name, "")
        if self.content_type and self.method == "GET":
            raise ValueError("a GET has no body, so it takes no `contentType`")
        if self.body_argument is not None and not self.body_type:
            raise ValueError("`bodyArgument` needs a `contentType`")
        if self.content_type and self.body_argument is None and not _is_structured(self.body_type):
            raise ValueError("a `contentType` that is neither JSON nor a form needs a `bodyArgument`")
        if _NO_PATH.search(_PLACEHOLDER.sub("", self.path_template)):
            raise ValueError("`pathTemplate` is a path such as /users/{id}, with no host or fragment")
        if self.input_schema and not bytes(self.input_schema).startswith(b"{"):
            raise ValueError("`inputSchema` must be an object")

    @property
    def body_type(self) -> str:
        if self.content_type is None:
            return "" if self.method in ("GET", "DELETE") else "application/json"
        return self.content_type.lower()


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
        target, rest = _fill(tool.path_template, arguments)
        headers, config = dict(_HEADERS), self._config
        if tool.headers:
            given, rest = _split(rest, tool.headers)
            headers |= _as_headers(given)
        if config.auth_query and config.auth_ref:
            secret = self._upstreams.secret(config.auth_ref).strip()
            target = _with_query(target, {config.auth_query: Raw(json.encode(secret))})
        else:
            headers |= self._upstreams.credentials(config)
        body = None
        if body_type := tool.body_type:
            rest, in_body = _split(rest, tool.query) if tool.query else ({}, rest)
            if (body := _body(body_type, tool.body_argument, in_body)) is not None:
                headers["Content-Type"] = body_type
        url = _join(config.endpoint, _with_query(target, rest) if rest else target)
        _check_length(len(url))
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


def _check_length(size: int, limit: int = MAX_URL_BYTES, what: str = "URL") -> None:
    if size > limit:
        raise invalid(f"These arguments make the {what} longer than {MAX_URL_BYTES >> 10} KiB")


def _join(endpoint: str, target: str) -> str:
    # The slash is what keeps a template from adding to the host's name.
    return endpoint + target if target[:1] in ("", "?") else f"{endpoint.rstrip('/')}/{target.lstrip('/')}"


def _fill(template: str, arguments: Arguments) -> tuple[str, Arguments]:
    """The path with its placeholders filled, and the arguments that are left."""
    parts = _PLACEHOLDER.split(template)
    names = parts[1::2]
    parts[0::2] = [quote(literal, safe="/?&=%:@!$'()*+,;[]") for literal in parts[0::2]]
    if not names:
        return parts[0], arguments
    _check_length(sum(len(arguments.get(name, b"")) for name in names), _MAX_URL_JSON_BYTES)
    parts[1::2] = [quote(_path_value(name, arguments), safe="") for name in names]
    target = "".join(parts)
    # Some servers decode a slash before they resolve dots, so an encoded one is no protection.
    if not {".", ".."}.isdisjoint(re.split(r"[/\\]", unquote(target.partition("?")[0]))):
        raise invalid("An argument that goes into the path may not have `.` or `..` as a segment")
    return target, {name: value for name, value in arguments.items() if name not in names}


def _path_value(name: str, arguments: Arguments) -> str:
    value = arguments.get(name)
    if value is None or bytes(value) in (b"null", b'""') or bytes(value).startswith((b"{", b"[")):
        raise invalid(f"The argument `{name}` is required: a string that is not empty, a number or a boolean")
    return _as_text(value)


def _with_query(target: str, arguments: Arguments) -> str:
    _check_length(len(json.encode(arguments)), _MAX_URL_JSON_BYTES)
    fixed = parse_qs(target.partition("?")[2].lower(), keep_blank_values=True)
    for name in arguments:
        # Some servers ignore a name's case, and some read `tenant[]` as `tenant`.
        if name.lower() in fixed or name.lower().partition("[")[0] in fixed:
            raise invalid(f"The argument `{name}` is set by this tool, and cannot be given")
    query = _as_form(arguments)
    return target + ("&" if "?" in target else "?") + query if query else target


def _as_form(arguments: Arguments) -> str:
    """An array repeats its name, an object goes as JSON, and null is left out."""
    pairs = []
    for name, value in arguments.items():
        items = parse(value, list[Raw]) if bytes(value).startswith(b"[") else [value]
        pairs += [(name, _as_text(item)) for item in items if bytes(item) != b"null"]
    return urlencode(pairs, quote_via=quote)


def _split(arguments: Arguments, names: tuple[str, ...]) -> tuple[Arguments, Arguments]:
    """Those with these names, and the others."""
    named = {name: arguments[name] for name in names if name in arguments}
    return named, {name: value for name, value in arguments.items() if name not in named}


def _as_headers(arguments: Arguments) -> dict[str, str]:
    _check_length(len(json.encode(arguments)), what="headers")
    headers = {name: _as_text(value) for name, value in arguments.items() if bytes(value) != b"null"}
    try:
        for name, value in headers.items():
            check_header(name, value)
    except ValueError as error:
        raise invalid(f"Bad arguments: {error}") from None
    return headers


def _is_structured(content_type: str) -> bool:
    return content_type.endswith(("/json", "+json")) or content_type == _FORM


def _body(content_type: str, whole: str | None, arguments: Arguments) -> bytes | None:
    if whole is not None:
        if unknown := arguments.keys() - {whole}:
            raise invalid(f"There is no argument `{min(unknown)}`; the body goes in `{whole}`")
        if whole not in arguments:
            return None
        if not _is_structured(content_type):
            return parse(arguments[whole], str, f"`{whole}`").encode()
        if content_type != _FORM:
            return bytes(arguments[whole])
        arguments = parse(arguments[whole], Arguments, f"`{whole}`")
    if content_type != _FORM:
        return json.encode(arguments)
    if len(json.encode(arguments)) > MAX_FORM_BYTES:
        raise invalid(f"A form has at most {MAX_FORM_BYTES >> 10} KiB")
    # Each item of an array repeats the name.
    if (
        sum(len(name) * (1 + bytes(value).count(b",")) for name, value in arguments.items())
        > 16 * MAX_FORM_BYTES
    ):
        raise invalid("These arguments make the form too long")
    return _as_form(arguments).encode()


def _as_text(value: Raw) -> str:
    text = bytes(value)
    return parse(text, str) if text.startswith(b'"') else text.decode(errors="replace")


def _value(response: Response) -> object:
    if not response.body:
        return None
    content_type = header(response.headers, "Content-Type").lower()
    try:
        if "json" in content_type and (response.body.isascii() or response.body.decode()):
            return json.decode(response.body, Raw)
    except ValueError:
        pass  # It is not what it claims to be, and the caller is better served by its text.
    try:
        return response.body.decode(
            found[1] if (found := _CHARSET.search(content_type)) else "utf-8", "replace"
        )
    except (LookupError, UnicodeError):
        return response.body.decode(errors="replace")
