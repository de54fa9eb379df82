"""Scores every tool at once. A number for each tool is held as planes: one set for each binary digit."""

from collections.abc import Iterator, Sequence

from xwbridge.tree.search.column import Needle, Vocabulary, cjk_characters, cjk_pairs
from xwbridge.tree.search.index import Shard, Snapshot

FIELD_WEIGHTS = {"name": 10, "path": 5, "description": 3, "feedback": 1}
WHOLE, PAIR, CHARACTER = 4, 2, 1

# A rank holds the count of matched terms above the score. 32 terms score at most 1,280.
_SCORE_DIGITS = 11
_RANK_DIGITS = _SCORE_DIGITS + 6


def join(shards: Sequence[Shard], sets: Sequence[int]) -> int:
    """One set over all shards' tools, from a set for each."""
    joined = offset = 0
    for shard, tools in zip(shards, sets, strict=True):
        if tools:
            joined |= tools << offset
        offset += len(shard.tools)
    return joined


class Ranking:
    def __init__(self, snapshot: Snapshot, among: int) -> None:
        self._snapshot, self._among = snapshot, among
        self._planes = [0] * _RANK_DIGITS

    def score(self, terms: Sequence[str]) -> Iterator[None]:
        """In small steps, for a `Cooperator`: a long query in Chinese has thousands of fragments."""
        shards = self._snapshot.shards
        for term in terms:
            planes, unscored = [0] * _RANK_DIGITS, self._among
            for score, field, needles in _ways_to_match(term, self._snapshot.vocabulary):
                for needle in needles:
                    found = [shard.columns[field].containing(needle) for shard in shards]
                    tools = unscored & join(shards, found)
                    unscored ^= tools
                    _set(planes, tools, 1 << _SCORE_DIGITS | score)
                    yield
            _add(self._planes, planes)

    def ties(self) -> Iterator[tuple[int, int]]:
        """Sets of tools that tie, best first, each after its count of matched terms. The last may be 0."""
        for number, tools in _descending(self._planes, self._among):
            yield number >> _SCORE_DIGITS, tools


def _ways_to_match(term: str, vocabulary: Vocabulary) -> list[tuple[int, str, list[Needle]]]:
    """Best first, since only a term's best way counts."""
    tiers = {
        WHOLE: {term},
        PAIR: set(cjk_pairs(term)) - {term},
        CHARACTER: set(cjk_characters(term)) - {term},
    }
    # Two letters are in nearly every path.
    skipped = "path" if len(term) <= 2 and term.isascii() and term.isalnum() else None
    needles = {tier: [Needle(text, vocabulary) for text in texts] for tier, texts in tiers.items() if texts}
    fields = [field for field in FIELD_WEIGHTS if field != skipped]
    ways = [(tier * FIELD_WEIGHTS[field], field, needles[tier]) for tier in needles for field in fields]
    return sorted(ways, key=lambda way: -way[0])


def _set(planes: list[int], tools: int, number: int) -> None:
    for digit in range(number.bit_length() if tools else 0):
        if number >> digit & 1:
            planes[digit] |= tools


def _add(total: list[int], planes: list[int]) -> None:
    carry = 0
    for digit, plane in enumerate(planes):
        either = total[digit] ^ plane
        total[digit], carry = either ^ carry, total[digit] & plane | either & carry


def _descending(planes: list[int], tools: int) -> Iterator[tuple[int, int]]:
    waiting = [(len(planes), 0, tools)] if tools else []
    while waiting:
        digits, number, tools = waiting.pop()
        if digits == 0:
            yield number, tools
            continue
        high = tools & planes[digits - 1]
        halves = ((number << 1, tools ^ high), (number << 1 | 1, high))
        waiting += [(digits - 1, prefix, half) for prefix, half in halves if half]
