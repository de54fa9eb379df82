"""Finds which of many texts contain a term. A set of tools is an integer, with one bit for each."""

import re
from collections.abc import Iterable

# Hiragana, Katakana, Han and Hangul.
CJK = "\u3040-\u30ff\u3400-\u4dbf\u4e00-\u9fff\uac00-\ud7af\uf900-\ufaff\U00020000-\U0003ffff"

_WORDS = re.compile(rf"[^\W_{CJK}]{{2,}}")
_CJK_CHARACTERS = re.compile(f"[{CJK}]")
_CJK_PAIRS = re.compile(f"(?=([{CJK}]{{2}}))")


def cjk_characters(text: str) -> list[str]:
    return [] if text.isascii() else _CJK_CHARACTERS.findall(text)


def cjk_pairs(text: str) -> list[str]:
    return [] if text.isascii() else _CJK_PAIRS.findall(text)


class Column:
    """One field of a few hundred tools, in lower case.

    Texts repeat their words, so a term is sought among the distinct words, which are far fewer.
    """

    def __init__(self, texts: Iterable[str]) -> None:
        self._texts: dict[str, int] = {}
        for position, text in enumerate(texts):
            if text:
                self._texts[text] = self._texts.get(text, 0) | 1 << position
        self._words: dict[str, int] = {}
        self._fragments: dict[str, int] = {}
        for text, tools in self._texts.items():
            _add(self._words, _WORDS.findall(text), tools)
            _add(self._fragments, cjk_characters(text) + cjk_pairs(text), tools)
        self._vocabulary = f" {' '.join(self._words)} "

    def containing(self, needle: "Needle") -> int:
        found = -1 if self._texts else 0
        for fragment in needle.fragments:
            found &= self._fragments.get(fragment, 0)
        for word in needle.words:
            found = found and found & self._with_word_containing(word)
        if needle.is_indexed or not found:
            return found
        text = needle.text
        return sum(tools for whole, tools in self._texts.items() if tools & found and text in whole)

    def _with_word_containing(self, part: str) -> int:
        vocabulary, found = self._vocabulary, 0
        at = vocabulary.find(part)
        while at >= 0:
            end = vocabulary.find(" ", at)
            found |= self._words[vocabulary[vocabulary.rfind(" ", 0, at) + 1 : end]]
            at = vocabulary.find(part, end)
        return found


class Needle:
    """A lower-case term, cut into the pieces that columns know."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.words: set[str] = set(_WORDS.findall(text))
        self.fragments = set(cjk_pairs(text) or cjk_characters(text))
        #: Whether it is one such piece, so that a match needs no second look at the text.
        self.is_indexed = text in self.words or text in self.fragments


def _add(index: dict[str, int], keys: list[str], tools: int) -> None:
    for key in keys:
        index[key] = index[key] | tools if key in index else tools
