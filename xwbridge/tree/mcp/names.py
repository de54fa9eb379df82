"""Tool names that every client accepts: at most 48 of `A-Za-z0-9_-`, which leaves room for its own prefix.

Most are the command's path with `__` for each slash, as in `tools__mail__send`, and read back directly.
Where that would be long, ambiguous or not ASCII, the name is the readable end of the path and a tag.
The tag's first letters come from the node's path alone, so they lead to it without a listing.
"""

import hashlib
import re
from base64 import b32encode

MAX_LENGTH = 48

_NODE_LETTERS, _COMMAND_LETTERS = 4, 12
_STUB_LENGTH = MAX_LENGTH - _NODE_LETTERS - _COMMAND_LETTERS - 1
_WORD = "[a-z0-9-]+(?:_[a-z0-9-]+)*"
_PLAIN_PATH = re.compile(f"(?!tb_[^/]*$){_WORD}(?:/{_WORD})*")  # `tb_` starts the control tools.
_TAGGED = re.compile(f".*_([a-z2-7]{{{_NODE_LETTERS}}})[a-z2-7]{{{_COMMAND_LETTERS}}}")


def name_of(node: str, command: str, root: str = "") -> str:
    """Relative to `root`, which is the node or lies above it."""
    path = f"{node}/{command}"
    relative = path[len(root) + 1 :] if root else path
    if plain := _plain_name(relative):
        return plain
    words = re.findall("[a-z0-9]+", relative)
    while len(words) > 1 and len("_".join(words)) > _STUB_LENGTH:
        del words[0]
    return f"{'_'.join(words)[:_STUB_LENGTH] or 'tool'}_{node_tag(node)}{_letters(path, _COMMAND_LETTERS)}"


def node_tag(node: str) -> str:
    return _letters(node, _NODE_LETTERS)


def tag_in(name: str) -> str | None:
    """The `node_tag` of a tagged name."""
    match = len(name) <= MAX_LENGTH and _TAGGED.fullmatch(name)
    return match[1] if match else None


def path_of(name: str, root: str = "") -> str | None:
    """The command's full path, if this is a name without a tag that `name_of` could have given."""
    relative = name.replace("__", "/")
    return f"{root}/{relative}".removeprefix("/") if _plain_name(relative) == name else None


def _plain_name(relative: str) -> str | None:
    name = relative.replace("/", "__")
    fits = len(name) <= MAX_LENGTH and _PLAIN_PATH.fullmatch(relative) and not _TAGGED.fullmatch(name)
    return name if fits else None


def _letters(text: str, count: int) -> str:
    return b32encode(hashlib.sha256(text.encode()).digest()[:10]).decode().lower()[:count]
