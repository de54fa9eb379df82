"""The YAML block at the top of a SKILL.md."""

import re

import yaml
from attrs import frozen

from xwbridge.wire import json

#: The format allows a description of 1024 characters, and the parser is slow.
MAX_CHARACTERS = 16 << 10
#: The parser's time grows with the square of their depth.
MAX_BRACKETS = 200

_OPENING = re.compile(r"\s*+---[ \t]*+\n")
_CLOSING = re.compile(r"^(---|\.\.\.)[ \t]*+$", re.MULTILINE)
# `description: Use when: ...` is not YAML, but people write it and agents accept it.
_COLON_IN_PLAIN_VALUE = re.compile(
    r"^([\w-]++):[ \t]++(?![\"'|>{])(?=.*:(?:\s|\Z)|[`@*\[])(.*(?:\n[ \t]+.*)*)", re.MULTILINE
)


@frozen
class FrontMatter:
    """Each is empty if the file does not give it."""

    name: str = ""
    description: str = ""
    version: str = ""


def read_front_matter(text: str) -> FrontMatter:
    """Raises `ValueError` with what to change. Blocks for a moment."""
    text = re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff"))
    if not (opening := _OPENING.match(text)):
        raise ValueError("it must begin with front matter between two `---` lines")
    if not (closing := _CLOSING.search(text, opening.end())):
        raise ValueError("its front matter has no closing `---` line")
    # Text that was copied from a web page has no-break spaces, which YAML takes for letters.
    block = text[opening.end() : closing.start()].replace("\u00a0", " ")
    if len(block) > MAX_CHARACTERS:
        raise ValueError(f"its front matter is over the limit of {MAX_CHARACTERS} characters")
    if block.count("{") + block.count("[") > MAX_BRACKETS:
        raise ValueError(f"its front matter has over {MAX_BRACKETS} brackets")
    first_line = text.count("\n", 0, opening.end()) + 1
    try:
        fields = _load(block, first_line)
    except ValueError:
        fields = _load(_COLON_IN_PLAIN_VALUE.sub(_quoted, block), first_line)
    version = _string(fields, "version") or _string(fields.get("metadata"), "version")
    return FrontMatter(_string(fields, "name"), _string(fields, "description"), version)


def _load(block: str, first_line: int) -> dict[str, object]:
    try:
        # This loader makes only strings, lists and dictionaries, so version 1.10 stays 1.10.
        fields = yaml.load(block, yaml.BaseLoader)
    except yaml.MarkedYAMLError as error:
        line = first_line + (error.problem_mark.line if error.problem_mark else 0)
        raise ValueError(f"its front matter is not YAML at line {line}: {error.problem}") from None
    except (yaml.YAMLError, RecursionError, OverflowError):
        raise ValueError("its front matter has a character that YAML forbids, or too much nesting") from None
    return {key.lower(): value for key, value in fields.items()} if isinstance(fields, dict) else {}


def _quoted(match: re.Match[str]) -> str:
    value = json.encode(" ".join(match[2].split())).decode()
    return f"{match[1]}: {value}" + "\n" * match[2].count("\n")


def _string(fields: object, key: str) -> str:
    value = fields.get(key) if isinstance(fields, dict) else None
    # YAML reads `\ud83d\ude00` as two halves, which UTF-8 cannot hold.
    return (
        value.encode("utf-16", "surrogatepass").decode("utf-16", "replace").strip()
        if isinstance(value, str)
        else ""
    )
