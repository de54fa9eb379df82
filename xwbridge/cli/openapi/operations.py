"""One operation as one tool."""

import re
from typing import Any, Literal, NamedTuple, TypeVar

import msgspec

from xwbridge.cli.openapi.document import Document, Unusable
from xwbridge.cli.openapi.schemas import MAX_DESCRIPTION, Inliner, Schema, TooLarge
from xwbridge.cli.schema import Described
from xwbridge.wire.shapes import Shape

T = TypeVar("T")

MAX_PARAMETERS = 500
#: How far down schemas are written out: the first of these that fits.
_DEPTHS = (8, 4, 2, 1, 0)
_FORM = "application/x-www-form-urlencoded"
_SEPARATORS = {"spaceDelimited": "space", "pipeDelimited": "pipe"}
# OpenAPI says to ignore the first three. The rest belong to the connection.
_NO_PARAMETERS = ("accept", "content-type", "authorization", "host", "connection", "content-length")
_NO_PARAMETERS += ("transfer-encoding", "upgrade", "te", "expect")  # type: ignore[assignment]


class Server(Shape, frozen=True):
    url: str
    variables: dict[str, dict[str, Any]] = msgspec.field(default_factory=dict)


class Operation(Shape, frozen=True):
    operation_id: str | int | None = None
    summary: Any = None
    description: Any = None
    tags: list[Any] | None = None
    deprecated: bool | None = None
    parameters: list[Any] | None = None
    request_body: Any = None
    security: list[dict[str, Any]] | None = None
    servers: list[Server] | None = None


class Credential(NamedTuple):
    """The parameter that holds the secret. Its name is in lower case."""

    place: str
    name: str


class _Encoding(Shape, frozen=True):
    style: str | None = None
    explode: bool | None = None


class _Media(Shape, frozen=True):
    schema: Any = None
    encoding: dict[str, _Encoding] | None = None


class _Parameter(_Encoding, frozen=True, kw_only=True):
    name: str
    place: Literal["path", "query", "header", "cookie"] = msgspec.field(name="in")
    description: Any = None
    required: bool | None = None
    schema: Any = None
    content: dict[str, _Media | None] | None = None


class _Body(Shape, frozen=True):
    content: dict[str, _Media | None]
    required: bool | None = None


def read(value: Any, shape: type[T], what: str) -> T:
    try:
        return msgspec.convert(value, shape, strict=False)
    except msgspec.ValidationError as error:
        raise Unusable(f"{what} is malformed: {error}") from None


def tool_for(
    document: Document, method: str, path: str, operation: Operation, credential: Credential | None, room: int
) -> tuple[dict[str, Any], list[str]]:
    """The tool less its name, and what it leaves out."""
    if method not in ("GET", "POST", "PUT", "PATCH", "DELETE"):
        raise Unusable(f"{method} is not supported")
    path = path.partition("#")[0]  # Documents use a fragment to give one path several operations.
    if not path.startswith("/") or re.search(r"[{}\x00-\x1f]", re.sub(r"\{[^{}]+\}", "", path)):
        raise Unusable("its path is malformed")
    if len(operation.parameters or ()) > MAX_PARAMETERS:
        raise Unusable(f"it has over {MAX_PARAMETERS} parameters")
    listed = (_parameter(document.resolve(each)) for each in operation.parameters or ())
    parameters = {(each.place, each.name): each for each in listed}  # The operation's own come last, and win.
    for name in re.findall(r"\{([^{}]+)\}", path):
        parameters.setdefault(("path", name), _Parameter(name=name, place="path", schema={"type": "string"}))
    has_body = operation.request_body and method != "GET"
    body = read(document.resolve(operation.request_body), _Body, "its body") if has_body else None
    if operation.request_body and not has_body:
        raise Unusable("a GET cannot have a body")
    for depth in _DEPTHS:
        draft = _Draft(Inliner(document, room, depth))
        try:
            for parameter in parameters.values():
                if (parameter.place, parameter.name.lower()) != credential and (
                    parameter.place != "path" or f"{{{parameter.name}}}" in path
                ):
                    draft.add_parameter(parameter)
            if body:
                draft.add_body(body)
        except TooLarge:
            continue
        cramped = (
            ["the fields of its body, for lack of room; --only makes more"] if body and not depth else []
        )
        return draft.tool(method, path, operation), draft.omissions + cramped
    raise Unusable("its parameters are too large to describe; mount fewer operations with --only")


def _parameter(given: Any) -> _Parameter:
    if isinstance(given, dict) and isinstance(place := given.get("in"), str):
        given = {**given, "in": place.strip().lower()}
    return read(given, _Parameter, "a parameter")


