"""Checks a call's arguments against the tool's input schema, which may be a stranger's."""

import re
from functools import lru_cache
from typing import Any

import jsonschema_rs
from msgspec import Raw

from xwbridge.tree.commands import DELIVERY_KEY, Arguments
from xwbridge.wire import json
from xwbridge.wire.mcp.headers import Marks, marks_of

MAX_SCHEMA_BYTES = 64 << 10
#: The schema's bytes times the arguments': each part of one may be tried on each part of the other.
MAX_WORK = 1 << 28
#: A pattern of 20 characters can take 50 ms and 10 MiB to compile.
MAX_PATTERNS, MAX_PATTERN_BYTES = 16, 64 << 10
MAX_PROBLEM_CHARACTERS = 300

# References can name a file or a URL, and with these keywords a small schema can take years to check.
_UNBOUNDED = frozenset(
    ("$ref", "$dynamicRef", "$recursiveRef", "unevaluatedProperties", "unevaluatedItems", "patternProperties")
)
_KEY = re.compile(rb'"([$\w]+)":')


def problem_with(arguments: Arguments, schema: Raw) -> str | None:
    """What is wrong, if anything. A schema that we cannot check cheaply is left to its tool."""
    validator = _validator(bytes(schema)) if len(schema) <= MAX_SCHEMA_BYTES else None
    try:
        if validator:
            own = {name: value for name, value in arguments.items() if name != DELIVERY_KEY}
            if len(given := json.encode(own)) * len(schema) <= MAX_WORK:
                validator.validate(json.decode(given, object))
    except jsonschema_rs.ValidationError as error:
        place = "/".join(map(str, error.instance_path))
        return f"{place}{place and ': '}{error.message}"[:MAX_PROBLEM_CHARACTERS]
    except ValueError:
        pass  # Too deep, or a number too large, for the validator.
    return None


def marks_in(schema: Raw) -> Marks:
    """The arguments that a modern client repeats in headers."""
    try:
        return marks_of(json.decode(schema, object)) if b"x-mcp-header" in bytes(schema) else {}
    except ValueError:
        return {}


@lru_cache(maxsize=512)
def _validator(schema: bytes) -> Any:
    try:
        parsed = json.decode(schema, dict[str, Any])
        # Encoded afresh, so that no escape hides a keyword.
        keywords = [key.decode() for key in _KEY.findall(json.encode(parsed))]
        if not _UNBOUNDED.isdisjoint(keywords) or keywords.count("pattern") > MAX_PATTERNS:
            return None
        linear = jsonschema_rs.RegexOptions(size_limit=MAX_PATTERN_BYTES, dfa_size_limit=MAX_PATTERN_BYTES)
        return jsonschema_rs.validator_for(
            parsed, validate_formats=False, offline=True, pattern_options=linear
        )
    except (ValueError, jsonschema_rs.ReferencingError):
        return None
