"""Matches a task to the skills that the client says it has."""

import re
from collections.abc import Sequence

from attrs import frozen

from xwbridge.wire.tasks import AvailableSkill as Skill

_SCANNED_CHARACTERS = 2000
_MOST_MATCHES = 3
_WORD = re.compile(r"[a-z0-9]{3,}|(?=([\u3400-\u9fff]{2}))")
_COMMON = re.compile(
    "the|and|for|with|from|this|that|into|your?|us(e|ing)|when|any|all|are|can|create|make|edit|files?|new"
    "|help|please|skills?|tools?|work|一个|使用|生成|创建|文件|帮我"
)


@frozen
class Match:
    #: Names to pass on to the agent.
    resolved: tuple[str, ...] = ()
    #: Skills that fit and are not installed.
    missing: tuple[Skill, ...] = ()


NONE = Match()


def resolve(words: str, chosen: Sequence[str], available: Sequence[Skill]) -> Match:
    """The skills that the user chose, by id or label. With none chosen, those that the prompt calls for."""
    if chosen:
        by_name = {name.casefold(): skill for skill in available for name in (skill.label, skill.id) if name}
        # A name that the client does not list may still be one of the agent's own.
        skills = [
            by_name.get(name.strip().casefold()) or Skill(id=name.strip()) for name in chosen if name.strip()
        ]
    elif available:
        skills = _called_for(_terms(words[:_SCANNED_CHARACTERS]), available)
    else:
        return NONE
    resolved = dict.fromkeys(skill.name for skill in skills if skill.installed)
    return Match(tuple(resolved), tuple(skill for skill in skills if not skill.installed))


def _called_for(terms: set[str], available: Sequence[Skill]) -> list[Skill]:
    """A skill fits if the prompt names it, or shares two words with its description."""
    scored = []
    for skill in available:
        named = any(name and name <= terms for name in (_terms(skill.id or ""), _terms(skill.name)))
        shared = len(terms & _terms(f"{skill.name} {skill.description or ''}"[:_SCANNED_CHARACTERS]))
        if named or shared >= 2:
            scored.append((named, shared, skill))
    scored.sort(key=lambda entry: entry[:2], reverse=True)
    return [skill for _, _, skill in scored[:_MOST_MATCHES]]


def _terms(text: str) -> set[str]:
    """Words without a plural `s`, and pairs of Chinese characters."""
    found = {match[1] or match[0] for match in _WORD.finditer(text.casefold())}
    return {term.removesuffix("s") for term in found if not _COMMON.fullmatch(term)}
