"""One operation as one tool."""

import re
from typing import Any, Literal, TypeVar

import msgspec

from xwbridge.cli.openapi.document import Document, Unusable
from xwbridge.cli.openapi.schemas import MAX_DESCRIPTION, Inliner, Schema, TooLarge
from xwbridge.wire.shapes import Shape

T = TypeVar("T")

MAX_PARAMETERS = 500
#: How far down schemas are written out: the first of these that fits.
_DEPTHS = (8, 4, 2, 1, 0)
_FORM = "application/x-www-form-urlencoded"
_SEPARATORS = {"spaceDelimited": "spaces", "pipeDelimited": "|"}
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


class _Media(Shape, frozen=True):
    schema: Any = None


class _Parameter(Shape, frozen=True):
    name: str
    place: Literal["path", "query", "header", "cookie"] = msgspec.field(name="in")
    description: Any = None
    required: bool | None = None
    style: str | None = None
    explode: bool | None = None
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
    document: Document, method: str, path: str, operation: Operation, reserved: str, room: int
) -> tuple[dict[str, Any], list[str]]:
    """The tool less its name, and what it leaves out. `reserved` is the parameter that holds the secret."""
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
        parameters.setdefault(("path", name), _Parameter(name, "path", schema={"type": "string"}))
    has_body = operation.request_body and method != "GET"
    body = read(document.resolve(operation.request_body), _Body, "its body") if has_body else None
    if operation.request_body and not has_body:
        raise Unusable("a GET cannot have a body")
    for depth in _DEPTHS:
        draft = _Draft(Inliner(document, room, depth))
        try:
            for parameter in parameters.values():
                if parameter.name.lower() != reserved.lower() and (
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
        self._left_out: list[str] = []

    @property
    def omissions(self) -> list[str]:
        return self._left_out + [f"part of a schema, as {gap}" for gap in sorted(self._inliner.gaps)]

    def add_parameter(self, parameter: _Parameter) -> None:
        if parameter.place == "header" and parameter.name.lower() in _NO_PARAMETERS:
            return
        is_required = parameter.place == "path" or bool(parameter.required)
        try:
            arguments = self._arguments_for(parameter)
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
        self._body = {"contentType": "application/json" if "*" in kind else kind}
        is_structured = _is_json(kind) or kind == _FORM
        schema: Schema = self._inliner.inline(media and media.schema) if is_structured else {"type": "string"}
        fields = schema.get("properties", {})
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

    def tool(self, method: str, path: str, operation: Operation) -> dict[str, Any]:
        texts = (each.strip() for each in (operation.summary, operation.description) if isinstance(each, str))
        description = "\n\n".join(dict.fromkeys(filter(None, texts))) or f"{method} {path}"
        schema = {
            "type": "object",
            "properties": self._properties,
            "required": list(dict.fromkeys(self._required)),
        }
        optional = {"query": self._names["query"], "headers": self._names["header"]}
        return {
            "description": ("Deprecated. " * bool(operation.deprecated) + description)[: 2 * MAX_DESCRIPTION],
            "method": method,
            "pathTemplate": path,
            "inputSchema": schema,
            "effect": {"GET": "read", "DELETE": "destructive"}.get(method, "write"),
            **self._body,
            **{key: names for key, names in optional.items() if names},
        }

    def _arguments_for(self, parameter: _Parameter) -> dict[str, Schema]:
        name, place, style = parameter.name, parameter.place, parameter.style
        if place == "cookie":
            raise Unusable("cookies are not sent")
        if style in ("label", "matrix"):
            raise Unusable(f"the style `{style}` is not supported")
        if name.startswith("~") or (place == "header" and not re.fullmatch(r"[\w.-]+", name, re.ASCII)):
            raise Unusable("no argument can have that name")
        schema = self._inliner.inline(parameter.schema)
        said = (
            parameter.description if isinstance(parameter.description, str) else schema.get("description", "")
        )
        stated = schema.get("type")
        types = stated if isinstance(stated, list) else [stated]
        explodes = place == "query" and (
            style in (None, "form") if parameter.explode is None else parameter.explode
        )
        if parameter.content:
            schema, said = {"type": "string"}, f"{said} Written as {next(iter(parameter.content))}."
        elif "array" in types and not explodes:
            choices = schema.get("items", {}).get("enum")
            among = f", of: {', '.join(map(str, choices))}" if choices else ""
            schema, said = (
                {"type": "string"},
                f"{said} Values separated by {_SEPARATORS.get(style or '', 'commas')}{among}.",
            )
        elif "object" in types or "properties" in schema:
            if not (schema.get("properties") and (explodes or style == "deepObject")):
                raise Unusable("an object cannot be sent in this way")
            fields = schema["properties"].items()
            return {f"{name}[{field}]" if style == "deepObject" else field: value for field, value in fields}
        return {name: schema | ({"description": said.strip()[:MAX_DESCRIPTION]} if said else {})}


def _is_json(kind: str) -> bool:
    return kind.endswith(("/json", "+json")) or kind == "*/*"


def _is_text(kind: str) -> bool:
    return "*" not in kind and (
        kind.startswith("text/") or kind.endswith(("/xml", "+xml", "/yaml", "ndjson"))
    )
