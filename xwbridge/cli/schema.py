"""What the commands read from a JSON Schema. An upstream's may hold anything."""

from typing import Any, TypeVar

T = TypeVar("T")

#: References may lead in a circle.
_MAX_PARTS = 64
_TYPE_NAMES = {str: "string", bool: "boolean", int: "integer", float: "number", list: "array", dict: "object"}


class Described:
    """A value, by its schema together with what it refers to and combines."""

    def __init__(self, given: object, root: object = None) -> None:
        self._root = root or given
        parts = [given]
        for part in parts:
            if isinstance(part, dict) and len(parts) < _MAX_PARTS:
                parts.append(self._referred(part.get("$ref")))
                for keyword in ("allOf", "anyOf", "oneOf"):
                    parts += part[keyword] if isinstance(part.get(keyword), list) else ()
        self._parts = [part for part in parts if isinstance(part, dict)]

    def first(self, keyword: str, kind: type[T]) -> T | None:
        return next((p[keyword] for p in self._parts if keyword in p and isinstance(p[keyword], kind)), None)

    @property
    def properties(self) -> dict[str, "Described"]:
        listed = (part["properties"] for part in self._parts if isinstance(part.get("properties"), dict))
        return {name: Described(value, self._root) for each in listed for name, value in each.items()}

    @property
    def items(self) -> "Described":
        return Described(self.first("items", dict), self._root)

    @property
    def types(self) -> list[str]:
        """Empty where the schema does not say."""
        return list(dict.fromkeys(name for part in self._parts for name in _own_types(part)))

    def _referred(self, reference: object) -> object:
        if not (isinstance(reference, str) and reference.startswith("#/")):
            return None
        found = self._root
        for step in reference.split("/")[1:]:
            found = found.get(step) if isinstance(found, dict) else None
        return found


def _own_types(schema: dict[str, Any]) -> list[str]:
    if stated := schema.get("type"):
        return [str(each) for each in stated] if isinstance(stated, list) else [str(stated)]
    values = [schema["const"]] if "const" in schema else schema.get("enum")
    if isinstance(values, list):
        return [_TYPE_NAMES.get(type(value), "null") for value in values]
    return ["object"] if "properties" in schema else []
