"""Reading a document, as JSON or YAML, and following its references."""

import re
from typing import Any, ClassVar
from urllib.parse import unquote

import yaml

from xwbridge.wire import json

MAX_BYTES = 32 << 20
MAX_NESTING = 100
#: With aliases written out. The largest real documents have a few hundred thousand.
MAX_VALUES = 4_000_000
MAX_REFERENCE_CHAIN = 32

_Parser: Any = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
#: OpenAPI asks for YAML 1.2, in which `no`, `on`, `012` and dates are not what PyYAML makes of them.
_SCALARS = {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(0|[1-9][0-9]{0,18})",
    "float": r"[-+]?((0|[1-9][0-9]*)(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?",
    "merge": r"<<",
}


class Unusable(Exception):
    """The text says why a document, or one operation, cannot be mounted."""


class NotOpenApi(Unusable):
    """It does not even claim to be."""


class _Loader(_Parser):  # type: ignore[misc]
    yaml_implicit_resolvers: ClassVar[object] = {
        None: [(f"tag:yaml.org,2002:{tag}", re.compile(rf"(?:{form})\Z")) for tag, form in _SCALARS.items()]
    }

    def construct_mapping(self, node: Any, deep: bool = False) -> dict[str, Any]:
        """Keys are text, also `200` and `null`."""
        self.flatten_mapping(node)
        return {self.construct_scalar(key): self.construct_object(value, deep) for key, value in node.value}


class Document:
    def __init__(self, content: bytes) -> None:
        """Raises `Unusable`."""
        if len(content) > MAX_BYTES:
            raise Unusable(f"it is over {MAX_BYTES >> 20} MiB")
        root = _parse(content)
        if isinstance(root, dict) and "swagger" in root:
            raise Unusable("it is Swagger 2.0; convert it to OpenAPI 3 first, such as with swagger2openapi")
        if root is None:
            raise NotOpenApi("it is empty")
        if not isinstance(root, dict) or "openapi" not in root:
            raise NotOpenApi("it has no `openapi` field, so it is no OpenAPI document")
        if not re.match(r"\s*3\b", str(root["openapi"])):
            raise Unusable(f"it is OpenAPI {root['openapi']!s:.20}, and only 3.x is understood")
        self.root: dict[str, Any] = root

    def resolve(self, value: Any) -> Any:
        """What a `$ref` leads to, or else the value itself. Raises `Unusable`."""
        for _ in range(MAX_REFERENCE_CHAIN):
            if not (isinstance(value, dict) and isinstance(reference := value.get("$ref"), str)):
                return value
            target = self._find(reference)
            if isinstance(target, dict) and "description" in value:
                target = {**target, "description": value["description"]}
            value = target
        raise Unusable(f"the reference {reference:.200} leads in a circle")

    def _find(self, reference: str) -> Any:
        if not reference.startswith("#/"):
            raise Unusable(f"it refers to {reference:.200}, outside the document; bundle that first")
        value: Any = self.root
        try:
            for step in unquote(reference).split("/")[1:]:
                value = value[
                    int(step) if isinstance(value, list) else step.replace("~1", "/").replace("~0", "~")
                ]
        except (LookupError, TypeError, ValueError):
            raise Unusable(f"the reference {reference:.200} leads nowhere") from None
        return value


def _parse(content: bytes) -> object:
    try:
        return json.decode(content, object)
    except ValueError:
        pass  # Nearly all JSON is YAML too, whose parser says on which line the fault is.
    try:
        _check_size(content)
        return yaml.load(content, _Loader)
    except yaml.MarkedYAMLError as error:
        number = error.problem_mark.line if error.problem_mark else 0
        line = b"".join(content.splitlines()[number : number + 1])[:60].decode(errors="replace")
        # Shown with escapes, since the cause is often a tab or a no-break space.
        where = f"line {number + 1}, {line!r}"
        raise NotOpenApi(f"it is neither JSON nor YAML: {where}: {error.problem}") from None
    except yaml.reader.ReaderError as error:
        raise NotOpenApi(f"it is not text in UTF-8: {error.reason} at byte {error.position}") from None
    except (ValueError, LookupError, AttributeError):
        raise NotOpenApi("it has a value that does not fit its YAML tag") from None


def _check_size(content: bytes) -> None:
    """Before anything is built: a few aliases can stand for billions of values."""
    count = 0
    sizes: dict[str | None, int] = {}
    unfinished: list[tuple[str | None, int]] = []
    for event in yaml.parse(content, _Parser):
        if isinstance(event, yaml.AliasEvent):
            if any(anchor == event.anchor for anchor, _ in unfinished):
                raise Unusable(f"the alias *{event.anchor} stands for something that contains it")
            count += sizes.get(event.anchor, 1)
        elif isinstance(event, yaml.ScalarEvent):
            sizes[event.anchor] = size = 1 + len(event.value) // 32
            count += size
        elif isinstance(event, yaml.CollectionStartEvent):
            unfinished.append((event.anchor, count))
            count += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = unfinished.pop()
            sizes[anchor] = count - before
        if len(unfinished) > MAX_NESTING:
            raise Unusable(f"it is nested over {MAX_NESTING} deep")
        if count > MAX_VALUES:
            raise Unusable(f"with its aliases written out, it has over {MAX_VALUES:,} values")
