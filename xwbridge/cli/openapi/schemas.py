"""A document's schemas as self-contained JSON Schemas of bounded size.

`/~mcp` checks arguments against them. So where something is left out, the schema only admits more.
"""

from typing import Any

from xwbridge.cli.openapi.document import Document, Unusable
from xwbridge.wire import json

Schema = dict[str, Any]

MAX_DESCRIPTION = 1000
_MAX_LEVELS = 32
_TYPES = ("string", "number", "integer", "boolean", "array", "object", "null")
_NUMBERS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "minLength", "maxLength")
_NUMBERS += ("minItems", "maxItems")  # type: ignore[assignment]
_VALUES = {"enum": list, "const": object, "default": object, "format": str, "pattern": str}


class TooLarge(Exception):
    pass


class Inliner:
    """Writes references out for one tool. Raises `TooLarge` past about `room` bytes."""

    def __init__(self, document: Document, room: int, depth: int) -> None:
        self._document, self._room, self._depth = document, room, depth
        #: Why a part was left open, other than for its size.
        self.gaps: set[str] = set()
        #: The schemas that are being written out, so that one within itself is noticed.
        self._within: list[object] = []

    def inline(self, given: Any, depth: int = 0) -> Schema:
        self._charge(16)
        try:
            schema = self._document.resolve(given)
        except Unusable as error:
            self.gaps.add(str(error))
            return {}
        if not isinstance(schema, dict):
            return {}
        plain = self._own_keywords(schema)
        identity = given.get("$ref")
        if (
            depth < self._depth
            and len(self._within) < _MAX_LEVELS
            and not (identity and identity in self._within)
        ):
            self._within.append(identity)
            self._add_parts(plain, schema, depth)
            self._within.pop()
        if schema.get("nullable") is True and isinstance(plain.get("type"), str):
            plain["type"] = [plain["type"], "null"]
        return plain

    def _own_keywords(self, schema: Schema) -> Schema:
        plain = {
            key: schema[key]
            for key, kind in _VALUES.items()
            if key in schema and isinstance(schema[key], kind)
        }
        plain |= {key: schema[key] for key in _NUMBERS if type(schema.get(key)) in (int, float)}
        for bound in ("minimum", "maximum"):
            if schema.get(exclusive := f"exclusive{bound.title()}") is True and bound in plain:
                plain[exclusive] = plain.pop(bound)
        if isinstance(stated := schema.get("type"), str):
            stated = stated.strip().lower()
        if stated and all(each in _TYPES for each in (stated if isinstance(stated, list) else [stated])):
            plain["type"] = stated
        if isinstance(description := schema.get("description"), str):
            plain["description"] = description[:MAX_DESCRIPTION].strip()
        self._charge(len(json.encode(plain)))
        return plain

    def _add_parts(self, plain: Schema, schema: Schema, depth: int) -> None:
        if isinstance(properties := schema.get("properties"), dict):
            plain["properties"] = {}
            for name, value in properties.items():
                self._charge(len(name) + 4)
                if not self._is_read_only(value):
                    plain["properties"][name] = self.inline(value, depth + 1)
        if isinstance(required := schema.get("required"), list):
            self._charge(len(json.encode(required)))
            known = properties if isinstance(properties, dict) else {}
            plain["required"] = [
                n for n in required if isinstance(n, str) and not self._is_read_only(known.get(n))
            ]
        for key, rival in (("items", "prefixItems"), ("additionalProperties", "patternProperties")):
            if isinstance(schema.get(key), dict) and rival not in schema:
                plain[key] = self.inline(schema[key], depth + 1)
        # Not `oneOf`, which would fail where two options that were cut short both match.
        if isinstance(options := schema.get("oneOf") or schema.get("anyOf"), list) and options:
            plain["anyOf"] = [self.inline(option, depth) for option in options]
        for part in schema["allOf"] if isinstance(schema.get("allOf"), list) else ():
            _merge(plain, self.inline(part, depth))

    def _is_read_only(self, value: Any) -> bool:
        try:
            return any(
                isinstance(each, dict) and each.get("readOnly")
                for each in (value, self._document.resolve(value))
            )
        except Unusable:
            return False

    def _charge(self, size: int) -> None:
        self._room -= size
        if self._room < 0:
            raise TooLarge


def _merge(whole: Schema, part: Schema) -> None:
    for key, value in part.items():
        if key == "properties":
            whole[key] = value | whole.get(key, {})
        elif key == "required":
            whole[key] = list(dict.fromkeys(whole.get(key, []) + value))
        else:
            whole.setdefault(key, value)
