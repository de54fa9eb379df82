"""Finds which of many texts contain a term. A set of tools is an integer, with one bit for each."""

import re
import sys
from collections.abc import Iterable
from functools import reduce
from operator import or_

# Hiragana, Katakana, Han and Hangul.
CJK = "\u3040-\u30ff\u3400-\u4dbf\u4e00-\u9fff\uac00-\ud7af\uf900-\ufaff\U00020000-\U0003ffff"

_WORDS = re.compile(rf"[^\W_{CJK}]{{2,}}")
_CJK_CHARACTERS = re.compile(f"[{CJK}]")
_CJK_PAIRS = re.compile(f"(?=([{CJK}]{{2}}))")


def cjk_characters(text: str) -> list[str]:
    return [] if text.isascii() else _CJK_CHARACTERS.findall(text)


def cjk_pairs(text: str) -> list[str]:
    return [] if text.isascii() else _CJK_PAIRS.findall(text)


class Vocabulary:
    """Every distinct word of every column. Texts repeat their words, so these are quick to scan."""

    def __init__(self, words: Iterable[str]) -> None:
        self._text = f" {' '.join(words)} "

    def containing(self, part: str) -> set[str]:
        text, found = self._text, set()
        at = text.find(part)
        while at >= 0:
            end = text.find(" ", at)
            found.add(text[text.rfind(" ", 0, at) + 1 : end])
            at = text.find(part, end)
        return found


class Needle:
    """A lower-case term, cut into the pieces that columns know."""

    def __init__(self, text: str, vocabulary: Vocabulary) -> None:
        self.text = text
        # The longest piece narrows most, and one lookup bounds the cost of a term with many.
        piece = max(_WORDS.findall(text), key=len, default=None)
        #: A text that holds the term has one of these words. None if the term has no word in it.
        self.words = vocabulary.containing(piece) if piece else None
        #: Single characters and CJK pairs, all of which such a text has.
        self.fragments = set() if text == piece else {*text, *cjk_pairs(text)}
        #: Whether the term is one such piece, so that a match needs no second look at the text.
        self.is_indexed = text == piece or text in self.fragments


class Column:
    """One field of a few hundred tools, in lower case."""

    def __init__(self, texts: Iterable[str]) -> None:
        self._texts: dict[str, int] = {}
        for position, text in enumerate(texts):
            if text:
                self._texts[text] = self._texts.get(text, 0) | 1 << position
        self.words: dict[str, int] = {}
        self._fragments: dict[str, int] = {}
        for text, tools in self._texts.items():
            _add(self.words, _WORDS.findall(text), tools)
            _add(self._fragments, {*text, *cjk_pairs(text)}, tools)

    def containing(self, needle: Needle) -> int:
        found = -1
        for fragment in needle.fragments:
            if not (found := found & self._fragments.get(fragment, 0)):
                return 0
        if needle.words is not None:
            found &= reduce(or_, map(self.words.__getitem__, self.words.keys() & needle.words), 0)
        if needle.is_indexed or not found:
            return found
        text = needle.text
        return sum(tools for whole, tools in self._texts.items() if tools & found and text in whole)


def _add(index: dict[str, int], keys: Iterable[str], tools: int) -> None:
    for key in keys:
        if key in index:
            index[key] |= tools
        else:
            index[sys.intern(key)] = tools
