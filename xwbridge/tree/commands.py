"""Commands: the leaves of the tree. One of our own is declared once, as a method:

    class Greet(Strict, frozen=True):
        name: str

    class Greeter(Handler):
        @command("call", effect="read")
        async def greet(self, arguments: Greet, call: Call) -> object:
            '''Say hello.'''

Validation, the JSON Schema and the help all come from that. An upstream's tool is a plain `Command`.
"""

import inspect
from collections.abc import Awaitable, Callable, Mapping
from functools import cache, partial
from types import MappingProxyType
from typing import Any, Literal, TypeVar, get_type_hints

import msgspec
from attrs import field, frozen
from msgspec import Raw

from xwbridge.access.keys import Key
from xwbridge.access.scopes import Action
from xwbridge.tree.errors import parse
from xwbridge.wire import json
from xwbridge.wire.shapes import Strict

F = TypeVar("F", bound=Callable[..., Awaitable[object]])
Effect = Literal["read", "write", "destructive"]
Delivery = Literal["realtime", "mailbox", "both"]
#: A JSON object whose values are as the caller wrote them, line breaks included.
Arguments = dict[str, Raw]

OK = Raw(b'{"ok":true}')
NO_SCHEMA = Raw()
#: The one control key among arguments. It chooses how a device gets the call.
DELIVERY_KEY = "~delivery"


@frozen
class Queueing:
    """What an HTTP request says, besides its body, about a call that may be queued."""

    query: Mapping[str, list[str]] = MappingProxyType({})
    idempotency_key: str | None = None


@frozen
class Call:
    """Who is calling, and how to reach them."""

    key: Key
    #: What links to this daemon start with, for this caller.
    base_url: Callable[[], str]
    #: Takes the fields of an MCP progress notification, less its token. None if nobody listens.
    progress: Callable[[dict[str, Any]], None] | None = None
    #: The scheme and host that the request came to, whatever `public_url` says.
    origin: Callable[[], str] | None = None
    queueing: Queueing = Queueing()
    #: Of the request, which stays in memory until the call ends.
    size: int = 0


@frozen(kw_only=True)
class Command:
    #: As its node knows it. The tree applies `virtualize` and lower case to a copy.
    name: str
    #: Raises `HtbpError`, or returns `Raw` JSON (passed on untouched), an `McpResult`, or any value
    #: that msgspec encodes. The caller has been authorised. It needs a deadline of its own.
    run: Callable[[Arguments, Call], Awaitable[object]] = field(eq=False)
    scope: Action = "call"
    description: str = ""
    #: Empty if there is none.
    input_schema: Raw = NO_SCHEMA
    output_schema: Raw = NO_SCHEMA
    returns: str = ""
    effect: Effect | None = None
    #: Advice to ask a person first. None leaves it to `effect`.
    confirm: bool | None = None
    #: Set for a device's tool, whose `run` also gets `DELIVERY_KEY` and then returns `Delivered`.
    delivery: Delivery | None = None
    #: An MCP server's own annotations, which `/~mcp` repeats.
    hints: Mapping[str, object] = field(default=MappingProxyType({}), hash=False)

    @property
    def needs_confirming(self) -> bool:
        return self.effect == "destructive" if self.confirm is None else self.confirm


class NoArguments(Strict, frozen=True):
    pass


def command(scope: Action, *, effect: Effect, returns: str = "") -> Callable[[F], F]:
    """Declare a method as a command. A trailing underscore, as in `list_`, is not part of its name."""

    def declare(method: F) -> F:
        method.declared = {"scope": scope, "effect": effect, "returns": returns}  # type: ignore[attr-defined]
        return method

    return declare


def declared_commands(owner: object) -> list[Command]:
    """The commands that `owner`'s class declares, in their order, bound to `owner`."""
    kind: type = type(owner)
    return [
        Command(run=partial(_run, getattr(owner, name), shape), **fields)
        for name, shape, fields in _declarations(kind)
    ]


def schema_of(shape: type) -> Raw:
    """A self-contained JSON Schema with no `$ref`, which many MCP clients cannot follow."""
    schema = msgspec.json.schema(shape)
    return Raw(json.encode(_plain(schema, schema.pop("$defs", {}))))


async def _run(
    method: Callable[..., Awaitable[object]], shape: type, arguments: Arguments, call: Call
) -> object:
    return await method(parse(json.encode(arguments), shape), call)


@cache
def _declarations(owner: type) -> list[tuple[str, type, dict[str, Any]]]:
    members = {name: member for base in reversed(owner.__mro__) for name, member in vars(base).items()}
    found = []
    for name, method in members.items():
        if hasattr(method, "declared"):
            shape = get_type_hints(method)[list(inspect.signature(method).parameters)[1]]
            description = " ".join((method.__doc__ or "").split())
            fields = {"name": name.rstrip("_"), "description": description, "input_schema": schema_of(shape)}
            found.append((name, shape, fields | method.declared))
    return found


def _plain(schema: Any, definitions: dict[str, Any]) -> Any:
    if not isinstance(schema, dict):
        return schema
    plain = {
        key: value
        for key, value in schema.items()
        if key not in ("title", "discriminator") and value is not None
    }
    if reference := plain.pop("$ref", None):
        plain = definitions[reference.rpartition("/")[2]] | plain
        # A class's docstring is written for us, and its default is an object of defaults.
        unwanted = {"default"} if "description" in schema else {"default", "description"}
        return _plain({key: value for key, value in plain.items() if key not in unwanted}, definitions)
    if options := [option for option in plain.pop("anyOf", ()) if option != {"type": "null"}]:
        options = [_plain(option, definitions) for option in options]
        return (options[0] if len(options) == 1 else {"anyOf": options}) | plain
    for key in plain.keys() & {"items", "additionalProperties"}:
        plain[key] = _plain(plain[key], definitions)
    if "properties" in plain:
        plain["properties"] = {
            name: _plain(value, definitions) for name, value in plain["properties"].items()
        }
    return plain