class _Draft:
    def __init__(self, inliner: Inliner) -> None:
        self._inliner = inliner
        self._properties: dict[str, Schema] = {}
        self._required: list[str] = []
        self._names: dict[str, list[str]] = {"path": [], "query": [], "header": []}
        self._body: dict[str, str] = {"contentType": ""}
        self._styles: dict[str, str] = {}
        self._left_out: list[str] = []

    @property
    def omissions(self) -> list[str]:
        return self._left_out + [f"part of a schema, as {gap}" for gap in sorted(self._inliner.gaps)]

    def add_parameter(self, parameter: _Parameter) -> None:
        if parameter.place == "header" and parameter.name.lower() in _NO_PARAMETERS:
            return
        is_required = parameter.place == "path" or bool(parameter.required)
        try:
            arguments, style = self._arguments_for(parameter)
            if taken := arguments.keys() & self._properties.keys():
                raise Unusable(f"another is also named `{min(taken)}`")
        except Unusable as error:
            if is_required:
                raise Unusable(
                    f"it needs the {parameter.place} parameter `{parameter.name}`, but {error}"
                ) from None
            self._left_out.append(f"the {parameter.place} parameter `{parameter.name}`, as {error}")
            return
        self._properties |= arguments
        self._names[parameter.place] += arguments
        self._styles |= dict.fromkeys(arguments, style) if style else {}
        if is_required and parameter.name in arguments:
            self._required.append(parameter.name)

    def add_body(self, body: _Body) -> None:
        kinds = {name: name.partition(";")[0].strip().lower() for name in body.content}
        usable = [name for test in (_is_json, _FORM.__eq__, _is_text) for name in kinds if test(kinds[name])]
        if not usable:
            if kinds:
                raise Unusable(
                    f"its body is {', '.join(kinds.values()):.200}, and only JSON, forms and text are sent"
                )
            return
        kind, media = kinds[usable[0]], body.content[usable[0]]
        self._body = {"contentType": "application/json" if "*" in kind else _content_type(usable[0])}
        is_structured = _is_json(kind) or kind == _FORM
        schema: Schema = self._inliner.inline(media and media.schema) if is_structured else {"type": "string"}
        fields = schema.get("properties", {})
        if kind == _FORM:
            self._add_styles(fields, (media and media.encoding) or {})
        is_flat = fields and "anyOf" not in schema and not any(name.startswith("~") for name in fields)
        if is_flat and fields.keys().isdisjoint(self._properties):
            self._properties |= fields
            self._required += schema.get("required", ()) if body.required else ()
            return
        name = "body"
        while name in self._properties:
            name += "_"
        self._properties[name] = {
            "description": f"The request's body, sent as {self._body['contentType']}"
        } | schema
        self._required += [name] * bool(body.required)
        self._body["bodyArgument"] = name

    def _add_styles(self, fields: dict[str, Schema], encodings: dict[str, _Encoding]) -> None:
        for name, encoding in encodings.items():
            if encoding == _Encoding():
                continue
            try:
                style = _style(encoding, "query", fields.get(name))
                if style == "fields" or (name in self._properties and style != self._styles.get(name)):
                    raise Unusable("it cannot be sent in this way")
            except Unusable as error:
                raise Unusable(f"its form has the field `{name}`, but {error}") from None
            self._styles |= {name: style} if style else {}

    def tool(self, method: str, path: str, operation: Operation) -> dict[str, Any]:
        texts = (each.strip() for each in (operation.summary, operation.description) if isinstance(each, str))
        description = "\n\n".join(dict.fromkeys(filter(None, texts))) or f"{method} {path}"
        schema = {
            "type": "object",
            "properties": self._properties,
            "required": list(dict.fromkeys(self._required)),
        }
        optional = {"query": self._names["query"], "headers": self._names["header"], "styles": self._styles}
        return {
            "description": ("Deprecated. " * bool(operation.deprecated) + description)[: 2 * MAX_DESCRIPTION],
            "method": method,
            "pathTemplate": path,
            "inputSchema": schema,
            "effect": {"GET": "read", "DELETE": "destructive"}.get(method, "write"),
            **self._body,
            **{key: names for key, names in optional.items() if names},
        }

    def _arguments_for(self, parameter: _Parameter) -> tuple[dict[str, Schema], str | None]:
        """With the node's style for them."""
        name, place = parameter.name, parameter.place
        if place == "cookie":
            raise Unusable("cookies are not sent")
        if name.startswith("~") or (place == "header" and not re.fullmatch(r"[\w.-]+", name, re.ASCII)):
            raise Unusable("no argument can have that name")
        schema = self._inliner.inline(parameter.schema)
        said = (
            parameter.description if isinstance(parameter.description, str) else schema.get("description", "")
        )
        style = None if parameter.content else _style(parameter, place, schema)
        if parameter.content:
            schema, said = {"type": "string"}, f"{said} Written as {next(iter(parameter.content))}."
        elif style == "fields":
            if not (fields := [each["properties"] for each in _options(schema) if each.get("properties")]):
                raise Unusable("an object cannot be sent in this way")
            return {field: value for each in fields for field, value in each.items()}, None
        return {name: schema | ({"description": said.strip()[:MAX_DESCRIPTION]} if said else {})}, style


def _style(encoding: _Encoding, place: str, schema: Schema | None) -> str | None:
    """The node's name for it, or `fields` where each field of an object is sent under its own name."""
    style, types = encoding.style, Described(schema).types
    if style in ("label", "matrix"):
        raise Unusable(f"the style `{style}` is not supported")
    if style == "deepObject" and place == "query":
        return "brackets"
    explodes = place == "query" and (
        style in (None, "form") if encoding.explode is None else encoding.explode
    )
    if "object" in types:
        if not explodes:
            raise Unusable("an object cannot be sent in this way")
        return "fields"
    if explodes or (types and "array" not in types):
        return None
    return _SEPARATORS.get(style or "", "comma") if place == "query" else "comma"


def _options(schema: Schema) -> list[Schema]:
    return [schema, *schema.get("anyOf", ())]


def _content_type(stated: str) -> str:
    """With parameters such as a version, but not a charset: the body is always UTF-8."""
    kind, *parameters = map(str.strip, stated.split(";"))
    kept = (
        each for each in parameters if re.fullmatch(r"(?!charset=)[ -~]+", each, re.ASCII | re.IGNORECASE)
    )
    return "; ".join([kind.lower(), *kept])


def _is_json(kind: str) -> bool:
    return kind.endswith(("/json", "+json")) or kind == "*/*"


def _is_text(kind: str) -> bool:
    return "*" not in kind and (
        kind.startswith("text/") or kind.endswith(("/xml", "+xml", "/yaml", "ndjson"))
    )
