"""A call's arguments as the path, query, headers and body of an HTTP request."""

import re
from collections.abc import Iterator, Mapping
from typing import Literal
from urllib.parse import parse_qs, quote, unquote

from msgspec import Raw

from xwbridge.tree.commands import Arguments
from xwbridge.tree.errors import invalid, parse
from xwbridge.tree.upstreams import check_header
from xwbridge.wire import json

#: By argument: what stands between the items of an array, or that `a[b][0]` names each part.
Styles = Mapping[str, Literal["comma", "space", "pipe", "brackets"]]

MAX_URL_BYTES = 32 << 10
MAX_FORM_BYTES = 256 << 10
MAX_BRACKETS = 16
MAX_BRACKETED_NAME = 1000
#: More JSON than this is refused before it is encoded. An escape is up to six times as long as its text.
_MAX_URL_JSON_BYTES = 6 * MAX_URL_BYTES

FORM = "application/x-www-form-urlencoded"
PLACEHOLDER = re.compile(r"\{([^{}]+)\}")
_SEPARATORS = {"comma": ",", "space": "%20", "pipe": "%7C"}


def check_length(size: int, limit: int = MAX_URL_BYTES, what: str = "URL") -> None:
    if size > limit:
        raise invalid(f"These arguments make the {what} longer than {MAX_URL_BYTES >> 10} KiB")


def split(arguments: Arguments, names: tuple[str, ...]) -> tuple[Arguments, Arguments]:
    """Those with these names, and the others."""
    named = {name: arguments[name] for name in names if name in arguments}
    return named, {name: value for name, value in arguments.items() if name not in named}


def fill(template: str, arguments: Arguments, styles: Styles) -> tuple[str, Arguments]:
    """The path with its placeholders filled, and the arguments that are left."""
    parts = PLACEHOLDER.split(template)
    names = parts[1::2]
    parts[0::2] = [quote(literal, safe="/?&=%:@!$'()*+,;[]") for literal in parts[0::2]]
    if not names:
        return parts[0], arguments
    check_length(sum(len(arguments.get(name, b"")) for name in names), _MAX_URL_JSON_BYTES)
    parts[1::2] = [_path_value(name, arguments.get(name), styles.get(name) == "comma") for name in names]
    target = "".join(parts)
    # Some servers decode a slash before they resolve dots, so an encoded one is no protection.
    if not {".", ".."}.isdisjoint(re.split(r"[/\\]", unquote(target.partition("?")[0]))):
        raise invalid("An argument that goes into the path may not have `.` or `..` as a segment")
    return target, {name: value for name, value in arguments.items() if name not in names}


def with_query(target: str, arguments: Arguments, styles: Styles) -> str:
    check_length(len(json.encode(arguments)), _MAX_URL_JSON_BYTES)
    fixed = parse_qs(target.partition("?")[2].lower(), keep_blank_values=True)
    for name in arguments:
        # Some servers ignore a name's case, and some read `tenant[]` as `tenant`.
        if name.lower() in fixed or name.lower().partition("[")[0] in fixed:
            raise invalid(f"The argument `{name}` is set by this tool, and cannot be given")
        if styles.get(name) == "brackets" and any(each.startswith(f"{name.lower()}[") for each in fixed):
            raise invalid(f"A part of the argument `{name}` is set by this tool, so it cannot be given")
    query = _as_form(arguments, styles, MAX_URL_BYTES, f"URL longer than {MAX_URL_BYTES >> 10} KiB")
    return target + ("&" if "?" in target else "?") + query if query else target


def as_headers(arguments: Arguments, styles: Styles) -> dict[str, str]:
    check_length(len(json.encode(arguments)), what="headers")
    headers = {
        name: ",".join(_items(value)) if styles.get(name) == "comma" else _as_text(value)
        for name, value in arguments.items()
        if bytes(value) != b"null"
    }
    try:
        for name, value in headers.items():
            check_header(name, value)
    except ValueError as error:
        raise invalid(f"Bad arguments: {error}") from None
    return headers


def is_structured(media_type: str) -> bool:
    return media_type.endswith(("/json", "+json")) or media_type == FORM


def as_body(media_type: str, whole: str | None, arguments: Arguments, styles: Styles) -> bytes | None:
    if whole is not None:
        if unknown := arguments.keys() - {whole}:
            raise invalid(f"There is no argument `{min(unknown)}`; the body goes in `{whole}`")
        if whole not in arguments:
            return None
        if not is_structured(media_type):
            return parse(arguments[whole], str, f"`{whole}`").encode()
        if media_type != FORM:
            return bytes(arguments[whole])
        arguments = parse(arguments[whole], Arguments, f"`{whole}`")
    if media_type != FORM:
        return json.encode(arguments)
    if len(json.encode(arguments)) > MAX_FORM_BYTES:
        raise invalid(f"A form has at most {MAX_FORM_BYTES >> 10} KiB")
    return _as_form(arguments, styles, 16 * MAX_FORM_BYTES, "form too long").encode()


def _path_value(name: str, value: Raw | None, may_be_array: bool) -> str:
    refused = b"{" if may_be_array else (b"{", b"[")
    if value is None or bytes(value).startswith(refused) or not (text := _joined(value, ",")):
        raise invalid(f"The argument `{name}` is required: a string that is not empty, a number or a boolean")
    return text


def _as_form(arguments: Arguments, styles: Styles, room: int, too_long: str) -> str:
    """Counts as it goes, since every part of an argument repeats its name."""
    fields = []
    for name, value in arguments.items():
        for part, text in _parts(name, value, styles.get(name)):
            fields.append(field := f"{quote(part, safe='')}={text}")
            if (room := room - len(field)) < 0:
                raise invalid(f"These arguments make the {too_long}")
    return "&".join(fields)


def _parts(name: str, value: Raw, style: str | None, depth: int = 0) -> Iterator[tuple[str, str]]:
    """With no style an array repeats its name, and an object goes as JSON. Null is always left out."""
    opening = bytes(value)[:1]
    if style == "brackets" and opening in b"{[":
        if depth == MAX_BRACKETS or len(name) > MAX_BRACKETED_NAME:
            raise invalid(f"A name has at most {MAX_BRACKETS} brackets and {MAX_BRACKETED_NAME} characters")
        inner = parse(value, Arguments).items() if opening == b"{" else enumerate(parse(value, list[Raw]))
        for key, item in inner:
            yield from _parts(f"{name}[{key}]", item, style, depth + 1)
    elif style not in _SEPARATORS:
        yield from ((name, quote(item, safe="")) for item in _items(value))
    elif _items(value):
        yield name, _joined(value, _SEPARATORS[style])


def _joined(value: Raw, separator: str) -> str:
    return separator.join(quote(item, safe="") for item in _items(value))


def _items(value: Raw) -> list[str]:
    items = parse(value, list[Raw]) if bytes(value).startswith(b"[") else [value]
    return [_as_text(item) for item in items if bytes(item) != b"null"]


def _as_text(value: Raw) -> str:
    text = bytes(value)
    return parse(text, str) if text.startswith(b'"') else text.decode(errors="replace")
