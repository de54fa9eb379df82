"""The blocks that the app puts before the user's words.

The August build opens with `TaskThread workspace context:` and ends them with `User request:`.
The May build has no such frame: its last blocks are `Execution context:` and perhaps plugins.
"""

import re
from collections.abc import Sequence

from msgspec import Struct

from xwbridge.agents.records import Decision

_LONGEST_PREAMBLE = 256 << 10
_PLUGINS = r"(?:Builtin plugins:\n(?:.+\n)++\n)?"
_PREAMBLE = re.compile(
    r"TaskThread workspace context:\n(?s:.*?)^User request:\n"
    rf"|(?:(?:Attached files|Preferred skills):\n(?:- .*\n)++\n?)*+{_PLUGINS}"
    rf"Execution context:\n(?:- .*\n)++\n?{_PLUGINS}",
    re.MULTILINE,
)
_PERMISSION = re.compile(r"^Execution context:\n(?:- .*\n)*?- permission: *(.*)", re.MULTILINE)
_WORKSPACE = re.compile(
    r"(?:(?<=^- currentTaskWorkspace: )|(?<=^- localWorkspace: )|(?<=^- remoteWorkspaceHint: )).*"
    r"|\$XWORKMATE_ARTIFACT_DIRECTORY",
    re.MULTILINE,
)
_MODE_LINE = re.compile(
    r"(?:Craft a polished result for this request|Create a clear execution plan for this task):\n"
)

_SPELLINGS: dict[Decision, str] = {
    "allow": "yes,y,yes please,ok,okay,sure,allow,approve,是,是的,好,好的,可以,同意,允许",
    "always": "always,always allow,总是,始终,一直,总是允许,始终允许,一直允许",
    "deny": "no,n,deny,否,不,不是,不要,不行,不可以,不同意,不允许,拒绝",
}
_REPLIES = {word: decision for decision, words in _SPELLINGS.items() for word in words.split(",")}


class Prompt(Struct, frozen=True):
    #: The preamble, cut wherever it names the directory to work in.
    pieces: tuple[str, ...]
    words: str
    full_access: bool = False

    @property
    def reply(self) -> Decision | None:
        """What the words say, if they are just yes, no or always."""
        if len(self.words) > 200:
            return None
        mode = _MODE_LINE.match(self.words)
        words = self.words[mode.end() :] if mode else self.words
        return _REPLIES.get(words.replace(",", "").strip().strip(".!。！*\"'“”「」 ").casefold())


def is_from_august_build(pieces: Sequence[str]) -> bool:
    return bool(pieces) and pieces[0].startswith("TaskThread workspace context:")


def split(text: str) -> Prompt:
    match = _PREAMBLE.match(text, 0, _LONGEST_PREAMBLE)
    if match is None:
        return Prompt((), text)
    permission = _PERMISSION.search(match[0])
    full_access = permission is not None and permission[1].strip() == "full-access"
    return Prompt(tuple(_WORKSPACE.split(match[0])), text[match.end() :], full_access)
