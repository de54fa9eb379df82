"""What the modern era copies from a request's body into its HTTP headers."""

import re
from base64 import b64decode, b64encode
from collections.abc import Iterator, Mapping
from typing import Any

from msgspec import Raw

from xwbridge.wire import json
from xwbridge.wire.shapes import HTTP_TOKEN

VERSION = "MCP-Protocol-Version"
METHOD = "Mcp-Method"
NAME = "Mcp-Name"
SESSION = "Mcp-Session-Id"

#: For each header, the chain of properties that leads to the argument it repeats.
Marks = Mapping[str, tuple[str, ...]]

#: Of one schema. Each mark costs a header in every call, and each level a longer chain for all below it.
MAX_MARKS, MAX_MARK_DEPTH = 64, 16

_MARK = "x-mcp-header"
_PLAIN = re.compile(r"([!-~]([ -~]*[!-~])?)?")
_WRAPPED = re.compile(r"=\?base64\?(.*)\?=")
_SCHEMA_TABLES = ("patternProperties", "dependentSchemas", "$defs", "definitions")
_SUBSCHEMAS = (
    *("items", "prefixItems", "contains", "unevaluatedItems", "contentSchema"),
    *("additionalProperties", "propertyNames", "unevaluatedProperties"),
    *("allOf", "anyOf", "oneOf", "not", "if", "then", "else"),
)


def wrap(text: str) -> str:
    """`text` as a header value: itself if it is plain, and otherwise in base64."""
    if _PLAIN.fullmatch(text) and not _WRAPPED.fullmatch(text):
        return text
    return f"=?base64?{b64encode(text.encode()).decode()}?="


def unwrap(value: str) -> str | None:
    """The reverse of `wrap`; None for a damaged value."""
    try:
        return b64decode(match[1], validate=True).decode() if (match := _WRAPPED.fullmatch(value)) else value
    except ValueError:
        return None


def marks_of(schema: object) -> Marks:
    """The arguments that an input schema wants as headers. Raises `ValueError` for an invalid mark."""
    marks: dict[str, tuple[str, ...]] = {}
    for chain, part in _marked_parts(schema):
        name = part[_MARK]
        if not chain or part.get("type") not in ("string", "integer", "boolean"):
            raise ValueError(f"{_MARK} is not on a string, integer or boolean property")
        if not isinstance(name, str) or not HTTP_TOKEN.fullmatch(name):
            raise ValueError(f"{_MARK} is not a header name")
        if marks.setdefault(f"mcp-param-{name.lower()}", chain) != chain:
            raise ValueError(f"two properties have the same {_MARK}")
        if len(marks) > MAX_MARKS:
            raise ValueError(f"more than {MAX_MARKS} properties have {_MARK}")
    return marks


def marked_values(marks: Marks, arguments: Mapping[str, Raw]) -> dict[str, str]:
    """The text of each marked argument that is present, by header."""
    values = {}
    holders = {first: _value(arguments.get(first)) for first in {chain[0] for chain in marks.values()}}
    for header, (first, *rest) in marks.items():
        value = holders[first]
        for name in rest:
            value = value.get(name) if isinstance(value, dict) else None
        if isinstance(value, str | int | float):
            values[header] = str(value).lower() if isinstance(value, bool) else str(value)
    return values


def _value(argument: Raw | None) -> object:
    try:
        return argument and json.decode(argument, object)
    except ValueError:
        return None  # Too large a number, or not UTF-8. It is for the server to refuse.


def _marked_parts(schema: object) -> Iterator[tuple[tuple[str, ...] | None, dict[str, Any]]]:
    """Each marked subschema with its chain of properties, or None if it is reached another way."""
    pending: list[tuple[tuple[str, ...] | None, object]] = [((), schema)]
    while pending:
        chain, part = pending.pop()
        if isinstance(part, list):
            pending += ((None, item) for item in part)
        elif isinstance(part, dict):
            if _MARK in part:
                yield chain, part
            for keyword, value in part.items():
                if keyword in _SUBSCHEMAS:
                    pending.append((None, value))
                elif keyword in _SCHEMA_TABLES and isinstance(value, dict):
                    pending.append((None, list(value.values())))
                elif keyword == "properties" and isinstance(value, dict):
                    above = chain if len(chain or ()) < MAX_MARK_DEPTH else None
                    pending += ((None if above is None else (*above, key), sub) for key, sub in value.items())
